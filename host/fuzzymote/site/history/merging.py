"""The global model of one window: SUBFCM over the heads' centres and the samples that they do not cover."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fuzzymote.clustering.weighted import cluster_points, scale_counts
from fuzzymote.site.history.records import History, SampleSegment
from fuzzymote.site.scheme import Scheme
from fuzzymote_math.counts import MISSING
from fuzzymote_math.protocol.digest import STAT_COUNT, STAT_SUM, Digest
from fuzzymote_math.protocol.readings import SAMPLE_FIRST_COUNT
from fuzzymote_math.subfcm import (
    ABSENT,
    CENTRE_COORDINATES,
    CENTRE_SPREAD,
    CENTRE_WEIGHT,
    ONE,
    SubfcmParameters,
)

# A row for each centre or point, indexed by CENTRE_*. Coordinates are in the kernels' fixed-point units.
type WeightedPoints = NDArray[np.int64]


def allocate_points(point_count: int, channel_count: int) -> WeightedPoints:
    """Return `point_count` zeroed points that have `channel_count` coordinates."""
    return np.zeros((point_count, CENTRE_COORDINATES + channel_count), np.int64)


def compute_window_centres(history: History, end: int, segments: Sequence[SampleSegment]) -> WeightedPoints:
    """Cluster `segments`, the samples in `history` of the window that ends at `end`."""
    groups: dict[tuple[int, int], list[SampleSegment]] = defaultdict(list)
    for segment in segments:
        groups[segment.head_id, segment.scheme.id].append(segment)
    blocks = [allocate_points(0, len(history.scheme.clustered))]
    for _, group in sorted(groups.items()):
        blocks += _iter_group_points(history, end, group)
    points = np.concatenate(blocks)
    return cluster_points(
        points[:, CENTRE_COORDINATES:],
        points[:, CENTRE_WEIGHT],
        points[:, CENTRE_SPREAD],
        SubfcmParameters(*history.scheme.tuning),
    )


def to_physical_centres(scheme: Scheme, centres: WeightedPoints) -> NDArray[np.float64]:
    """Return the coordinates of `centres` in the units of the clustered channels of `scheme`, or NaN."""
    steps = 10.0 ** -np.array(scheme.decimals)[list(scheme.clustered)]
    values: NDArray[np.float64] = _to_counts(scheme, centres) * steps
    return values


def _iter_group_points(history: History, end: int, group: list[SampleSegment]) -> Iterator[WeightedPoints]:
    """Yield the points that represent `group`, whose segments have the same head and scheme."""
    scheme, head_id = group[0].scheme, group[0].head_id
    head_centres = history.read_head_centres(head_id, end) if head_id else None
    # Centres replace their digests only if the sample counts agree, so that a lost record skews no weight.
    if (
        head_centres
        and head_centres.scheme.id == scheme.id
        and head_centres.sample_count == sum(segment.digest.sample_count for segment in group)
    ):
        yield _rescale_centres(history, scheme, head_centres.centres)
        return
    count_columns = slice(SAMPLE_FIRST_COUNT, SAMPLE_FIRST_COUNT + len(scheme.channels))
    if counts := [sample[count_columns] for segment in group for sample in segment.samples]:
        yield _build_points(history, scheme, counts, 1)
    if centres := [centre for segment in group for centre in segment.centres]:
        yield _rescale_centres(history, scheme, centres)
    if digests := [segment.digest for segment in group if not (segment.samples or segment.centres)]:
        mean_counts = [_compute_mean_counts(digest) for digest in digests]
        yield _build_points(history, scheme, mean_counts, [digest.sample_count for digest in digests])


def _compute_mean_counts(digest: Digest) -> list[int]:
    return [
        round(stats[STAT_SUM] / stats[STAT_COUNT]) if stats[STAT_COUNT] else MISSING
        for stats in digest.channel_stats
    ]


def _to_counts(scheme: Scheme, centres: WeightedPoints) -> NDArray[np.float64]:
    lows, highs, coordinates = np.array(scheme.lows), np.array(scheme.highs), centres[:, CENTRE_COORDINATES:]
    return np.where(coordinates == ABSENT, np.nan, lows + coordinates / ONE * (highs - lows))


def _build_points(history: History, scheme: Scheme, counts: ArrayLike, weights: ArrayLike) -> WeightedPoints:
    """Convert rows of `counts` under `scheme` to points with `weights` under the current scheme."""
    current_scheme, source_counts = history.scheme, np.asarray(counts, np.float64)
    conversions = history.get_conversions(scheme)
    current_counts = np.full((len(source_counts), len(current_scheme.clustered)), MISSING, np.int64)
    for axis, channel_index in enumerate(current_scheme.clustered):
        if conversion := conversions[channel_index]:
            column = source_counts[:, conversion.channel_index]
            is_present = (column != MISSING) & ~np.isnan(column)
            values = conversion.convert_counts(column[is_present])
            current_counts[is_present, axis] = np.rint(
                values * 10.0 ** current_scheme.decimals[channel_index]
            )
    points = allocate_points(len(source_counts), len(current_scheme.clustered))
    points[:, CENTRE_WEIGHT] = weights
    points[:, CENTRE_COORDINATES:], _ = scale_counts(
        current_counts, current_scheme.lows, current_scheme.highs
    )
    return points


def _rescale_centres(history: History, scheme: Scheme, centres: Sequence[tuple[int, ...]]) -> WeightedPoints:
    """Convert `centres` under `scheme` to points under the current scheme."""
    points = np.array(centres, np.int64).reshape(-1, CENTRE_COORDINATES + len(scheme.clustered))
    if _describe_axes(scheme) == _describe_axes(history.scheme):
        return points
    counts = np.full((len(points), len(scheme.channels)), np.nan)
    counts[:, list(scheme.clustered)] = _to_counts(scheme, points)
    rescaled_points = _build_points(history, scheme, counts, points[:, CENTRE_WEIGHT])
    rescaled_points[:, CENTRE_SPREAD] = points[:, CENTRE_SPREAD]
    return rescaled_points


def _describe_axes(scheme: Scheme) -> object:
    """Return a value that is equal for two schemes if their coordinates have the same meaning."""
    channels = [
        (scheme.channels[index], scheme.decimals[index], scheme.units[index]) for index in scheme.clustered
    ]
    return channels, scheme.lows, scheme.highs
