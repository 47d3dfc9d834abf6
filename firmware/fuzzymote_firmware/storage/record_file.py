"""Files of records, read without holding a whole file in RAM."""

from fuzzymote_math.port import const
from fuzzymote_math.protocol.readings import SAMPLE_TIME, decode_samples
from fuzzymote_math.protocol.records import READINGS, get_device_id, get_kind, get_time_s, unpack_records

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from fuzzymote_firmware.hardware import Storage

# The error number of a full flash, which MicroPython's `errno` lacks.
ENOSPC = const(28)
_READ_BLOCK_BYTES = const(1024)
# The length byte and the longest record that it can announce.
_MAX_ENTRY_BYTES = const(256)


def iter_records(storage: "Storage", name: str) -> "Iterator[tuple[int, bytes]]":
    """Yield the offset and the bytes of each record in the file `name` of `storage`."""
    offset = 0
    while records := unpack_records(storage.read(name, offset, _READ_BLOCK_BYTES)):
        for record in records:
            yield offset, record
            offset += len(record) + 1


def read_record(storage: "Storage", name: str, offset: int) -> bytes:
    """Return the record at `offset` in the file `name` of `storage`."""
    return unpack_records(storage.read(name, offset, _MAX_ENTRY_BYTES))[0]


def find_latest_time_s(storage: "Storage", names: "list[str]", device_id: int) -> int:
    """Return the latest time that a record of `device_id` uses in the files `names` of `storage`, or 0."""
    latest_time_s = 0
    for name in names:
        for _, record in iter_records(storage, name):
            if get_device_id(record) != device_id:
                continue
            try:
                is_batch = get_kind(record) == READINGS
                time_s = decode_samples(record)[-1][SAMPLE_TIME] if is_batch else get_time_s(record)
            except ValueError:
                continue  # the host will store it as unreadable
            latest_time_s = max(latest_time_s, time_s)
    return latest_time_s
