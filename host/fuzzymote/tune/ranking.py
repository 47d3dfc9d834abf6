"""Scoring of finalists with the real classifier, on rows that the search did not use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fuzzymote.features.kernel_rows import RESTART_COLUMN
from fuzzymote.features.plan import Feature, Plan
from fuzzymote.learn.fitting import fit_rows
from fuzzymote.learn.labelled_rows import LabelledRows
from fuzzymote.learn.options import DEFAULT_REGULARISATION, TrainingOptions
from fuzzymote.tune.pool import FeaturePool, Layout
from fuzzymote.tune.problem import Problem

# Takes training rows, the class count and test values. Returns each test row's class probabilities.
type Learner = Callable[[LabelledRows, int, NDArray[np.float64]], NDArray[np.float64]]
# True for each validation row that is classified correctly.
type CorrectMask = NDArray[np.bool_]

# A smaller gain in accuracy does not justify a larger plan.
MIN_ACCURACY_GAIN = 0.0025
# A larger gain always does, whatever its standard error.
_MAX_TIE_MARGIN = 0.005
_MAX_TRAINING_ROW_COUNT = 6000
_MAX_VALIDATION_ROW_COUNT = 20_000
_MAX_COMPUTED_ROW_COUNT = 200_000
# Errors of neighbouring rows are correlated, so the standard error is taken over this many segments.
_SEGMENT_COUNT = 20


def run_panfis(rows: LabelledRows, class_count: int, values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Train PANFIS on `rows`, and return the probabilities of `class_count` classes for `values`."""
    return fit_rows(rows, class_count, TrainingOptions()).predict_probabilities(values)


def run_quick_panfis(
    rows: LabelledRows, class_count: int, values: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Call PANFIS as `run_panfis` does, but skip its search for a regularisation, which is the slow part."""
    options = TrainingOptions(setting=DEFAULT_REGULARISATION)
    return fit_rows(rows, class_count, options).predict_probabilities(values)


@dataclass(frozen=True)
class Candidate:
    """A plan, with the layout and the selection method that produced it."""

    layout: Layout  # empty for plain readings
    selection: str
    features: tuple[Feature, ...]  # their input indices refer to the problem's inputs, not the plan's
    plan: Plan

    @property
    def layout_text(self) -> str:
        """The widths of the sub-windows, such as "4 + 12"."""
        return " + ".join(map(str, self.layout))

    @property
    def description(self) -> str:
        """The layout as a sentence."""
        if len(self.layout) == 1:
            return f"A window of {self.layout_text} sample{'s' * (self.layout != (1,))}"
        return f"Sub-windows of {self.layout_text} samples, newest first"


class Validator:
    """A scorer of features from `pool`: trains on the search rows of `problem`, tests on the others."""

    def __init__(self, problem: Problem, pool: FeaturePool) -> None:
        stream = problem.stream
        self._pool = pool
        self._class_count = int(stream.classes.max()) + 1
        self._training_excerpt = stream.extract_excerpt(
            problem.search_mask, _MAX_TRAINING_ROW_COUNT, _MAX_COMPUTED_ROW_COUNT
        )
        self._validation_excerpt = stream.extract_excerpt(
            problem.validation_mask, _MAX_VALIDATION_ROW_COUNT, _MAX_COMPUTED_ROW_COUNT
        )

    def score_features(self, features: Sequence[Feature], learner: Learner) -> CorrectMask:
        """Train `learner` on `features`, and return which validation rows it classifies correctly."""
        training, validation = self._training_excerpt, self._validation_excerpt
        groups = np.cumsum(training.rows[:, RESTART_COLUMN])[training.scored_indices]
        training_values = self._pool.compute_columns(features, training).T
        rows = LabelledRows.from_arrays(training_values, training.classes, groups)
        probabilities = learner(rows, self._class_count, self._pool.compute_columns(features, validation).T)
        return np.asarray(probabilities.argmax(axis=1) == validation.classes)


class AccuracyGain(NamedTuple):
    """The difference between two accuracies on the same rows."""

    mean: float
    standard_error: float


def compute_accuracy_gain(correct_mask: CorrectMask, baseline_mask: CorrectMask) -> AccuracyGain:
    """Return the accuracy of `correct_mask` minus that of `baseline_mask`."""
    differences = correct_mask.astype(int) - baseline_mask
    gains = [segment.mean() for segment in np.array_split(differences, min(_SEGMENT_COUNT, len(differences)))]
    standard_error = np.std(gains) / np.sqrt(max(1, len(gains) - 1))
    return AccuracyGain(float(correct_mask.mean() - baseline_mask.mean()), float(standard_error))


def select_smallest_best(correct_masks: dict[Candidate, CorrectMask]) -> Candidate:
    """Return the candidate in `correct_masks` with the least state, of those tied with the most accurate.

    A tie is a difference within its standard error, clipped to between 0.25 and 0.5 points.
    """
    best_mask = max(correct_masks.values(), key=np.mean)
    gains = {candidate: compute_accuracy_gain(best_mask, mask) for candidate, mask in correct_masks.items()}
    tied = [
        candidate
        for candidate, gain in gains.items()
        if gain.mean <= np.clip(gain.standard_error, MIN_ACCURACY_GAIN, _MAX_TIE_MARGIN)
    ]
    return min(tied, key=lambda candidate: (candidate.plan.state_bytes, len(candidate.features)))
