"""The boards' SUBFCM over numpy arrays of any length, in kernel units."""

from collections import deque

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fuzzymote_math import subfcm_kernels as kernels
from fuzzymote_math.counts import MISSING
from fuzzymote_math.subfcm import (
    ABSENT,
    CENTRE_COORDINATES,
    CENTRE_WEIGHT,
    ONE,
    ChannelScaler,
    Clusterer,
    SubfcmParameters,
)
lazy from fuzzymote.clustering.condense import condense_points

# The cost of the potentials is quadratic in the number of points, so larger inputs are condensed first.
MAX_EXACT_POINTS = 2048
_BLOCK_ROWS = 4096


class _ArrayClusterer(Clusterer):
    def load_points(
        self, points: NDArray[np.uint16], weights: NDArray[np.int64], spreads: NDArray[np.int64]
    ) -> None:
        """Load `points`, `weights` and `spreads` into the empty workspace: a vectorised `add_point`."""
        is_measured = points != ABSENT
        masks = np.packbits(is_measured, axis=1, bitorder="little").ravel()
        is_counted = (masks > 0) & (weights > 0)
        stride = self._job[kernels._STRIDE]
        records = np.zeros((len(points), stride // 2), np.uint16)
        records[:, kernels._X : kernels._X + self.channel_count] = np.minimum(points, ONE) * is_measured
        records[:, kernels._SPREAD] = np.minimum(spreads, ONE)
        records[:, kernels._MEASURED] = masks
        records.view(np.int32)[:, kernels._WEIGHT] = weights
        half_words = records[is_counted].ravel()
        np.frombuffer(self._points, np.uint16)[: len(half_words)] = half_words
        self._job[kernels._POINTS_END] = half_words.nbytes
        self._job[kernels._ANY_MEASURED] = int(np.bitwise_or.reduce(masks[is_counted]))
        self.total_weight = int(weights[is_counted].sum())


def scale_counts(counts: ArrayLike, lows: ArrayLike, highs: ArrayLike) -> tuple[NDArray[np.uint16], int]:
    """Apply `ChannelScaler(lows, highs)` to each row of `counts`.

    Return the points, and the total number of clipped counts.
    """
    ranges = ChannelScaler(np.asarray(lows).tolist(), np.asarray(highs).tolist()).ranges
    low, high, shift, span = np.array(ranges, np.int64).T
    raw_counts = np.asarray(counts, np.int64).reshape(-1, len(ranges))
    bounded_counts = raw_counts.clip(low, high)
    points = ((((bounded_counts - low) >> shift) * ONE + span // 2) // span).astype(np.uint16)
    is_missing = raw_counts == MISSING
    points[is_missing] = ABSENT
    return points, int(np.count_nonzero((bounded_counts != raw_counts) & ~is_missing))


def cluster_points(
    points: ArrayLike, weights: ArrayLike | None, spreads: ArrayLike | None, parameters: SubfcmParameters
) -> NDArray[np.int64]:
    """Cluster `points` with `parameters`. `weights` default to 1, and `spreads` to 0.

    Return a row of (weight, spread, *coordinates) for each centre, by descending weight.
    """
    coordinates = np.asarray(points, np.uint16)
    point_count, channel_count = coordinates.shape
    point_weights = np.ones(point_count, np.int64) if weights is None else np.asarray(weights, np.int64)
    point_spreads = np.zeros(point_count, np.int64) if spreads is None else np.asarray(spreads, np.int64)
    if point_count and (minimum := min(point_weights.min(), point_spreads.min())) < 0:
        raise ValueError(f"weights and spreads must be non-negative, but one is {minimum}")
    if point_count > MAX_EXACT_POINTS:
        if not point_weights.all():
            has_weight = point_weights > 0
            return cluster_points(
                coordinates[has_weight], point_weights[has_weight], point_spreads[has_weight], parameters
            )
        coordinates, point_weights, point_spreads = condense_points(
            coordinates, point_weights, point_spreads, MAX_EXACT_POINTS
        )
    # If the total exceeds MAX_WEIGHT, weights are counted in larger units, rounding up.
    total_weight = int(point_weights.sum())
    weight_unit = (
        1
        if total_weight <= kernels.MAX_WEIGHT
        else total_weight // (kernels.MAX_WEIGHT - MAX_EXACT_POINTS) + 1
    )
    clusterer = _ArrayClusterer(channel_count, max(2, len(coordinates)))
    clusterer.start_job(parameters)
    clusterer.load_points(coordinates, -(-point_weights // weight_unit), point_spreads)
    deque(clusterer.find_clusters(), 0)
    centres = np.array(clusterer.get_centres(), np.int64).reshape(-1, CENTRE_COORDINATES + channel_count)
    centres[:, CENTRE_WEIGHT] *= weight_unit
    return centres


def compute_memberships(
    points: ArrayLike, centres: ArrayLike, parameters: SubfcmParameters
) -> NDArray[np.float64]:
    """Return the membership of each of `points` in each of `centres`, a result of `cluster_points`.

    Rows sum to 1, and follow `parameters.exponent`. Distances are averaged over the channels that the point
    and the centre both have. A point that shares no channel with any centre gets NaN.
    """
    values, rows = np.asarray(points), np.asarray(centres, np.float64)
    memberships = np.empty((len(rows), len(values)))
    for start in range(0, len(values) if len(rows) else 0, _BLOCK_ROWS):
        block = memberships[:, start : start + _BLOCK_ROWS]
        with np.errstate(invalid="ignore"):
            squared_distances = _compute_squared_distances(
                values[start : start + _BLOCK_ROWS], rows[:, CENTRE_COORDINATES:]
            )
            np.divide(squared_distances.min(axis=0), squared_distances, out=block)
            if parameters.exponent != 2000:
                block **= 1000 / (parameters.exponent - 1000)
            block /= block.sum(axis=0)
    return memberships.T


def find_nearest_centres(points: ArrayLike, centres: ArrayLike) -> NDArray[np.int64]:
    """Return the index in `centres` that is nearest to each of `points`, or -1 if its memberships are NaN."""
    values, rows = np.asarray(points), np.asarray(centres, np.float64)
    nearest = np.full(len(values), -1)
    for start in range(0, len(values), _BLOCK_ROWS):
        squared_distances = _compute_squared_distances(
            values[start : start + _BLOCK_ROWS], rows[:, CENTRE_COORDINATES:]
        )
        min_distances = squared_distances.min(axis=0, initial=np.finfo(float).max)
        for index in reversed(range(len(rows))):
            np.putmask(nearest[start : start + _BLOCK_ROWS], squared_distances[index] == min_distances, index)
    return nearest


def _compute_squared_distances(
    points: NDArray[np.number], coordinates: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return the squared distances from the centres at `coordinates` (rows) to `points` (columns).

    No distance is zero, so that a point on a centre has a defined membership.
    """
    values = np.array(points.T, np.float64, order="C")
    point_has_channel, centre_has_channel = values != ABSENT, coordinates != ABSENT
    if is_complete := point_has_channel.all() and centre_has_channel.all():
        squared_distances = np.einsum("ij,ij->j", values, values) + (coordinates**2).sum(
            axis=1, keepdims=True
        )
    else:
        values, coordinates = values * point_has_channel, coordinates * centre_has_channel
        squared_distances = centre_has_channel @ values**2 + coordinates**2 @ point_has_channel
    squared_distances -= 2 * coordinates @ values
    distances: NDArray[np.float64] = squared_distances.clip(1e-12, out=squared_distances)
    with np.errstate(divide="ignore"):
        return (
            distances
            if is_complete
            else distances / (centre_has_channel.astype(np.float64) @ point_has_channel)
        )
