"""Exact statistics of one device's readings in one hop."""

from fuzzymote_math.counts import MISSING
from fuzzymote_math.port import const
from fuzzymote_math.protocol.readings import (
    MAX_CHANNELS,
    MAX_HOP_S,
    SAMPLE_CLASS_CODE,
    SAMPLE_FIRST_COUNT,
    SAMPLE_TIME,
)
from fuzzymote_math.protocol.varints import decode_zigzag, encode_zigzag

# Indices in a row of `Digest.channel_stats`. Missing readings are excluded.
STAT_COUNT = const(0)
STAT_SUM = const(1)
STAT_MIN = const(2)
STAT_MAX = const(3)
STAT_FIRST = const(4)
STAT_LAST = const(5)
_STATS_LENGTH = const(6)

_PREFIX_LENGTH = const(5)
_CLASS_ENTRY_LENGTH = const(3)
_MAX_CLASS_ENTRIES = const(128)


class Digest:
    """Statistics of READINGS records with `channel_count` channels.

    `record_times_s` identifies the records, so that the host counts none twice; the first is the digest's own
    time. `channel_stats` has a row for each channel. `class_counts` counts samples by (model_id, class_code).
    """

    def __init__(self, channel_count: int) -> None:
        self.record_times_s: list[int] = []
        self.last_time_s = 0
        self.sample_count = 0
        self.clipped_count = 0
        self.channel_stats = [[0] * _STATS_LENGTH for _ in range(channel_count)]
        self.class_counts: dict[tuple[int, int], int] = {}

    def add_samples(self, model_id: int, samples: "list[list[int]]") -> None:
        """Add one record's `samples`, which are later than all previous ones. `model_id` is 0 for none."""
        self.record_times_s.append(samples[0][SAMPLE_TIME])
        self.last_time_s = samples[-1][SAMPLE_TIME]
        self.sample_count += len(samples)
        for column, stats in enumerate(self.channel_stats, SAMPLE_FIRST_COUNT):
            values = [sample[column] for sample in samples if sample[column] != MISSING]
            if values:
                if not stats[STAT_COUNT]:
                    stats[STAT_MIN] = stats[STAT_MAX] = stats[STAT_FIRST] = values[0]
                stats[STAT_COUNT] += len(values)
                stats[STAT_SUM] += sum(values)
                stats[STAT_MIN] = min(stats[STAT_MIN], min(values))
                stats[STAT_MAX] = max(stats[STAT_MAX], max(values))
                stats[STAT_LAST] = values[-1]
        if model_id:
            for sample in samples:
                key = (model_id, sample[SAMPLE_CLASS_CODE])
                self.class_counts[key] = self.class_counts.get(key, 0) + 1

    def to_values(self) -> "list[int]":
        """Return the digest as the non-negative integers that `decode_digest` parses."""
        times_s = self.record_times_s
        class_counts = self.class_counts
        values = [
            len(self.channel_stats),
            len(times_s),
            len(class_counts),
            self.sample_count,
            self.clipped_count,
        ]
        # Appended singly, because a board's heap may be too small for a second long list.
        for next_index, time_s in enumerate(times_s, 1):
            values.append((times_s[next_index] if next_index < len(times_s) else self.last_time_s) - time_s)
        for count, total, low, high, first, last in self.channel_stats:
            values += [count, total - count * low, encode_zigzag(low), high - low, first - low, last - low]
        for key in sorted(class_counts):
            model_id, class_code = key
            values += [model_id, class_code, class_counts[key]]
        return values


def decode_digest(time_s: int, values: "list[int]") -> "tuple[Digest, list[int]]":
    """Return the digest at the start of `values`, and the remaining values. `time_s` is its record's time.

    Raise ValueError if the digest is malformed.
    """
    prefix = values[:_PREFIX_LENGTH]
    if len(prefix) < _PREFIX_LENGTH:
        raise ValueError("invalid digest prefix %s" % prefix)
    channel_count, record_count, class_entry_count, sample_count, clipped_count = prefix
    stats_start = _PREFIX_LENGTH + record_count
    classes_start = stats_start + _STATS_LENGTH * channel_count
    end = classes_start + _CLASS_ENTRY_LENGTH * class_entry_count
    if (
        channel_count > MAX_CHANNELS
        or class_entry_count > _MAX_CLASS_ENTRIES
        or end > len(values)
        or not 0 < record_count <= sample_count <= MAX_HOP_S
        or clipped_count > sample_count
    ):
        raise ValueError("invalid digest prefix %s" % prefix)
    duration_s = sum(values[_PREFIX_LENGTH:stats_start])
    if not sample_count - 1 <= duration_s <= MAX_HOP_S:
        raise ValueError("invalid digest duration %d" % duration_s)
    digest = Digest(0)
    digest.sample_count, digest.clipped_count = sample_count, clipped_count
    for interval_s in values[_PREFIX_LENGTH:stats_start]:
        digest.record_times_s.append(time_s)
        time_s += interval_s
    digest.last_time_s = time_s
    for start in range(stats_start, classes_start, _STATS_LENGTH):
        encoded_stats = values[start : start + _STATS_LENGTH]
        count, excess, zigzag_low, span, first, last = encoded_stats
        if (
            count > sample_count
            or (zigzag_low | span) >> 28
            or max(first, last) > span
            or excess > count * span
        ):
            raise ValueError("invalid digest channel %s" % encoded_stats)
        low = decode_zigzag(zigzag_low)
        digest.channel_stats.append([count, excess + count * low, low, low + span, low + first, low + last])
    for start in range(classes_start, end, _CLASS_ENTRY_LENGTH):
        model_id, class_code, count = values[start : start + _CLASS_ENTRY_LENGTH]
        digest.class_counts[model_id, class_code] = count
    return digest, values[end:]
