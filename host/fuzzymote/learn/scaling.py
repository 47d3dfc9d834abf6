"""Robust input scaling: imputes missing values, clips outliers and scales every input to unit spread."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from fuzzymote.learn.rulebase import Floats, Integers, RuleBase

# A value is an outlier if it is more than this many interdecile ranges outside the deciles of every class.
_OUTLIER_FACTOR = 3.0
# The margin on each side of the training range, as a fraction of it. Consequents are extrapolated no further.
RANGE_MARGIN = 0.1


class _ColumnScaling(NamedTuple):
    low: float
    high: float
    fill_value: float
    spread: float


@dataclass(frozen=True)
class Scaling:
    """The clipping bounds, fill value and spread of each input."""

    lows: Floats
    highs: Floats
    fill_values: Floats  # the training medians, which replace missing values and scale to zero
    spreads: Floats

    @classmethod
    def fit(cls, values: Floats, labels: Integers) -> Self:
        """Estimate the scaling of each column of `values`, whose rows have the class indices `labels`."""
        return cls(*np.array([_fit_column(column, labels) for column in values.T]).T.copy())

    def transform(self, values: Floats) -> Floats:
        """Return `values` clipped, centred and scaled, with zero in place of NaN."""
        points = np.clip(values, self.lows, self.highs)
        points -= self.fill_values
        points /= self.spreads
        points[np.isnan(points)] = 0
        return np.ascontiguousarray(points)

    def to_physical(self, rules: RuleBase) -> RuleBase:
        """Convert `rules` from scaled inputs to physical units."""
        return rules.rescale_inputs(self.spreads, self.fill_values)

    def to_scaled(self, rules: RuleBase) -> RuleBase:
        """Convert `rules` from physical units to scaled inputs."""
        return rules.rescale_inputs(1 / self.spreads, -self.fill_values / self.spreads)


def _fit_column(column: Floats, labels: Integers) -> _ColumnScaling:
    is_finite = np.isfinite(column)
    column, labels = column[is_finite], labels[is_finite]
    if not len(column):
        return _ColumnScaling(low=-1, high=1, fill_value=0, spread=1)
    median = float(np.quantile(column, 0.5, method="nearest"))
    if column.min() == column.max():
        spread = abs(median) * RANGE_MARGIN or 1.0
        return _ColumnScaling(median - spread, median + spread, median, spread)
    # Deciles are per class, so that a rare and distant class is not mistaken for outliers.
    deciles = np.array([_compute_outer_deciles(column[labels == label]) for label in np.unique(labels)])
    # A mostly constant input, such as rain, has no interdecile range, so its other values set the scale.
    width = np.ptp(_compute_outer_deciles(column)) or np.quantile(
        np.abs(column[column != median] - median), 0.9
    )
    low = max(column.min(), deciles.min() - _OUTLIER_FACTOR * width)
    high = min(column.max(), deciles.max() + _OUTLIER_FACTOR * width)
    spread = max(float(np.clip(column, low, high).std()), (high - low) / 50)
    margin = RANGE_MARGIN * (high - low)
    return _ColumnScaling(low - margin, high + margin, median, spread)


def _compute_outer_deciles(column: Floats) -> Floats:
    return np.array([np.quantile(column, 0.1, method="higher"), np.quantile(column, 0.9, method="lower")])
