"""The candidate features of a layout of sub-windows, and the selection of a plan from them."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from fuzzymote.features.kernel_rows import FIRST_COUNT_COLUMN, RESTART_COLUMN, TIME_COLUMN
from fuzzymote.features.plan import FEATURE_KINDS, NO_GAP, Feature, Plan, PlanInput
from fuzzymote.learn.selection import select_binned_features, to_bins
from fuzzymote.learn.selection_wrappers import Bins
from fuzzymote.tune.fitting import (
    fit_distances,
    fit_volatility,
    make_feature,
    make_reading_features,
    to_levels,
)
from fuzzymote.tune.plan import MAX_INSTRUCTION_COUNT, estimate_instruction_count
from fuzzymote.tune.stream import Excerpt, to_floats
from fuzzymote_math.counts import MISSING
from fuzzymote_math.features import MAX_FEATURES

# The widths of the sub-windows, newest first. Their sum is the window, W.
type Layout = tuple[int, ...]

_MAX_CENTRE_COUNT = 4
_SUB_WINDOW_CACHE_SIZE = 256
# The span of MACD's slow average. A shorter interval between readings is never a gap.
_MIN_GAP_SAMPLE_COUNT = 26


class _BinnedFeatures(NamedTuple):
    features: list[Feature]
    bins: Bins  # one row per feature


class FeaturePool:
    """The candidate features of `inputs`, computed on `excerpt` by the device's kernel, with cached bins.

    Its plans have the sample period `step_ms`, and at most `max_state_bytes` of state.
    """

    def __init__(
        self, inputs: Sequence[PlanInput], excerpt: Excerpt, step_ms: int, max_state_bytes: int
    ) -> None:
        self.inputs, self.excerpt = tuple(inputs), excerpt
        self._step_ms, self._max_state_bytes = step_ms, max_state_bytes
        self.reading_features = make_reading_features(self.inputs)
        self.unwindowed_features = self.reading_features + self._fit_features()
        self._binned_unwindowed = self._bin_features(self.unwindowed_features)
        self._get_sub_window_features = lru_cache(_SUB_WINDOW_CACHE_SIZE)(self._build_sub_window_features)

    def select_features(self, layout: Layout, method: str, max_count: int, seed: int) -> list[Feature]:
        """Select at most `max_count` features by `method`, seeded with `seed`.

        The candidates are those of each sub-window of `layout`, of the whole window, and the unwindowed
        ones. With an empty `layout` they are only the plain readings.
        """
        spans = sorted({*zip(accumulate(layout, initial=0), layout, strict=False), (0, sum(layout))})
        parts = [self._binned_unwindowed, *(self._get_sub_window_features(*span) for span in spans if layout)]
        features = [feature for part in parts for feature in part.features]
        bins = np.concatenate([part.bins for part in parts])[: None if layout else len(self.reading_features)]
        indices = select_binned_features(bins, self.excerpt.classes, method, max_count, seed)
        return self.trim_to_budget([features[index] for index in indices], max_count)

    def trim_to_budget(self, features: Sequence[Feature], max_count: int) -> list[Feature]:
        """Return, in order, up to `max_count` of `features` that fit the budget, or else one reading."""
        unique_features = list(dict.fromkeys(features))
        if self.is_within_budget(self.build_plan(unique_features[:max_count])):
            return unique_features[:max_count]
        accepted: list[Feature] = []
        for feature in unique_features:
            if len(accepted) < max_count and self.is_within_budget(self.build_plan([*accepted, feature])):
                accepted.append(feature)
        return accepted or self.reading_features[:1]

    def is_within_budget(self, plan: Plan) -> bool:
        """Return whether `plan` fits a node's limits on state and on instructions per sample."""
        return (
            plan.state_bytes <= self._max_state_bytes
            and estimate_instruction_count(plan) <= MAX_INSTRUCTION_COUNT
        )

    def build_plan(self, features: Sequence[Feature]) -> Plan:
        """Build a plan of `features`, with only the inputs that they use."""
        input_indices = self._get_input_indices(features)
        gap_sample_count = max(
            _MIN_GAP_SAMPLE_COUNT, *(feature.newest + feature.width for feature in features)
        )
        return Plan(
            inputs=tuple(self.inputs[index] for index in input_indices),
            features=tuple(
                replace(feature, input=input_indices.index(feature.input)) for feature in features
            ),
            step_ms=self._step_ms,
            gap_s=min(math.ceil(gap_sample_count * self._step_ms / 1000), NO_GAP) or NO_GAP,
        )

    def compute_columns(self, features: Sequence[Feature], excerpt: Excerpt) -> NDArray[np.float64]:
        """Return the counts of `features`, one row each, on the scored rows of `excerpt`; NaN if missing."""
        parts = []
        for start in range(0, len(features), MAX_FEATURES):
            batch = features[start : start + MAX_FEATURES]
            count_columns = (FIRST_COUNT_COLUMN + index for index in self._get_input_indices(batch))
            rows = excerpt.rows.take([RESTART_COLUMN, TIME_COLUMN, *count_columns], axis=1)
            parts.append(self.build_plan(batch).compute_features(rows).take(excerpt.scored_indices, axis=0).T)
        return to_floats(np.concatenate(parts))

    def _get_input_indices(self, features: Sequence[Feature]) -> list[int]:
        if any(feature.kind == "distance" for feature in features):
            return list(range(len(self.inputs)))
        return sorted({feature.input for feature in features})

    def _bin_features(self, features: list[Feature]) -> _BinnedFeatures:
        return _BinnedFeatures(features, to_bins(self.compute_columns(features, self.excerpt)))

    def _build_sub_window_features(self, newest: int, width: int) -> _BinnedFeatures:
        if (newest, width) == (0, 1):  # the reading itself
            return _BinnedFeatures([], np.empty((0, len(self.excerpt.scored_indices)), np.uint8))
        # Kinds that carry state from sample to sample do not read a sub-window.
        kinds = [kind.name for kind in FEATURE_KINDS if 0 < kind.min_width <= width and not kind.state_limits]
        features = [
            make_feature(kind, input_index, plan_input, newest, width)
            for input_index, plan_input in enumerate(self.inputs)
            for kind in kinds
        ]
        return self._bin_features(features)

    def _fit_features(self) -> list[Feature]:
        """Make the distance, MACD and volatility features, which no layout changes."""
        rows = self.excerpt.rows
        counts = to_floats(rows[:, FIRST_COUNT_COLUMN:] + MISSING)
        levels = np.column_stack(
            [to_levels(plan_input, column) for plan_input, column in zip(self.inputs, counts.T, strict=True)]
        )
        changes = np.diff(levels, axis=0)[rows[1:, RESTART_COLUMN] == 0]
        centre_count = int(np.clip(len(set(self.excerpt.classes)), 2, _MAX_CENTRE_COUNT))
        features = fit_distances(levels[self.excerpt.scored_indices], centre_count)
        for input_index, plan_input in enumerate(self.inputs):
            features += (
                make_feature("macd", input_index, plan_input),
                fit_volatility(input_index, plan_input, changes[:, input_index]),
            )
        return features
