"""Reading of stored records, such that every sample is counted exactly once."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec import Struct, field

from fuzzymote.site.config import END_OF_TIME, Site
from fuzzymote.site.history.class_codes import ClassCounts
from fuzzymote.site.history.conversions import ChannelConversion, build_conversions
from fuzzymote.site.history.record_decoding import decode_window_centres
from fuzzymote.site.scheme import Scheme, build_scheme
from fuzzymote.site.store import Store
from fuzzymote_math.counts import MISSING
from fuzzymote_math.protocol import records
from fuzzymote_math.protocol.centres import decode_centres
from fuzzymote_math.protocol.digest import STAT_MAX, STAT_MIN, Digest, decode_digest
from fuzzymote_math.protocol.readings import SAMPLE_FIRST_COUNT, decode_readings
from fuzzymote_math.protocol.varints import decode_varints
from fuzzymote_math.subfcm import CENTRE_WEIGHT

# If several records describe the same samples, the one with the lowest rank is used.
_KIND_RANKS = {records.DIGEST: 0, records.SUMMARY: 1, records.READINGS: 2}


class AssembledRecord(NamedTuple):
    """A record with its parts joined."""

    device_id: int
    kind: int
    time: int
    sender_id: int
    scheme: Scheme
    body: bytes


class SampleSegment(Struct):
    """Consecutive samples of one device within one hop. At most one of the last three fields is set."""

    device_id: int
    scheme: Scheme
    digest: Digest
    head_id: int = 0  # the head whose centres include these samples
    centres: list[tuple[int, ...]] = field(default_factory=list)  # the node's own centres
    samples: list[list[int]] = field(default_factory=list)

    @property
    def time(self) -> int:
        """The time of the first sample."""
        return self.digest.record_times_s[0]


class HeadCentres(NamedTuple):
    """A head's centres of one window, and the number of samples that they represent."""

    scheme: Scheme
    sample_count: int
    centres: list[tuple[int, ...]]


class TimedClassCounts(NamedTuple):
    """The classes that a device assigned to consecutive samples, the first of them at `time`."""

    device_id: int
    time: int
    class_counts: ClassCounts


