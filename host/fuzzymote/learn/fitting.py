"""From labelled rows to a rule system: the pass over each part, merging, validation and refinement."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from joblib import cpu_count
from threadpoolctl import ThreadpoolController

from fuzzymote.learn.evolving import EvolvingRules
from fuzzymote.learn.labelled_rows import LabelledRows
from fuzzymote.learn.merging import merge_rules
from fuzzymote.learn.options import (
    DEFAULT_REGULARISATION,
    REGULARISATION_PATHS,
    Regularisation,
    TrainingOptions,
)
from fuzzymote.learn.refining import (
    QuadraticSample,
    RuleOptimiser,
    prune_rules,
    run_em_iterations,
    split_largest_rules,
)
from fuzzymote.learn.relevance import compute_relevance, select_inputs
from fuzzymote.learn.rulebase import Floats, Integers, RuleBase
from fuzzymote.learn.scaling import Scaling
from fuzzymote.learn.system import RuleSystem
from fuzzymote_math.classifier import MAX_VARIABLES

MAX_REFINEMENT_ROWS = 24_000
MAX_SUMMARY_RULES = 48
# The L2 penalty is relative to at most this many rows: more rows of a drifting stream do not justify less.
_MAX_EFFECTIVE_ROWS = 8000
_FOLD_COUNT, _BLOCK_COUNT = 4, 20
# Validation scores that differ by less than the score of this many rows are equivalent.
_SCORE_TOLERANCE = 1.5
_MIN_ROWS_TO_VALIDATE = 40


class InputSelection(NamedTuple):
    """The indices of the columns to learn from, and their scaling."""

    columns: Integers
    scaling: Scaling


def fit_rows(
    rows: LabelledRows, class_count: int, options: TrainingOptions, columns: Integers | None = None
) -> RuleSystem:
    """Learn rules for `class_count` classes from `rows` under `options`. None for `columns` selects them."""
    selection = select_and_scale_inputs(rows, columns)
    bases = learn_parts(rows, class_count, selection, options.parts)
    return merge_and_refine(bases, sum(map(len, bases)), rows, selection, options)


def select_and_scale_inputs(rows: LabelledRows, columns: Integers | None = None) -> InputSelection:
    """Fit the scaling of `columns` of `rows`. If `columns` is None, first select up to MAX_VARIABLES."""
    sample = rows.subsample_rows(MAX_REFINEMENT_ROWS)
    if columns is None:
        columns = np.arange(rows.values.shape[1])
        if len(columns) > MAX_VARIABLES:
            points = Scaling.fit(sample.values, sample.labels).transform(sample.values)
            columns = select_inputs(points, sample.labels, MAX_VARIABLES)
    return InputSelection(columns, Scaling.fit(sample.values[:, columns], sample.labels))


def learn_parts(
    rows: LabelledRows, class_count: int, selection: InputSelection, part_count: int
) -> list[RuleBase]:
    """Return a rule base over the scaled inputs of `selection` for each of `part_count` ranges of `rows`.

    If `part_count` is 1, `rows.parts` defines the parts.
    """
    if part_count == 1 and rows.parts.min() < rows.parts.max():
        parts = [np.flatnonzero(rows.parts == part) for part in np.unique(rows.parts)]
    else:
        parts = np.array_split(np.arange(len(rows)), min(part_count, len(rows)))
    points = selection.scaling.transform(rows.values[:, selection.columns])
    return _map_parallel(lambda part: _run_single_pass(points[part], rows.labels[part], class_count), parts)


def merge_and_refine(
    bases: Sequence[RuleBase],
    rules_before_merge: int,
    rows: LabelledRows,
    selection: InputSelection,
    options: TrainingOptions,
) -> RuleSystem:
    """Merge `bases`, scaled as in `selection`, and refine them on a sample of `rows` under `options`.

    `rules_before_merge` is only recorded in the result.
    """
    columns, scaling = selection
    # The matrices are small: BLAS threads would only slow them and make results depend on the machine.
    with _get_threadpool_controller().limit(limits=1):
        summary = merge_rules(bases, max(MAX_SUMMARY_RULES, options.max_rules), options.merge)
        rules = merge_rules([summary], options.max_rules, options.merge)
        sample = rows.subsample_rows(MAX_REFINEMENT_ROWS)
        sample = replace(sample, values=scaling.transform(sample.values[:, columns]))
        regularisation = None
        if options.refine:
            rules, regularisation = _refine_rules(rules, sample, options)
        system = RuleSystem(
            columns=columns,
            scaling=scaling,
            rules=scaling.to_physical(rules),
            novelty_limit=0.0,
            summary=scaling.to_physical(summary),
            setting=regularisation,
            rules_before_merge=rules_before_merge,
        ).replace_bounds(scaling.lows, scaling.highs)
        novelty_limit = _compute_novelty_limit(scaling.to_scaled(system.rules), sample.values)
        return replace(system, novelty_limit=novelty_limit)


@cache
def _get_threadpool_controller() -> Any:
    return ThreadpoolController()


def _map_parallel[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    # Numba and numpy release the GIL, so threads use every core without copying rows.
    with ThreadPoolExecutor(cpu_count()) as pool:
        return list(pool.map(function, items))


def _run_single_pass(points: Floats, labels: Integers, class_count: int) -> RuleBase:
    learner = EvolvingRules(points.shape[1], class_count)
    learner.learn_rows(points, labels)
    return learner.to_rule_base()


def _refine_rules(
    rules: RuleBase, rows: LabelledRows, options: TrainingOptions
) -> tuple[RuleBase, Regularisation]:
    factors = compute_relevance(rows.values, rows.labels)
    offsets = np.zeros_like(factors)
    rows = replace(rows, values=rows.values * factors)
    regularisation = options.setting or _select_regularisation(
        rows.subsample_rows(_MAX_EFFECTIVE_ROWS), rules.class_count, options.max_rules
    )
    # The preceding candidate of the path gives a warm start.
    predecessors = [
        candidate
        for path in REGULARISATION_PATHS
        if regularisation in path
        for candidate in path[: path.index(regularisation)]
    ]
    rules = rules.rescale_inputs(factors, offsets)
    *_, rules = _optimise_along_path(rules, rows, [*predecessors[-1:], regularisation], options.max_rules)
    if options.prune:
        rules = prune_rules(rules, rows.values, rows.labels)
    # From here on, a rule represents the rows that it wins, whatever their class.
    winners = rules.compute_firing(rows.values).argmax(axis=1)
    class_counts = np.full_like(rules.class_counts, 1e-6)
    np.add.at(class_counts, (winners, rows.labels), rows.weights)
    return replace(rules, class_counts=class_counts).rescale_inputs(1 / factors, offsets), regularisation


def _optimise_along_path(
    rules: RuleBase, rows: LabelledRows, path: Sequence[Regularisation], max_rules: int
) -> Iterator[RuleBase]:
    """Return `rules` optimised under each candidate of `path` in turn. Only the penalties may vary."""
    if path[0].split:
        rules = split_largest_rules(rules, max_rules)
    weights = rows.compute_sample_weights() * min(1, _MAX_EFFECTIVE_ROWS / len(rows))
    sample = QuadraticSample(rows.values, rows.labels, weights)
    optimiser = RuleOptimiser(
        run_em_iterations(rules, sample, path[0].width_padding), sample, path[0].label_noise
    )
    return (optimiser.optimise_rules(candidate.l2_penalty, candidate.shrinkage) for candidate in path)


def _select_regularisation(rows: LabelledRows, class_count: int, max_rules: int) -> Regularisation:
    """Return the strongest candidate within one standard error of the best, by cross-validation on `rows`.

    Folds are consecutive ranges of each class, or entire groups.
    """
    positions = rows.compute_relative_positions()
    folds = (positions * _FOLD_COUNT).astype(int)
    if len(rows) < _MIN_ROWS_TO_VALIDATE or len(np.unique(rows.labels)) == 1 or folds.max() == 0:
        return DEFAULT_REGULARISATION
    candidates = [candidate for path in REGULARISATION_PATHS for candidate in path]
    scores = np.zeros((len(candidates), len(rows)))

    def score_fold(fold: int) -> None:
        training, validation = rows[folds != fold], rows[folds == fold]
        rules = merge_rules([_run_single_pass(training.values, training.labels, class_count)], max_rules)
        optimised_bases = (
            base
            for path in REGULARISATION_PATHS
            for base in _optimise_along_path(rules, training, path, max_rules)
        )
        for index, base in enumerate(optimised_bases):
            probabilities = base.predict_probabilities(validation.values)
            scores[index, folds == fold] = _score_predictions(probabilities, validation.labels)

    _map_parallel(score_fold, np.unique(folds))
    # The errors of neighbouring rows are correlated, so the standard error is computed over blocks of rows.
    block_indicators = np.eye(_BLOCK_COUNT)[(positions * _BLOCK_COUNT).astype(int)]
    block_scores = scores * rows.compute_sample_weights() @ block_indicators
    deficits = block_scores[block_scores.sum(axis=1).argmax()] - block_scores
    tolerances = np.maximum(deficits.std(axis=1) * _BLOCK_COUNT**0.5, _SCORE_TOLERANCE)
    return candidates[int((deficits.sum(axis=1) <= tolerances).argmax())]


def _score_predictions(probabilities: Floats, labels: Integers) -> Floats:
    """Score each row from 0 to 1: half for the correct class, and half for its bounded log probability.

    The probability separates candidates better when there are few rows.
    """
    likelihoods = np.log1p(10 * probabilities[np.arange(len(labels)), labels]) / np.log1p(10)
    return np.asarray(((probabilities.argmax(axis=1) == labels) + likelihoods) / 2)


def _compute_novelty_limit(rules: RuleBase, points: Floats) -> float:
    distances = rules.compute_distances(points)
    winner_distances = distances[np.arange(len(points)), (rules.log_weights - distances / 2).argmax(axis=1)]
    # Rules overfit the few rows of a small table, so new rows from the same distribution need a wider margin.
    margin_factor = 1.2 + 2 * rules.centres.size / len(points)
    return float(np.quantile(winner_distances, 0.995) * margin_factor + 0.25)
