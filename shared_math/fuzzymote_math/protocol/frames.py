"""Authenticated frames, identical on every link. docs/protocol.md gives their layout."""

from hashlib import sha256
from struct import pack, unpack_from

from fuzzymote_math.port import const

MAX_FRAME_BYTES = const(250)
MAX_PAYLOAD_BYTES = const(231)
MAX_CHUNK_BYTES = const(216)

# The first byte: the version in the high four bits, then the direction, then the verb or status.
REPORT = const(0x10)
FETCH = const(0x11)
DONE = const(0x18)
AGAIN = const(0x19)
BUSY = const(0x1A)

# A blob is a settings file or a model. Two target ids are reserved, and identify no blob.
KEEP_CURRENT = const(0)
NO_MODEL = const(1)
MAX_BLOB_BYTES = const(49152)

# Every frame starts with its verb or status and the device id.
_DEVICE_ID_OFFSET = const(1)
_DEVICE_ID_END = const(3)
REQUEST_TICKET_OFFSET = const(7)
TICKET_BYTES = const(4)
REQUEST_HEADER_BYTES = const(11)
_REPLY_HEADER_BYTES = const(21)
TAG_BYTES = const(8)

_INNER_PAD = int.from_bytes(b"\x36" * 64, "little")
_OUTER_PAD = int.from_bytes(b"\x5c" * 64, "little")


def compute_blob_id(digest: bytes) -> int:
    """Return the id of the blob whose SHA-256 is `digest`: a small int on a board, and never reserved."""
    return int.from_bytes(digest[:4], "little") >> 2 | 2


class HmacKey:
    """HMAC-SHA256 keyed with `secret`. MicroPython has no hmac module."""

    def __init__(self, secret: bytes) -> None:
        secret_bits = int.from_bytes(secret, "little")
        self._inner_key = (secret_bits ^ _INNER_PAD).to_bytes(64, "little")
        self._outer_key = (secret_bits ^ _OUTER_PAD).to_bytes(64, "little")

    def compute_mac(self, message: bytes) -> bytes:
        """Return the 32-byte HMAC of `message`."""
        return sha256(self._outer_key + sha256(self._inner_key + message).digest()).digest()

    def derive_child_secret(self, device_id: int, generation: int) -> bytes:
        """Return the secret of the child `device_id` for its key `generation`."""
        # No frame starts with a zero byte, so no tag reveals part of a key.
        return self.compute_mac(pack("<BHI", 0, device_id, generation))


def sign_request(
    key: HmacKey, verb: int, device_id: int, nonce: bytes, ticket: bytes, payload: bytes
) -> bytes:
    """Return a request frame from `device_id` with the given fields, authenticated with `key`."""
    frame = pack("<BH", verb, device_id) + nonce + ticket + payload
    return frame + key.compute_mac(frame)[:TAG_BYTES]


def get_sender_id(frame: bytes) -> int:
    """Return the unauthenticated device id in `frame`, or 0 if `frame` is not a request."""
    if REQUEST_HEADER_BYTES + TAG_BYTES <= len(frame) <= MAX_FRAME_BYTES and REPORT <= frame[0] <= FETCH:
        return frame[_DEVICE_ID_OFFSET] | frame[_DEVICE_ID_OFFSET + 1] << 8
    return 0


def has_valid_mac(key: HmacKey, frame: bytes, context: bytes = b"") -> bool:
    """Return whether the tag authenticates `frame` and `context` under `key`, comparing in constant time."""
    difference = 0
    for actual, expected in zip(frame[-TAG_BYTES:], key.compute_mac(frame[:-TAG_BYTES] + context)):
        difference |= actual ^ expected
    return difference == 0


def sign_reply(
    key: HmacKey,
    request: bytes,
    status: int,
    ticket: bytes,
    time_ms: int,
    target_ids: "tuple[int, int]",
    data: bytes,
) -> bytes:
    """Return a reply to `request` with the given fields, authenticated with `key`.

    `time_ms` counts from the site's epoch, and is 0 if unknown. `target_ids` is (settings_id, model_id).
    """
    encoded_id = request[_DEVICE_ID_OFFSET:_DEVICE_ID_END]
    frame = (
        pack("<B2s4sIHII", status, encoded_id, ticket, time_ms // 1000, time_ms % 1000, *target_ids) + data
    )
    return frame + key.compute_mac(frame + _get_reply_context(request))[:TAG_BYTES]


def verify_reply(
    key: HmacKey, request: bytes, frame: bytes
) -> "tuple[int, bytes, int, tuple[int, int], bytes] | None":
    """Return (status, ticket, time_ms, target_ids, data) from `frame`.

    Return None unless `frame` is a reply to `request` that is authenticated with `key`.
    """
    if not (_REPLY_HEADER_BYTES + TAG_BYTES <= len(frame) <= MAX_FRAME_BYTES and DONE <= frame[0] <= BUSY):
        return None
    if not has_valid_mac(key, frame, _get_reply_context(request)):
        return None
    ticket, time_s, fraction_ms, settings_id, model_id = unpack_from("<4sIHII", frame, _DEVICE_ID_END)
    data = frame[_REPLY_HEADER_BYTES:-TAG_BYTES]
    return frame[0], ticket, time_s * 1000 + fraction_ms, (settings_id, model_id), data


def _get_reply_context(request: bytes) -> bytes:
    """Return the verb, sender, nonce and tag of `request`."""
    return request[:REQUEST_TICKET_OFFSET] + request[-TAG_BYTES:]
