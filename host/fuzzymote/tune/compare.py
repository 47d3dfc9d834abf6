"""The paper's Table 1 on any data: six preprocessing methods, each with two classifiers."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn import metrics
lazy from river.tree import HoeffdingTreeClassifier

from fuzzymote.errors import FuzzymoteError
from fuzzymote.features.plan import Plan
from fuzzymote.learn.dataset import Dataset
from fuzzymote.learn.labelled_rows import LabelledRows
from fuzzymote.learn.training import compute_rule_inputs
from fuzzymote.tune.pool import Layout
from fuzzymote.tune.problem import OrderedSamples
from fuzzymote.tune.ranking import (
    Candidate,
    CorrectMask,
    Learner,
    run_panfis,
    run_quick_panfis,
    select_smallest_best,
)
from fuzzymote.tune.search import MAX_SUB_WINDOW_COUNT, make_equal_layout, select_fittest_layouts
from fuzzymote.tune.settings import TuneSettings
from fuzzymote.tune.tuning import FINALIST_LAYOUT_COUNT, PlanSearch, ProgressCallback, Tuned, open_thread_pool

METHODS = ("original", "sliding window", "mnl-subw-eql", "pso-subw-eql", "pso-subw-var", "cpso-subw-var")
MEASURES = ("accuracy", "kappa", "tpr", "fpr", "precision", "recall", "f1", "mcc", "roc_area")
# The window of the two methods that do not search for one.
_MANUAL_WINDOW = 64


@dataclass(frozen=True)
class MethodResult:
    """The scores of one method with one classifier. Field names are keys of `tune --json`."""

    classifier: str
    method: str
    sub_windows: tuple[int, ...]
    features: int
    measures: dict[str, float]
    seconds: float  # CPU time of search, ranking and training


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`. Field names are keys of `tune --json`."""

    split: str  # describes the test rows
    test_rows: int
    results: list[MethodResult]


class _LearnerPair(NamedTuple):
    quick: Learner  # ranks the finalists
    full: Learner  # confirms the best, and is scored on the test rows


