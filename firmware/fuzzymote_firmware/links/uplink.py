"""The link to a parent over ESP-NOW or UDP, which discovers that parent's address."""

from fuzzymote_firmware.links.espnow import HERE, SEEK, is_discovery_frame
from fuzzymote_firmware.links.limits import CONNECT_TIMEOUT_MS, UNACKNOWLEDGED_TIMEOUT_MS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fuzzymote_firmware.links.espnow import Radio
    from fuzzymote_firmware.links.medium import Medium


class RadioUplink:
    """The `Uplink` over `medium` to the head `head_id`, or to the host if that is 0.

    Without an address for its head, a node broadcasts SEEK on one channel after another. Any device could
    answer with HERE, so an address and its channel are kept only after an authentic reply.
    """

    connect_timeout_ms = CONNECT_TIMEOUT_MS
    poll_interval_ms = timeout_ms = 0

    def __init__(self, radio: "Radio", medium: "Medium", head_id: int) -> None:
        self._radio = radio
        self._medium = medium
        self._head_id = head_id
        self.parent_address = self._candidate_address = self._pending_frame = b""

    def open(self) -> None:
        """Power the medium, and start from the last confirmed address."""
        self._medium.add_user(self)
        self._reset_search()

    def is_ready(self) -> bool:
        """Return whether the medium can send."""
        return self._medium.is_ready()

    def send_frame(self, frame: bytes) -> None:
        """Send `frame`, or else SEEK if the head has no address yet, and set `timeout_ms` to match."""
        medium, self._pending_frame = self._medium, frame
        if self._head_id and not self._candidate_address:
            frame = self._radio.build_discovery_frame(SEEK, self._head_id)
        is_acknowledged = medium.send_frame(self._candidate_address, frame)
        self.timeout_ms = medium.timeout_ms if is_acknowledged else UNACKNOWLEDGED_TIMEOUT_MS

    def receive_frame(self) -> "bytes | None":
        """Return the next protocol frame, or None. Answer the head's HERE with the pending frame."""
        while received := self._medium.receive_frame():
            self._sender_address, frame = received
            if not is_discovery_frame(frame):
                return frame
            is_seeking = self._pending_frame and not self._candidate_address
            if is_seeking and frame == self._radio.build_discovery_frame(HERE, self._head_id):
                self._candidate_address, self._is_candidate_new = self._sender_address, True
                self.send_frame(self._pending_frame)
        return None

    def confirm_parent(self) -> None:
        """Keep the address and the channel of the last received frame."""
        self.parent_address = self._sender_address
        self._reset_search()

    def search_for_parent(self) -> bool:
        """Retry a new candidate once, or else move to the next channel. Return False after the last."""
        if self._is_candidate_new:
            self._is_candidate_new = False
            return True
        if self._scan_index == self._medium.scan_channel_count:
            return False
        self._medium.select_scan_channel(self._home_channel, self._scan_index)
        self._scan_index += 1
        self._candidate_address = b""
        return True

    def close(self) -> None:
        """Return to the last confirmed channel, and release the medium unless the device polls."""
        self._pending_frame = b""
        if self._scan_index:
            self._medium.select_scan_channel(self._home_channel, 0)
        if not self.poll_interval_ms:
            self._medium.remove_user(self)

    def _reset_search(self) -> None:
        self._candidate_address, self._home_channel = self.parent_address, self._radio.channel
        self._scan_index, self._is_candidate_new = 0, False