class History:
    """A reader of the records of `site` in `store`. A range from `start` to `end` excludes `end`."""

    def __init__(self, site: Site, store: Store) -> None:
        self.site = site
        self.store = store
        self.scheme = build_scheme(site)
        self._schemes = store.get_schemes()
        self._conversions: dict[int, list[ChannelConversion | None]] = {}
        # After the hop has been edited, a digest can start before a range whose records it covers.
        other_hops_s = {scheme.hop for scheme in self._schemes.values()} - {site.hop_s}
        self._lookback_s = max(other_hops_s, default=0)

    def iter_records(
        self, kinds: Sequence[int], start: int = 0, end: int = END_OF_TIME, device_id: int = 0
    ) -> Iterator[AssembledRecord]:
        """Yield the records of `kinds` from `start` to `end` in time order; only `device_id`'s unless 0.

        A record is skipped if it lacks a part or has an unknown scheme.
        """
        for record in self.store.iter_record_parts(kinds, start, end, device_id):
            if decoded := self._join_parts(record.parts):
                yield AssembledRecord(record.device_id, record.kind, record.time, record.sender_id, *decoded)

    def read_segments(
        self, start: int = 0, end: int = END_OF_TIME, device_id: int = 0
    ) -> list[SampleSegment]:
        """Return the segments that begin from `start` to `end`; only `device_id`'s unless 0.

        They are ordered by device and time, and no sample is in two of them.
        """
        sample_records = self.iter_records(records.SAMPLE_KINDS, start - self._lookback_s, end, device_id)
        covered_keys: set[tuple[int, int]] = set()
        segments = []
        for record in sorted(sample_records, key=lambda record: _KIND_RANKS[record.kind]):
            if (key := (record.device_id, record.time)) in covered_keys:
                # A digest covers one record. A second one with that time comes from a replacement board.
                if record.kind == records.READINGS:
                    covered_keys.remove(key)
                continue
            with suppress(ValueError):
                segment = _decode_segment(record)
                if record.kind in records.DIGEST_KINDS:
                    covered_keys.update((record.device_id, time) for time in segment.digest.record_times_s)
                if record.time >= start:
                    segments.append(segment)
        return sorted(segments, key=lambda segment: (segment.device_id, segment.time))

    def iter_class_counts(self, start: int, end: int) -> Iterator[TimedClassCounts]:
        """Yield the classes from `start` to `end`, of nodes' samples and then of heads' joint inputs."""
        for segment in self.read_segments(start, end):
            yield TimedClassCounts(segment.device_id, segment.time, segment.digest.class_counts)
        yield from self.iter_joint_class_counts(start, end)

    def iter_joint_class_counts(self, start: int, end: int) -> Iterator[TimedClassCounts]:
        """Yield the classes that heads assigned to joint inputs from `start` to `end`."""
        for record in self.iter_records((records.CLASSES,), start, end):
            _, model_id, samples = decode_readings(record.time, record.body)
            digest = Digest(0)
            digest.add_samples(model_id, samples)
            yield TimedClassCounts(record.device_id, record.time, digest.class_counts)

    def read_head_centres(self, head_id: int, end: int) -> HeadCentres | None:
        """Return the centres of `head_id` for the window that ends at `end`, or None if they are unusable.

        If the head reported them unchanged, the earlier centres are scaled to this window's sample count.
        """
        with suppress(ValueError):
            scheme, body = self._read_centres_record(head_id, end)
            source = current = decode_window_centres(body)
            if current.age_hops:
                source_scheme, body = self._read_centres_record(head_id, end - current.age_hops * scheme.hop)
                source = decode_window_centres(body)
                if source_scheme.id != scheme.id or source.age_hops:
                    return None
            centres = [
                (max(1, round(weight * current.sample_count / source.sample_count)), *spread_and_coordinates)
                for weight, *spread_and_coordinates in decode_centres(source.values, len(scheme.clustered))
            ]
            return HeadCentres(scheme, current.sample_count, centres)
        return None

    def get_conversions(self, scheme: Scheme) -> list[ChannelConversion | None]:
        """Return the conversion from `scheme` for each of the site's channels; None if `scheme` lacks it."""
        if scheme.id not in self._conversions:
            self._conversions[scheme.id] = build_conversions(self.site, scheme)
        return self._conversions[scheme.id]

    def get_extent(self) -> tuple[int, int] | None:
        """Return the start of the first hop that has a sample and the end of the last, or None."""
        if not (time_range := self.store.get_sample_time_range()):
            return None
        first_time, last_time = time_range
        return self.site.get_hop_start(first_time), self.site.get_hop_start(last_time) + self.site.hop_s

    def _join_parts(self, parts: list[bytes]) -> tuple[Scheme, bytes] | None:
        """Return a record's scheme and body, or None if the scheme is unknown or a part is missing."""
        first_part = parts[0]
        is_single_part = records.get_part_count(first_part) == 1
        body = records.get_body(first_part) if is_single_part else records.join_parts(parts)
        scheme = self._schemes.get(records.get_scheme_id(first_part))
        return (scheme, body) if body and scheme else None

    def _read_centres_record(self, head_id: int, end: int) -> tuple[Scheme, bytes]:
        parts = self.store.get_record_parts(head_id, records.CENTRES, end)
        if not parts or not (decoded := self._join_parts(parts)):
            raise ValueError(f"head {head_id} has no complete CENTRES record with time {end}")
        return decoded


def _decode_segment(record: AssembledRecord) -> SampleSegment:
    """Decode a record of one of the SAMPLE_KINDS. Raise ValueError if it does not fit its scheme."""
    scheme = record.scheme
    if record.kind == records.READINGS:
        channel_count, model_id, samples = decode_readings(record.time, record.body)
        digest = Digest(channel_count)
        digest.add_samples(model_id, samples)
        segment = SampleSegment(record.device_id, scheme, digest, samples=samples)
    else:
        digest, centre_values = decode_digest(record.time, decode_varints(record.body))
        head_id = record.sender_id if record.kind == records.DIGEST else 0
        centres = decode_centres(centre_values, len(scheme.clustered))
        segment = SampleSegment(record.device_id, scheme, digest, head_id, centres)
        if (weight := sum(centre[CENTRE_WEIGHT] for centre in centres)) > digest.sample_count:
            raise ValueError(f"centre weight {weight} exceeds sample_count={digest.sample_count}")
    if len(digest.channel_stats) != len(scheme.channels):
        raise ValueError(f"{len(digest.channel_stats)} channels; the scheme has {len(scheme.channels)}")
    if segment.samples:
        digest.clipped_count += _count_clipped_samples(segment)
    return segment


def _count_clipped_samples(segment: SampleSegment) -> int:
    """Count the samples that have a reading outside the range of a clustered channel."""
    scheme, channel_stats = segment.scheme, segment.digest.channel_stats
    exceeded_ranges = [
        (SAMPLE_FIRST_COUNT + channel_index, low, high)
        for channel_index, low, high in zip(scheme.clustered, scheme.lows, scheme.highs, strict=True)
        if channel_stats[channel_index][STAT_MIN] < low or channel_stats[channel_index][STAT_MAX] > high
    ]
    if not exceeded_ranges:
        return 0
    return sum(
        any(
            sample[column] != MISSING and not low <= sample[column] <= high
            for column, low, high in exceeded_ranges
        )
        for sample in segment.samples
    )
