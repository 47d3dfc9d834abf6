"""The link on which a head receives its nodes' requests: ESP-NOW, and also UDP if it has Wi-Fi."""

from fuzzymote_firmware.links.espnow import HERE, SEEK, is_discovery_frame

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fuzzymote_firmware.links.espnow import Radio
    from fuzzymote_firmware.links.medium import Medium


class RadioDownlink:
    """The `Downlink` of the head `head_id` over all of `media`, which it keeps powered."""

    def __init__(self, radio: "Radio", media: "list[Medium]", head_id: int) -> None:
        self._media = media
        self._seek_frame = radio.build_discovery_frame(SEEK, head_id)
        self._here_frame = radio.build_discovery_frame(HERE, head_id)
        for medium in media:
            medium.add_user(self)

    def receive_frame(self) -> "bytes | None":
        """Return the next protocol frame, or None. Answer a SEEK for this head with HERE."""
        # Alternating the order prevents a flood on one medium from starving the other.
        self._media.reverse()
        for medium in self._media:
            if received := medium.receive_frame():
                self._sender_medium = medium
                self._sender_address, frame = received
                if not is_discovery_frame(frame):
                    return frame
                if frame == self._seek_frame:
                    self.send_reply(self._here_frame)
        return None

    def send_reply(self, frame: bytes) -> None:
        """Send `frame` to the sender of the last received frame."""
        self._sender_medium.send_frame(self._sender_address, frame)
