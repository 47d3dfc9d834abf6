"""A trained rule base in physical units, with its input selection and scaling."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fuzzymote.learn.options import Regularisation
from fuzzymote.learn.rulebase import Floats, Integers, RuleBase
from fuzzymote.learn.scaling import Scaling

# The minimum width of a rule, as a fraction of the input ranges. It keeps fixed-point weights within 16 bits.
_MIN_RELATIVE_WIDTH = 1 / 200


@dataclass(frozen=True)
class RuleSystem:
    """Rules in physical units, and everything needed to apply them to unscaled rows."""

    columns: Integers  # the indices of the columns that the rules use
    scaling: Scaling  # of those columns
    rules: RuleBase
    novelty_limit: float  # the squared distance from the winning rule beyond which a row is novel
    # The finer rules of the single pass. They describe the training rows, so merging needs no data.
    summary: RuleBase
    setting: Regularisation | None  # None if the rules were not refined
    rules_before_merge: int

    def predict_probabilities(self, values: Floats) -> Floats:
        """Return floating-point class probabilities for `values`, which has all columns. NaN is missing."""
        points = self.scaling.transform(values[:, self.columns])
        return self.scaling.to_scaled(self.rules).predict_probabilities(points)

    def replace_bounds(self, lows: Floats, highs: Floats) -> Self:
        """Return a copy with the input bounds `lows` and `highs`, widening any rule too narrow for them."""
        spans = np.outer(highs - lows, highs - lows)
        variances, axes = np.linalg.eigh(self.rules.covariances / spans)
        variances = np.maximum(variances, _MIN_RELATIVE_WIDTH**2)
        covariances = axes * variances[:, None] @ axes.transpose(0, 2, 1) * spans
        fill_values = np.clip(self.scaling.fill_values, lows, highs)
        scaling = replace(self.scaling, lows=lows, highs=highs, fill_values=fill_values)
        return replace(self, scaling=scaling, rules=replace(self.rules, covariances=covariances))
