"""What the uplink and the downlink require of ESP-NOW and of UDP. Types only: this file is never flashed."""

from typing import Protocol


class Medium(Protocol):
    """A transport of frames between addresses. The empty address is the broadcast address."""

    scan_channel_count: int  # the channels on which a parent could be; a LAN counts as one
    timeout_ms: int  # the time to wait for a reply

    def add_user(self, user: object) -> None:
        """Keep the medium powered for `user`."""

    def remove_user(self, user: object) -> None:
        """Stop keeping the medium powered for `user`."""

    def is_ready(self) -> bool:
        """Return whether the medium can send."""

    def select_scan_channel(self, home_channel: int, scan_index: int) -> None:
        """Switch to the channel `scan_index` steps after `home_channel`."""

    def send_frame(self, address: bytes, frame: bytes) -> bool:
        """Send `frame` to `address`. Return False if it is known that no reply will come."""

    def receive_frame(self) -> tuple[bytes, bytes] | None:
        """Return the sender's address and the next frame, which is never empty, or else None."""
