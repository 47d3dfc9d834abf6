"""The body of a READINGS record: consecutive samples, each delta-encoded against the previous one.

A sample is a list: its time, one count per channel, then its class code and confidence if the device runs
a model. A class code is twice the class index, plus NOVEL_BIT if the input was novel.
"""

from fuzzymote_math.counts import MAX_COUNT, MISSING
from fuzzymote_math.port import const
from fuzzymote_math.protocol.records import HEADER_BYTES, MAX_BODY_BYTES, get_time_s
from fuzzymote_math.protocol.varints import append_varint, decode_varints, encode_varints, encode_zigzag

# Flags.
URGENT = const(1)  # relay immediately
SUMMARISED = const(2)  # the node counts the record in a SUMMARY, so a head must not count it

MAX_CHANNELS = const(8)
MAX_HOP_S = const(604800)

# Indices in a sample.
SAMPLE_TIME = const(0)
SAMPLE_FIRST_COUNT = const(1)
SAMPLE_CLASS_CODE = const(-2)
SAMPLE_CONFIDENCE = const(-1)
NOVEL_BIT = const(1)

# Indices in the varints of a body, which starts with the flags.
_CHANNEL_COUNT = const(1)
_MODEL_ID = const(2)
_FIRST_SAMPLE = const(3)


def get_flags(record: bytes) -> int:
    """Return the URGENT and SUMMARISED bits of the READINGS `record`."""
    return record[HEADER_BYTES]


class Batch:
    """An encoder that accumulates samples of `channel_count` channels in `body`.

    `start_time_s` is the time of the first sample. `model_id` is 0 if the samples have no class.
    """

    def __init__(self, start_time_s: int, channel_count: int, model_id: int) -> None:
        self.start_time_s = start_time_s
        self.body = bytearray(encode_varints([0, channel_count, model_id]))
        self._channel_count = channel_count
        self._previous = [start_time_s] + [0] * channel_count
        self._full_threshold_bytes = MAX_BODY_BYTES - 5 * channel_count - 7

    def add_sample(self, sample: "list[int]") -> bool:
        """Append `sample`. Return True if another sample might not fit."""
        body = self.body
        previous = self._previous
        append_varint(body, sample[SAMPLE_TIME] - previous[SAMPLE_TIME])
        previous[SAMPLE_TIME] = sample[SAMPLE_TIME]
        for column in range(SAMPLE_FIRST_COUNT, len(sample)):
            value = sample[column]
            if column > self._channel_count:
                append_varint(body, value)
            elif value == MISSING:
                body.append(0)
            else:
                append_varint(body, encode_zigzag(value - previous[column]) + 1)
                previous[column] = value
        return len(body) > self._full_threshold_bytes


def decode_readings(time_s: int, body: "bytes | bytearray") -> "tuple[int, int, list[list[int]]]":
    """Return (channel_count, model_id, samples) from the `body` of a record whose time is `time_s`.

    Raise ValueError if `body` is malformed.
    """
    values = decode_varints(body)
    if len(values) <= _FIRST_SAMPLE or values[_CHANNEL_COUNT] > MAX_CHANNELS or values[_FIRST_SAMPLE]:
        raise ValueError("invalid readings prefix %s" % values[: _FIRST_SAMPLE + 1])
    channel_count, model_id = values[_CHANNEL_COUNT], values[_MODEL_ID]
    width = channel_count + (3 if model_id else 1)
    if (len(values) - _FIRST_SAMPLE) % width:
        raise ValueError("invalid readings length %d" % len(values))
    previous = [0] * (channel_count + 1)
    samples = []
    for start in range(_FIRST_SAMPLE, len(values), width):
        sample = values[start : start + width]
        interval_s = sample[SAMPLE_TIME]
        if not 0 < interval_s <= MAX_HOP_S and start > _FIRST_SAMPLE:
            raise ValueError("invalid sample interval %d" % interval_s)
        sample[SAMPLE_TIME] = time_s = time_s + interval_s
        for column in range(SAMPLE_FIRST_COUNT, channel_count + 1):
            code = sample[column]
            if code:
                count = previous[column] + (code >> 1 if code & 1 else -(code >> 1))
                if not -MAX_COUNT <= count <= MAX_COUNT:
                    raise ValueError("invalid reading %d" % count)
                sample[column] = previous[column] = count
            else:
                sample[column] = MISSING
        samples.append(sample)
    return channel_count, model_id, samples


def decode_samples(record: bytes) -> "list[list[int]]":
    """Return the samples of a READINGS or CLASSES `record`. Raise ValueError if it is malformed."""
    _, _, samples = decode_readings(get_time_s(record), record[HEADER_BYTES:])
    return samples
