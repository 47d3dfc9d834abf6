"""Packs the state of a node's components for deep sleep, which restarts the program.

A snapshot is a checksum, as RTC memory has none of its own, then a section for each component: the two
sizes, the numbers as zigzag varints, and the data.
"""

from binascii import crc32
from struct import pack, unpack_from

from fuzzymote_math.port import const
from fuzzymote_math.protocol.varints import decode_varints, decode_zigzag, encode_varints, encode_zigzag

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Protocol

    class StateOwner(Protocol):
        """A component with state that must survive deep sleep."""

        def save_state(self) -> tuple[list[int], bytes]:
            """Return the state as numbers and data."""

        def restore_state(self, numbers: list[int], data: bytes) -> None:
            """Restore the `numbers` and `data` that `save_state` returned."""


_CHECKSUM_BYTES = const(4)
_SECTION_HEADER_FORMAT = "<BH"
_SECTION_HEADER_BYTES = const(3)


def encode_snapshot(owners: "list[StateOwner]", context_ids: "list[int]") -> bytes:
    """Return the state of `owners`, which can be restored only under the same `context_ids`."""
    sections: list[bytes] = []
    for owner in owners:
        numbers, data = owner.save_state()
        varints = encode_varints([encode_zigzag(number) for number in numbers])
        sections += pack(_SECTION_HEADER_FORMAT, len(varints), len(data)), varints, data
    body = b"".join(sections)
    return _compute_checksum(context_ids, body) + body


def restore_snapshot(owners: "list[StateOwner]", context_ids: "list[int]", snapshot: bytes) -> bool:
    """Restore `owners` from `snapshot`. Return False if it is damaged or has other `context_ids`."""
    if snapshot[:_CHECKSUM_BYTES] != _compute_checksum(context_ids, snapshot[_CHECKSUM_BYTES:]):
        return False
    offset = _CHECKSUM_BYTES
    for owner in owners:
        varints_size, data_size = unpack_from(_SECTION_HEADER_FORMAT, snapshot, offset)
        varints_offset = offset + _SECTION_HEADER_BYTES
        data_offset = varints_offset + varints_size
        offset = data_offset + data_size
        numbers = [decode_zigzag(code) for code in decode_varints(snapshot[varints_offset:data_offset])]
        owner.restore_state(numbers, snapshot[data_offset:offset])
    return True


def _compute_checksum(context_ids: "list[int]", body: bytes) -> bytes:
    return pack("<I", crc32(encode_varints(context_ids) + body))
