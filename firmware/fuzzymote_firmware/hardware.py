"""The interfaces that a node or head requires of its board. Types only: this file is never flashed.

A real board, a virtual board and the simulation each supply one `Hardware`, then loop:

    device = Node(hardware, identity, flashed_settings, snapshot)   # or Head, which takes no snapshot
    while True:
        wait_ms = device.run_step()
        ...  # wait at most that long; a frame that arrives on an open link ends the wait

Sleep only while `device.is_idle`. Before deep sleep, store `device.create_snapshot()`, pass it to the next
`Node` once and erase it. Call `device.shut_down()` before any other planned stop.
"""

from collections.abc import MutableSequence
from typing import Protocol

from fuzzymote_math.protocol.settings_schema import DeviceSettings


class Storage(Protocol):
    """A flat directory on flash. As on littlefs, each write is atomic under a power cut."""

    def list_files(self) -> list[str]:
        """Return the names of all files."""

    def get_file_size(self, name: str) -> int:
        """Return the size of the file `name` in bytes, or 0 if it does not exist."""

    def read(self, name: str, offset: int = 0, size: int = -1) -> bytes:
        """Return at most `size` bytes (all, if negative) from `offset`; none if `name` does not exist."""

    def append_to_file(self, name: str, data: bytes) -> None:
        """Append `data` to the file `name`, creating it if necessary. Raise OSError if the flash is full."""

    def replace_file(self, name: str, data: bytes) -> None:
        """Set the contents of the file `name` to `data`. Raise OSError if the flash is full."""

    def rename_file(self, name: str, new_name: str) -> None:
        """Rename the file `name` to `new_name`, replacing any file of that name."""

    def remove_file(self, name: str) -> None:
        """Remove the file `name` if it exists."""


class Uplink(Protocol):
    """The link to the parent. No method blocks for long or raises: a failure is a lost frame."""

    connect_timeout_ms: int  # the maximum time from `open` until `is_ready` is true
    timeout_ms: int  # the time to wait for a reply before retransmitting
    poll_interval_ms: int  # the interval between polls for updates, or 0 if polling would cost battery

    def open(self) -> None:
        """Start a session, powering the radio on if it is off."""

    def is_ready(self) -> bool:
        """Return whether the link can send."""

    def send_frame(self, frame: bytes) -> None:
        """Send `frame` to the parent."""

    def receive_frame(self) -> bytes | None:
        """Return the next received frame, or None."""

    def confirm_parent(self) -> None:
        """Record that the last received frame was an authentic reply from the parent."""

    def search_for_parent(self) -> bool:
        """Try another address or channel after a request got no reply. Return False if none is left."""

    def close(self) -> None:
        """End the session. A battery-powered link powers the radio off."""


class Downlink(Protocol):
    """The link on which a head receives requests from its nodes."""

    def receive_frame(self) -> bytes | None:
        """Return the next received frame, or None."""

    def send_reply(self, frame: bytes) -> None:
        """Send `frame` to the sender of the last received frame."""


class Sensors(Protocol):
    """All sensors of one device."""

    def get_next_sample_time_s(self, time_s: int, period_s: int) -> int:
        """Return the first sample time after `time_s`: a multiple of `period_s`, except in a replay."""

    def start_conversions(self) -> int:
        """Start slow conversions, and return the milliseconds until `read` can be called."""

    def read(self, time_s: int | None, counts: MutableSequence[int]) -> int:
        """Fill in `counts`, which start as MISSING. `time_s` is None until the clock is synchronised.

        Return the number of failed reads, or -1 if there is no sample.
        """

    def read_battery_mv(self) -> int:
        """Return the battery voltage, or 0 if it is unknown."""


class Hardware(Protocol):
    """The board on which a device runs."""

    @property
    def storage(self) -> Storage:
        """The device's data directory."""

    @property
    def uplink(self) -> Uplink:
        """The link to the parent."""

    @property
    def downlink(self) -> Downlink:
        """The link to the nodes; only a head uses it."""

    # Incremented by the hardware whenever it powers the radio on; the device reads and resets it.
    radio_wakeup_count: int

    def get_uptime_ms(self) -> int:
        """Return the uptime, which never wraps or steps, and continues through light and deep sleep."""

    def get_random_bytes(self, size: int) -> bytes:
        """Return `size` random bytes."""

    def open_sensors(self, settings: DeviceSettings) -> Sensors | None:
        """Replace any open sensors by those that `settings` lists. Return None if it lists none."""
