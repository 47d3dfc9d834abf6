"""Records: the immutable units of uplink data, keyed by device, kind, time and part."""

from struct import pack, unpack_from

from fuzzymote_math.port import const

READINGS = const(1)  # samples of one device within one hop
SUMMARY = const(2)  # a node's own digest and centres of one hop
DIGEST = const(3)  # a head's digest of what it clustered from one member in one hop
CENTRES = const(4)  # a head's centres of the window that ends at the record's time
CLASSES = const(5)  # a head's classes of several members' readings, encoded as READINGS
HEALTH = const(6)
NOTE = const(7)  # text: a crash, or why settings or a model were rejected
MODEL = const(8)  # rule hit counts and the running model, when pulled

# Sets of kinds. They are tuples because a set costs a board a hash table on every start.
ALL_KINDS = (READINGS, SUMMARY, DIGEST, CENTRES, CLASSES, HEALTH, NOTE, MODEL)
CLUSTER_INPUT_KINDS = (READINGS, SUMMARY)  # a head spools and clusters these
SAMPLE_KINDS = (READINGS, SUMMARY, DIGEST)  # contain or summarise one device's samples
WINDOW_KINDS = (READINGS, SUMMARY, DIGEST, CENTRES)  # determine the clusters of a window
HEAD_KINDS = (DIGEST, CENTRES, CLASSES)  # only a head creates these
BATCH_KINDS = (READINGS, CLASSES)  # the body is a `readings.Batch`
DIGEST_KINDS = (SUMMARY, DIGEST)  # the body starts with a `digest.Digest`
SINGLE_PART_KINDS = (READINGS, CLASSES, HEALTH, NOTE)

HEADER_BYTES = const(13)
MAX_BODY_BYTES = const(217)

# Byte offsets in the header, which starts with the device id.
_KIND_OFFSET = const(2)
_TIME_OFFSET = const(3)
_PART_INDEX_OFFSET = const(7)
_PART_COUNT_OFFSET = const(8)
_SCHEME_OFFSET = const(9)


def encode_record(
    device_id: int, kind: int, time_s: int, part_index: int, part_count: int, scheme_id: int, body: bytes
) -> bytes:
    """Return one record: a header with the given fields, followed by `body`."""
    return pack("<HBIBBI", device_id, kind, time_s, part_index, part_count, scheme_id) + body


def encode_records(device_id: int, kind: int, time_s: int, scheme_id: int, body: bytes) -> "list[bytes]":
    """Split `body` into parts of at most MAX_BODY_BYTES, and return a record for each part."""
    part_count = (len(body) + MAX_BODY_BYTES - 1) // MAX_BODY_BYTES
    return [
        encode_record(
            device_id,
            kind,
            time_s,
            part_index,
            part_count,
            scheme_id,
            body[part_index * MAX_BODY_BYTES : (part_index + 1) * MAX_BODY_BYTES],
        )
        for part_index in range(part_count)
    ]


def decode_header(record: bytes) -> "tuple[int, ...]":
    """Return (device_id, kind, time_s, part_index, part_count, scheme_id) of `record`.

    To read a single field, call its `get_` function.
    """
    return unpack_from("<HBIBBI", record)


def get_device_id(record: bytes) -> int:
    """Return the id of the device that `record` describes."""
    return record[0] | record[1] << 8


def get_kind(record: bytes) -> int:
    """Return the kind of `record`."""
    return record[_KIND_OFFSET]


def get_time_s(record: bytes) -> int:
    """Return the time of `record`, in seconds from the site's epoch."""
    return unpack_from("<I", record, _TIME_OFFSET)[0]  # type: ignore[no-any-return]


def get_part_index(record: bytes) -> int:
    """Return the zero-based index of `record` among the parts of its body."""
    return record[_PART_INDEX_OFFSET]


def get_part_count(record: bytes) -> int:
    """Return the number of parts into which the body of `record` was split."""
    return record[_PART_COUNT_OFFSET]


def get_scheme_id(record: bytes) -> int:
    """Return the id of the scheme under which `record` was encoded."""
    return unpack_from("<I", record, _SCHEME_OFFSET)[0]  # type: ignore[no-any-return]


def get_body(record: bytes) -> bytes:
    """Return the bytes of `record` that follow the header."""
    return record[HEADER_BYTES:]


def join_parts(records: "list[bytes]") -> "bytes | None":
    """Return the body of which `records` are the parts, or None if a part is missing."""
    bodies = {record[_PART_INDEX_OFFSET]: record[HEADER_BYTES:] for record in records}
    if sorted(bodies) != list(range(records[0][_PART_COUNT_OFFSET])):
        return None
    return b"".join([bodies[part_index] for part_index in range(len(bodies))])


def pack_records(records: "list[bytes]") -> bytes:
    """Concatenate `records`, each prefixed with its length, as in a frame or on flash."""
    return b"".join([bytes((len(record),)) + record for record in records])


def unpack_records(data: bytes) -> "list[bytes]":
    """Return the complete length-prefixed records at the start of `data`."""
    records = []
    start = 0
    while start < len(data) and HEADER_BYTES < data[start] < len(data) - start:
        end = start + 1 + data[start]
        records.append(data[start + 1 : end])
        start = end
    return records
