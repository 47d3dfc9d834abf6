"""Decoding and validation of record bodies on the host. Malformed data raises ValueError."""

from typing import NamedTuple

from fuzzymote_math.protocol import records
from fuzzymote_math.protocol.digest import decode_digest
from fuzzymote_math.protocol.readings import decode_readings
from fuzzymote_math.protocol.varints import decode_varints

_WINDOW_SAMPLE_LIMIT = 1 << 30


class Health(NamedTuple):
    """The body of a HEALTH record. The counters from `wakeup_count` on are reset by each restart."""

    run_number: int
    settings_id: int
    model_id: int
    battery_mv: int
    dropped_record_count: int
    wakeup_count: int
    sample_count: int
    unsynchronised_loss_count: int
    failed_read_count: int
    rejected_frame_count: int
    repeated_frame_count: int


class WindowCentres(NamedTuple):
    """The body of a CENTRES record: encoded centres, or the age of an earlier record that still applies."""

    sample_count: int
    age_hops: int
    values: list[int]


def decode_health(body: bytes) -> Health:
    """Decode the `body` of a HEALTH record, ignoring any additional values."""
    values, field_count = decode_varints(body), len(Health._fields)
    if len(values) < field_count:
        raise ValueError(f"health record has {len(values)} values; expected at least {field_count}")
    return Health(*values[:field_count])


def decode_window_centres(body: bytes) -> WindowCentres:
    """Decode the `body` of a CENTRES record."""
    sample_count, age_hops, *values = decode_varints(body)
    if not 0 < sample_count < _WINDOW_SAMPLE_LIMIT:
        raise ValueError(f"sample_count={sample_count} is outside 1..{_WINDOW_SAMPLE_LIMIT - 1}")
    return WindowCentres(sample_count, age_hops, values)


def validate_record(record: bytes) -> None:
    """Raise ValueError if `record` is malformed, as far as that shows without its scheme or other parts."""
    _, kind, time, part_index, part_count, _ = records.decode_header(record)
    body = records.get_body(record)
    if kind not in records.ALL_KINDS:
        raise ValueError(f"unknown record kind {kind}")
    if part_index >= part_count or (kind in records.SINGLE_PART_KINDS and part_count > 1):
        raise ValueError(f"invalid part {part_index} of {part_count} for record kind {kind}")
    if kind in records.BATCH_KINDS:
        decode_readings(time, body)
    elif kind == records.HEALTH:
        decode_health(body)
    elif part_count == 1 and kind in records.DIGEST_KINDS:
        decode_digest(time, decode_varints(body))
    elif part_count == 1 and kind == records.CENTRES:
        decode_window_centres(body)