def run_hoeffding_tree(
    rows: LabelledRows, class_count: int, values: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Train River's default tree in one pass over `rows`; return `class_count` probabilities for `values`."""
    tree = HoeffdingTreeClassifier()
    for row, label in zip(_iter_row_dicts(rows.values), rows.labels.tolist(), strict=True):
        tree.learn_one(row, label)
    predictions = map(tree.predict_proba_one, _iter_row_dicts(values))
    return np.array(
        [[prediction.get(label, 0.0) for label in range(class_count)] for prediction in predictions]
    )


def _iter_row_dicts(table: NDArray[np.float64]) -> Iterator[dict[int, float]]:
    """Yield each row of `table` as a dict by column index, without its NaNs."""
    if not np.isnan(table).any():
        return (dict(enumerate(row)) for row in table.tolist())
    return ({index: value for index, value in enumerate(row) if value == value} for row in table.tolist())


_CLASSIFIERS = {
    "Hoeffding tree": _LearnerPair(run_hoeffding_tree, run_hoeffding_tree),
    "PANFIS": _LearnerPair(run_quick_panfis, run_panfis),
}


def compare(
    dataset: Dataset, settings: TuneSettings | None = None, progress: ProgressCallback | None = None
) -> Comparison:
    """Score every method on held-out rows of `dataset`, which no search, ranking or training uses.

    `settings` and `progress` are as for `tune`.
    """
    if find_spec("river") is None:
        raise FuzzymoteError("the comparison needs River's Hoeffding tree; pip install 'fuzzymote[river]'")
    samples = OrderedSamples(dataset)
    test_mask, split = samples.select_held_out()
    training_samples = OrderedSamples(samples.dataset[~test_mask])
    results = []
    with open_thread_pool() as executor:
        for method_index, method in enumerate(METHODS):
            if progress:
                progress("Comparing", method_index, len(METHODS))
            start_s = time.process_time()
            search = PlanSearch(training_samples, settings or TuneSettings(), executor)
            search_result = _search_layouts(search, method)
            search_s = time.process_time() - start_s
            for classifier, learners in _CLASSIFIERS.items():
                start_s = time.process_time()
                best = _select_candidate(search, method, search_result, learners)
                probabilities = _predict_test_rows(samples, test_mask, best.plan, learners.full)
                total_s = search_s + time.process_time() - start_s
                measures = compute_measures(samples.classes[test_mask], probabilities)
                results.append(
                    MethodResult(classifier, method, best.layout, len(best.plan.features), measures, total_s)
                )
    return Comparison(split, int(test_mask.sum()), sorted(results, key=lambda result: result.classifier))


def _search_layouts(search: PlanSearch, method: str) -> Tuned:
    if method == "cpso-subw-var":
        return _require_complete(search.search_layouts(search.space, search.compute_fitness))
    if method.startswith("pso"):
        # As in the paper, these train a Hoeffding tree for every particle.
        def compute_accuracy(layout: Layout) -> float:
            features = search.select_candidate(layout).features
            return float(search.validator.score_features(features, run_hoeffding_tree).mean())

        space = replace(search.space, has_equal_widths=method == "pso-subw-eql")
        return _require_complete(search.search_layouts(space, compute_accuracy))
    window = min(search.settings.window or _MANUAL_WINDOW, search.space.max_window)
    sub_window_counts = range(2, MAX_SUB_WINDOW_COUNT + 1) if method == "mnl-subw-eql" else [1]
    layouts = (make_equal_layout(window, sub_window_count) for sub_window_count in sub_window_counts)
    return Tuned(search.plain_candidate, "", fitness_by_layout=dict.fromkeys(layouts, 0))


def _select_candidate(
    search: PlanSearch, method: str, search_result: Tuned, learners: _LearnerPair
) -> Candidate:
    if method == "original":
        return search.build_identity_candidate()
    if method == "cpso-subw-var":
        return _require_complete(search.select_plan(search_result, learners.quick, learners.full)).best
    layout_count = FINALIST_LAYOUT_COUNT if search_result.convergence else MAX_SUB_WINDOW_COUNT
    layouts = select_fittest_layouts(search_result.fitness_by_layout, layout_count)
    correct_masks: dict[Candidate, CorrectMask] = {}
    search.score_candidates("Ranking", search.build_finalists(layouts), learners.quick, correct_masks)
    return select_smallest_best(correct_masks)


def _require_complete(tuned: Tuned) -> Tuned:
    """Re-raise a Ctrl-C that `tuned` caught: a comparison with one incomplete method would mislead."""
    if tuned.is_interrupted:
        raise KeyboardInterrupt
    return tuned


def _predict_test_rows(
    samples: OrderedSamples, test_mask: NDArray[np.bool_], plan: Plan, learner: Learner
) -> NDArray[np.float64]:
    values = compute_rule_inputs(samples.dataset, plan)
    training_rows = samples.select_rows(values, samples.labelled_mask & ~test_mask)
    return learner(training_rows, samples.class_count, values[test_mask])


def compute_measures(true_classes: NDArray[np.intp], probabilities: NDArray[np.float64]) -> dict[str, float]:
    """Return the MEASURES of `probabilities` against `true_classes`.

    As in Weka, which the paper used, per-class measures are averaged by class size.
    """
    predicted_classes = probabilities.argmax(axis=1)
    labels, class_sizes = np.unique(true_classes, return_counts=True)
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        true_classes, predicted_classes, average="weighted", zero_division=0
    )
    kappa = fpr = mcc = roc_area = np.nan
    if len(labels) > 1:
        kappa = metrics.cohen_kappa_score(true_classes, predicted_classes)
        class_measures = []
        for label in labels:
            is_actual, is_predicted = true_classes == label, predicted_classes == label
            class_fpr = is_predicted[~is_actual].mean()
            class_mcc = metrics.matthews_corrcoef(is_actual, is_predicted)
            class_roc_area = metrics.roc_auc_score(is_actual, probabilities[:, label])
            class_measures.append((class_fpr, class_mcc, class_roc_area))
        fpr, mcc, roc_area = np.average(class_measures, axis=0, weights=class_sizes)
    accuracy = (predicted_classes == true_classes).mean()
    values = accuracy, kappa, recall, fpr, precision, recall, f1, mcc, roc_area
    return dict(zip(MEASURES, map(float, values), strict=True))
