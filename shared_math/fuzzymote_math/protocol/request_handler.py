"""The parent's side of an exchange, shared by heads and the host."""

from struct import pack, unpack

from fuzzymote_math.port import const
from fuzzymote_math.protocol.frames import (
    AGAIN,
    BUSY,
    DONE,
    FETCH,
    REQUEST_HEADER_BYTES,
    REQUEST_TICKET_OFFSET,
    TAG_BYTES,
    TICKET_BYTES,
    HmacKey,
    get_sender_id,
    has_valid_mac,
    sign_reply,
)
from fuzzymote_math.protocol.records import unpack_records

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Protocol

    class Parent(Protocol):
        """The callbacks that a RequestHandler needs from a head or the collector."""

        def get_key(self, device_id: int) -> HmacKey | None:
            """Return the key of `device_id`, or None if it is not a child of this parent."""

        def store_records(self, device_id: int, records: list[bytes]) -> bool:
            """Persist the `records` from `device_id`, or return False to have them sent again later."""

        def read_blob_chunk(self, device_id: int, blob_id: int, offset: int) -> tuple[int, bytes]:
            """Return the size of `blob_id` and at most MAX_CHUNK_BYTES of it from `offset`.

            The size is 0 if `device_id` may not fetch the blob.
            """

        def get_target_ids(self, device_id: int) -> tuple[int, int]:
            """Return the ids of the settings and the model that `device_id` should run."""

        def get_time_ms(self) -> int:
            """Return the site time, or 0 if it is unknown."""


class RequestHandler:
    """Authenticates requests, passes each to `parent` at most once, and replies.

    A request must quote the ticket from its sender's last reply, which is part of the tag of the last
    processed request. The first ticket comes from `get_random_bytes`. Tickets are kept in RAM, so a restart
    of either end costs one more round trip.
    """

    def __init__(self, parent: "Parent", get_random_bytes: "Callable[[int], bytes]") -> None:
        self._parent = parent
        self._get_random_bytes = get_random_bytes
        self._tickets: dict[int, bytes] = {}
        self.rejected_count = 0
        self.repeated_count = 0

    def handle_request(self, frame: bytes) -> "bytes | None":
        """Process `frame` and return the reply, or None if `frame` is not an authentic request."""
        parent = self._parent
        device_id = get_sender_id(frame)
        key = parent.get_key(device_id)
        if key is None or not has_valid_mac(key, frame):
            self.rejected_count += 1
            return None
        ticket = self._tickets.get(device_id) or self._get_random_bytes(TICKET_BYTES)
        is_fresh = frame[REQUEST_TICKET_OFFSET:REQUEST_HEADER_BYTES] == ticket
        payload = frame[REQUEST_HEADER_BYTES:-TAG_BYTES]
        status, data = DONE, b""
        if not is_fresh:
            self.repeated_count += 1
        if not is_fresh and frame[-TICKET_BYTES:] != ticket:
            status = AGAIN
        elif frame[0] == FETCH:
            blob_bytes, data = parent.read_blob_chunk(device_id, *unpack("<II", (payload + bytes(8))[:8]))
            data = pack("<I", blob_bytes) + data
        elif is_fresh and not parent.store_records(device_id, unpack_records(payload)):
            status = BUSY
        self._tickets[device_id] = ticket = frame[-TICKET_BYTES:] if status == DONE else ticket
        return sign_reply(
            key, frame, status, ticket, parent.get_time_ms(), parent.get_target_ids(device_id), data
        )
