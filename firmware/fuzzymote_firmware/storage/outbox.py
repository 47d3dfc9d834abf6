"""The queue of records that wait for the parent's acknowledgement, oldest first."""

from fuzzymote_firmware.storage.file_names import (
    DROPPED_COUNT_FILE,
    OUTBOX_SEGMENT_TEMPLATE,
    iter_matching_files,
)
from fuzzymote_firmware.storage.record_file import ENOSPC
from fuzzymote_math.port import const
from fuzzymote_math.protocol.frames import MAX_PAYLOAD_BYTES
from fuzzymote_math.protocol.records import pack_records, unpack_records

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fuzzymote_firmware.hardware import Storage

# Fits one littlefs block, so an append never copies more than that.
_MAX_SEGMENT_BYTES = const(4000)
_MAX_BUFFER_BYTES = const(700)


class Outbox:
    """At most `max_segment_count` files in `storage`, then a buffer in RAM that avoids flash writes.

    The read offset in the oldest segment is not kept on flash: after a power cut its records are sent again.
    """

    def __init__(self, storage: "Storage", max_segment_count: int) -> None:
        self._storage = storage
        self._max_segment_count = max_segment_count
        self._segments = sorted(
            [number for _, (number,) in iter_matching_files(storage, OUTBOX_SEGMENT_TEMPLATE)]
        )
        self._buffer = b""
        self._read_offset = 0
        self.dropped_count = int(storage.read(DROPPED_COUNT_FILE).decode() or 0)

    def is_empty(self) -> bool:
        """Return whether no record is queued."""
        return not (self._segments or self._buffer)

    def is_above_high_watermark(self) -> bool:
        """Return whether more than three quarters of the segments are in use."""
        return 4 * len(self._segments) > 3 * self._max_segment_count

    def list_newest_files(self) -> "list[str]":
        """Return the names of the two newest segments."""
        return [OUTBOX_SEGMENT_TEMPLATE % number for number in self._segments[-2:]]

    def buffer_records(self, records: "list[bytes]") -> None:
        """Queue `records` in RAM, where a power cut can lose them until `commit_buffer` is called."""
        for record in records:
            self._buffer += pack_records([record])
            if len(self._buffer) > _MAX_BUFFER_BYTES:
                self.commit_buffer()

    def commit_buffer(self) -> None:
        """Write the buffer to flash, dropping the oldest records if there is no space."""
        while self._buffer:
            try:
                self.write_records([])
            except OSError:
                self._drop_oldest_segment()

    def write_records(self, records: "list[bytes]") -> None:
        """Write the buffer and then `records` to flash, or raise OSError and change nothing."""
        data = self._buffer + pack_records(records)
        storage, segments = self._storage, self._segments
        number = segments[-1] if segments else 0
        if (
            not segments
            or storage.get_file_size(OUTBOX_SEGMENT_TEMPLATE % number) + len(data) > _MAX_SEGMENT_BYTES
        ):
            number += 1
            if len(segments) >= self._max_segment_count:
                raise OSError(ENOSPC)
        storage.append_to_file(OUTBOX_SEGMENT_TEMPLATE % number, data)
        self._buffer = b""
        if number not in segments:
            segments.append(number)

    def peek_payload(self) -> bytes:
        """Return the oldest records that fit one frame, packed, and leave them queued."""
        while not (records := unpack_records(self._read_oldest_bytes(MAX_PAYLOAD_BYTES))) and self._segments:
            self._drop_oldest_segment()  # the rest of this segment is damaged
        return pack_records(records)

    def acknowledge_payload(self, payload: bytes) -> None:
        """Dequeue the `payload` that `peek_payload` returned, unless an overflow has dropped it since."""
        if self._read_oldest_bytes(len(payload)) != payload:
            return
        if not self._segments:
            self._buffer = self._buffer[len(payload) :]
            return
        self._read_offset += len(payload)
        if self._read_offset >= self._storage.get_file_size(OUTBOX_SEGMENT_TEMPLATE % self._segments[0]):
            self._drop_oldest_segment()

    def save_state(self) -> "tuple[list[int], bytes]":
        """Return the state that must survive deep sleep. The buffer must have been committed."""
        return [self._read_offset], b""

    def restore_state(self, numbers: "list[int]", data: bytes) -> None:
        """Restore the `numbers` and `data` that `save_state` returned."""
        (self._read_offset,) = numbers

    def _read_oldest_bytes(self, size: int) -> bytes:
        if self._segments:
            return self._storage.read(OUTBOX_SEGMENT_TEMPLATE % self._segments[0], self._read_offset, size)
        return self._buffer[:size]

    def _drop_oldest_segment(self) -> None:
        """Remove the oldest segment, or else the buffer, and count its unacknowledged records as dropped."""
        lost_count = len(unpack_records(self._read_oldest_bytes(_MAX_SEGMENT_BYTES)))
        if self._segments:
            self._storage.remove_file(OUTBOX_SEGMENT_TEMPLATE % self._segments.pop(0))
            self._read_offset = 0
        else:
            self._buffer = b""
        if lost_count:
            self.dropped_count += lost_count
            try:
                self._storage.replace_file(DROPPED_COUNT_FILE, str(self.dropped_count).encode())
            except OSError:
                pass  # the flash is full; the count is still reported from RAM
