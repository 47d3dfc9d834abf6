"""SUBFCM over columns of physical values: their ranges, and the clusters in their own units."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fuzzymote import quantities
from fuzzymote.clustering.weighted import cluster_points, compute_memberships, find_nearest_centres
from fuzzymote.errors import FuzzymoteError
from fuzzymote_math.protocol.readings import MAX_CHANNELS
from fuzzymote_math.subfcm import (
    ABSENT,
    CENTRE_COORDINATES,
    CENTRE_SPREAD,
    CENTRE_WEIGHT,
    ONE,
    ParameterError,
    SubfcmParameters,
)

type Range = tuple[float, float]
type _Floats = NDArray[np.float64]
_SAMPLE_ROWS = 4096
# The factor from a parameter's value to its integer in SubfcmParameters, where that is not 1000.
_PARAMETER_SCALES = {"tolerance": 1_000_000, "max_sweeps": 1}


def build_parameters(**values_by_name: float) -> SubfcmParameters:
    """Convert unscaled `values_by_name`, such as `radius=0.15`, to the kernels' integer parameters.

    Raise FuzzymoteError if a value is out of range.
    """
    scaled_values = {
        name: round(value * _PARAMETER_SCALES.get(name, 1000)) if math.isfinite(value) else -1
        for name, value in values_by_name.items()
    }
    try:
        return SubfcmParameters(**scaled_values)
    except ParameterError as error:
        name, low, high = error.limits
        scale = _PARAMETER_SCALES.get(name, 1000)
        value = f"{values_by_name[name]:g}" if name in values_by_name else "its default"
        raise FuzzymoteError(
            f"{name} must be from {low / scale:g} to {high / scale:g}, not {value}"
        ) from None


def choose_ranges(
    values: _Floats, names: Sequence[str], explicit_ranges: Mapping[str, Range], units: Mapping[str, str]
) -> list[Range]:
    """Return a range for each column of `values`, whose names are `names`.

    It is the column's entry in `explicit_ranges`, or else the range of its values, widened to that of the
    quantity that its name and `units` imply.
    """
    return [
        explicit_ranges.get(name) or _infer_range(name, units.get(name), column)
        for name, column in zip(names, values.T, strict=True)
    ]


def sample_finite_values(column: _Floats) -> _Floats:
    """Return evenly spaced finite values of `column`, from which its range and unit are inferred."""
    finite = column[np.isfinite(column)]
    # The stride is odd, because tables often cycle through an even number of stations.
    return finite[:: len(finite) // _SAMPLE_ROWS | 1]


def _infer_range(name: str, unit: str | None, column: _Floats) -> Range:
    finite = column[np.isfinite(column)]
    if not len(finite):
        return 0.0, 1.0
    sample = sample_finite_values(finite)
    low, high = float(finite.min()), float(finite.max())
    # A few extreme outliers must not compress all other values into one cluster.
    low_quantile, high_quantile = np.quantile(sample, [0.01, 0.99], method="nearest").tolist()
    if span := high_quantile - low_quantile:
        low, high = max(low, low_quantile - span), min(high, high_quantile + span)
    if inferred := quantities.infer_quantity(name, unit, sample):
        default_low, default_high = quantities.get_clustering_range(*inferred)
        low, high = min(low, default_low), max(high, default_high)
    return (low, high) if low < high else (low, low + max(1.0, abs(low)))


@dataclass(frozen=True)
class Clusters:
    """The clusters of a set of rows, by descending weight."""

    ranges: _Floats  # low and high, by column
    parameters: SubfcmParameters
    kernel_centres: NDArray[np.int64]  # the result of `cluster_points`
    clipped_counts: NDArray[np.int64]  # the number of values outside each column's range

    @property
    def centres(self) -> _Floats:
        """The centres in physical units; NaN where none of a cluster's rows has the column."""
        low, high = self.ranges.T
        coordinates = self.kernel_centres[:, CENTRE_COORDINATES:]
        return np.where(coordinates == ABSENT, np.nan, low + coordinates / ONE * (high - low))

    @property
    def weights(self) -> NDArray[np.int64]:
        """The total weight of the rows that are nearest to each centre."""
        return self.kernel_centres[:, CENTRE_WEIGHT]

    @property
    def shares(self) -> _Floats:
        """The share of the weight that is nearest to each centre."""
        return np.asarray(self.weights / self.weights.sum())

    @property
    def spreads(self) -> _Floats:
        """The root mean square distance of that weight from the centre, as a share of the ranges."""
        return self.kernel_centres[:, CENTRE_SPREAD] / ONE

    def compute_memberships(self, values: _Floats) -> _Floats:
        """Return the membership of each row of `values` in each cluster."""
        points, _ = _scale_to_points(values, self.ranges)
        return compute_memberships(points, self.kernel_centres, self.parameters)

    def assign_labels(self, values: _Floats) -> NDArray[np.int64]:
        """Return the nearest cluster of each row of `values`, or -1 for a row without values."""
        points, _ = _scale_to_points(values, self.ranges)
        return find_nearest_centres(points, self.kernel_centres)


def find_clusters(
    values: _Floats, ranges: Sequence[Range], parameters: SubfcmParameters, weights: _Floats | None = None
) -> Clusters:
    """Cluster the rows of `values`, scaled by `ranges` and weighted by `weights`, with `parameters`.

    NaN and infinities are missing values. Raise FuzzymoteError if the input cannot be clustered.
    """
    if values.shape[1] > MAX_CHANNELS:
        raise FuzzymoteError(
            f"SUBFCM takes at most {MAX_CHANNELS} columns, not {values.shape[1]}; choose the ones that matter"
        )
    bounds = np.array(ranges, np.float64)
    with np.errstate(all="ignore"):
        for low, high in bounds:
            span = high - low
            if not (np.isfinite(span) and np.isfinite(ONE / span) and span > 0):
                raise FuzzymoteError(
                    f"the range {low:g} to {high:g} must run from a low to a higher value, "
                    "with a span that neither overflows nor underflows"
                )
    points, clipped_counts = _scale_to_points(values, bounds)
    kernel_centres = cluster_points(
        points, None if weights is None else _round_weights(weights), None, parameters
    )
    if not len(kernel_centres):
        raise FuzzymoteError(f"no row has a value to cluster, of {len(values):,} rows; check the columns")
    return Clusters(bounds, parameters, kernel_centres, clipped_counts)


def _round_weights(weights: _Floats) -> NDArray[np.int64]:
    if not np.isfinite(weights).all() or weights.min() < 0 or not weights.any():
        raise FuzzymoteError(
            "weights must be finite, non-negative and not all zero, "
            f"but range from {weights.min():g} to {weights.max():g}"
        )
    if weights.max() >= 1 << 24 or (weights % 1).any():
        weights = weights / weights.max() * (1 << 24)
    return np.rint(weights).astype(np.int64)


def _scale_to_points(values: _Floats, ranges: _Floats) -> tuple[NDArray[np.uint16], NDArray[np.int64]]:
    points = np.empty(values.shape, np.uint16)
    clipped_counts = np.zeros(len(ranges), np.int64)
    for axis, (low, high) in enumerate(ranges):
        column = np.ascontiguousarray(values[:, axis])
        scaled = column.clip(low, high)
        is_measured = np.isfinite(column)
        clipped_counts[axis] = np.count_nonzero((scaled != column) & is_measured)
        scaled -= low
        scaled *= ONE / (high - low)
        scaled += 0.5
        points[:, axis] = scaled if is_measured.all() else np.where(is_measured, scaled, ABSENT)
    return points, clipped_counts
