"""Each step of learning, compared with a batch formula or an independent implementation."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal, norm

from fuzzymote.learn import evolving
from fuzzymote.learn.evolving import EvolvingRules
from fuzzymote.learn.labelled_rows import LabelledRows
from fuzzymote.learn.merging import compute_bhattacharyya_distances, merge_rules
from fuzzymote.learn.refining import QuadraticSample, RuleOptimiser, split_largest_rules
from fuzzymote.learn.refitting import compute_normal_equations, refit_consequents
from fuzzymote.learn.rulebase import TARGET_SCORE, RuleBase, build_regressors, compute_softmax
from fuzzymote.learn.sentences import merge_fuzzy_sets
from tests.host.learn.reference_panfis import ReferenceLearner
from tests.host.learn.samples import make_random_model, make_random_rules, sample_rows_near_rules


def run_single_pass(points, labels, class_count=2):
    learner = EvolvingRules(points.shape[1], class_count)
    learner.learn_rows(points, np.asarray(labels))
    return learner.to_rule_base()


def fit_rule(points, label=0, consequent=None):
    consequent = np.zeros((2, points.shape[1] + 1)) if consequent is None else consequent
    covariance = np.atleast_2d(np.cov(points.T, bias=True))
    fields = points.mean(axis=0), covariance, 0.0, np.eye(2)[label] * len(points), consequent
    return RuleBase(*(np.array([field]) for field in fields))


def test_inference_equals_weighted_mean_of_linear_consequents():
    rules, points = (
        make_random_rules(3, 5, 4).apply_density_weights(),
        np.random.default_rng(0).normal(size=(20, 3)),
    )
    mixture = zip(rules.centres, rules.covariances, rules.supports, strict=True)
    firing = np.array([N * multivariate_normal(c, S).pdf(points) for c, S, N in mixture])
    scores = np.einsum(
        "rn,rcj,nj->nc", firing / firing.sum(axis=0), rules.consequents, build_regressors(points)
    )
    assert rules.predict_probabilities(points) == pytest.approx(compute_softmax(scores), abs=1e-6)
    factors, offsets = np.array([1e-6, 3, 1e5]), np.array([0, -40, 1e7])
    rescaled = rules.rescale_inputs(factors, offsets).predict_probabilities(points * factors + offsets)
    assert rescaled == pytest.approx(compute_softmax(scores), abs=1e-6)


def test_winner_update_matches_batch_mean_and_covariance():
    points = np.random.default_rng(0).uniform(-1, 1, (400, 3)) @ [[0.3, 0.1, 0], [0, 0.2, 0.1], [0, 0, 0.3]]
    rules = run_single_pass(points, [0] * 400)
    assert rules.supports.tolist() == [400]
    assert rules.centres[0] == pytest.approx(points.mean(axis=0))
    # The initial covariance decays as 1 / N.
    assert rules.covariances[0] == pytest.approx(np.cov(points.T, bias=True) + np.eye(3) / 400)


def test_recursive_least_squares_matches_ridge_regression():
    rng = np.random.default_rng(0)
    points, labels = rng.uniform(-0.01, 0.01, (60, 2)), np.r_[0, 1, rng.integers(2, size=58)]
    points[:] = points[0]  # both rules then fire equally on every row
    consequent = run_single_pass(points, labels).consequents[1] / TARGET_SCORE
    z, initial = build_regressors(points[2:]), np.outer([0, 1], [1, 0, 0])
    errors = np.eye(2)[labels[2:]] - z @ initial.T
    expected = initial + np.linalg.solve(z.T @ z / 2 + np.eye(3) / evolving.OMEGA, z.T @ errors / 2).T
    assert consequent == pytest.approx(expected)


def test_strided_least_squares_matches_weighted_ridge_regression():
    # Both rules are centred on every row, so they fire equally. Class 0 outlasts its 200 warm-up rows.
    labels = np.r_[0, 1, np.tile([1, 0], 150), np.zeros(850, int)]
    points = np.tile([0.5, -0.25], (len(labels), 1))
    class_row_numbers = np.where(labels == 0, np.cumsum(labels == 0), np.cumsum(labels == 1))
    weights = np.where(class_row_numbers <= 200, 1, 31 * (class_row_numbers % 31 == 0))[2:] / 2
    z, initial = build_regressors(points[2:]), np.outer([0, 1], [1, 0, 0])
    errors = np.eye(2)[labels[2:]] - z @ initial.T
    expected = initial + np.linalg.solve(z.T * weights @ z + np.eye(3) / 10, z.T * weights @ errors).T
    assert run_single_pass(points, labels).consequents[1] / TARGET_SCORE == pytest.approx(expected)


@pytest.mark.parametrize(("input_count", "class_count"), [(5, 3), (7, 2)])
def test_single_pass_matches_reference_implementation(input_count, class_count):
    # Heavy tails around several modes per class reach every branch of growth and pruning.
    rng, row_count = np.random.default_rng(0), 1000 * class_count
    labels = rng.integers(class_count, size=row_count)
    modes = rng.normal(0, 2, (class_count, 4, input_count))[labels, rng.integers(4, size=row_count)]
    points = modes + 0.25 * rng.standard_t(2, (row_count, input_count))
    reference = ReferenceLearner(class_count)
    for x, label in zip(points, labels, strict=True):
        reference.learn_row(x, label)
    growth_branches = {"significant", "new mode", "insignificant", "pruned", "no free slot"}
    assert set(reference.branch_counts) == growth_branches | {"warm-up row", "strided row"}

    rules = run_single_pass(points, labels, class_count)
    assert rules.class_counts.argmax(axis=1).tolist() == [rule.label for rule in reference.rules]
    assert rules.supports.tolist() == [rule.support for rule in reference.rules]
    for index, expected in enumerate(reference.rules):
        assert rules.centres[index] == pytest.approx(expected.centre)
        assert rules.covariances[index] == pytest.approx(expected.covariance, abs=1e-8)
        assert rules.consequents[index] / TARGET_SCORE == pytest.approx(expected.consequent, abs=1e-7)


def test_outlier_rules_are_pruned_when_new_mode_needs_slot():
    rng = np.random.default_rng(0)
    outliers = 50.0 * np.column_stack([np.arange(1, 16), np.ones(15)])
    points = np.vstack(
        [np.zeros((1, 2)), outliers, *(rng.uniform(-0.2, 0.2, (400, 2)) + centre for centre in (0, -9))]
    )
    labels = np.r_[np.ones(1, int), np.zeros(len(points), int)]
    rules = run_single_pass(np.vstack([[[-9.0, -9]], points]), labels)
    is_new_mode = np.abs(rules.centres + 9).max(axis=1) < 0.1
    assert rules.class_counts[is_new_mode, 0].sum() == pytest.approx(400, abs=3)


def test_single_pass_is_independent_of_batch_size():
    rng = np.random.default_rng(0)
    points, labels = rng.normal(size=(500, 3)), rng.integers(2, size=500)
    learner = EvolvingRules(3, 2)
    for rows in np.array_split(np.arange(500), 7):
        learner.learn_rows(points[rows], labels[rows])
    assert np.array_equal(learner.to_rule_base().consequents, run_single_pass(points, labels).consequents)
    with pytest.raises(ValueError, match="class indices"):
        learner.learn_rows(points, labels + 1)


def test_overlap_matches_bhattacharyya_integral():
    pair = RuleBase.concatenate_rules([fit_rule(np.array([[-1.0], [1]])), fit_rule(np.array([[0.0], [4]]))])
    x = np.linspace(-30, 30, 20001)
    integral = np.trapezoid(np.sqrt(norm(0, 1).pdf(x) * norm(2, 2).pdf(x)), x)
    assert np.exp(
        -compute_bhattacharyya_distances(pair, pair.compute_log_volumes(), 0, np.array([1]))
    ) == pytest.approx([integral])


def test_merge_matches_pooled_moments_and_least_squares():
    rng = np.random.default_rng(0)
    halves = rng.normal(size=(50, 2)), rng.normal(3, 2, size=(90, 2))
    targets = [rng.normal(size=(len(half), 2)) for half in halves]
    fits = [
        np.linalg.lstsq(build_regressors(half), target)[0].T
        for half, target in zip(halves, targets, strict=True)
    ]
    bases = [fit_rule(half, 0, fit) for half, fit in zip(halves, fits, strict=True)]
    merged, pooled = merge_rules(bases, 1), np.vstack(halves)
    assert merged.covariances == pytest.approx(fit_rule(pooled).covariances)
    assert merged.consequents[0] == pytest.approx(
        np.linalg.lstsq(build_regressors(pooled), np.vstack(targets))[0].T
    )
    precision = sum(np.linalg.inv(base.covariances) * base.supports / 140 for base in bases)
    assert merge_rules(bases, 1, "average").covariances == pytest.approx(np.linalg.inv(precision))


def test_merge_joins_only_overlapping_rules_of_one_class_unless_over_max_rules():
    points = np.random.default_rng(0).normal(size=(100, 2))
    bases = [fit_rule(points), fit_rule(points + 0.3), fit_rule(points + 8), fit_rule(points, label=1)]
    assert merge_rules(bases, 16).class_counts.tolist() == [[200, 0], [100, 0], [0, 100]]
    assert merge_rules(bases, 2).class_counts.tolist() == [[300, 0], [0, 100]]
    assert merge_rules(bases, 1).class_counts.tolist() == [[300, 100]]


def test_rule_split_preserves_moments():
    rule = make_random_rules(3, 1, 1)
    rule.class_counts[:] = 1000
    split = split_largest_rules(rule, 4)
    assert len(split) == 4 and merge_rules([split], 1).covariances == pytest.approx(rule.covariances)


def test_optimiser_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    sample = QuadraticSample(rng.normal(size=(50, 2)), rng.integers(3, size=50), rng.uniform(1, 2, 50))
    optimiser = RuleOptimiser(make_random_rules(2, 4, 3), sample, 0.2)
    solution = rng.normal(0, 0.2, 24 + 4 + 36 + 9 + 1)
    slopes = [
        (optimiser.compute_loss(solution + step).loss - optimiser.compute_loss(solution - step).loss) / 0.01
        for step in np.eye(74) * 0.005
    ]
    assert optimiser.compute_loss(solution).gradient == pytest.approx(slopes, rel=0.01, abs=0.01)


def test_refit_from_summed_normal_equations_lowers_loss():
    model = make_random_model(3, 4, 3)
    system, values = model.system, sample_rows_near_rules(model, 400).to_numpy()
    labels, weights = (values[:, :2] > 0).sum(axis=1), np.ones(400)
    losses = []
    for _ in range(4):
        losses.append(-np.log(system.predict_probabilities(values)[np.arange(400), labels]).mean())
        parts = [
            compute_normal_equations(system, values[start::2], labels[start::2], weights[start::2])
            for start in range(2)
        ]
        assert sum(parts) == pytest.approx(compute_normal_equations(system, values, labels, weights))
        system = refit_consequents(system, sum(parts))
    assert (np.diff(losses) < 0).all() and losses[-1] < losses[0] / 2


def test_similar_fuzzy_sets_merge_at_any_scale():
    for scale in 1e-3, 1e3:
        sets = merge_fuzzy_sets(np.array([0, 0.1, 3]) * scale, np.ones(3) * scale) / scale
        assert sets == pytest.approx(np.array([[0.05, 1.05], [0.05, 1.05], [3, 1]]))


@given(st.lists(st.integers(1, 300), min_size=1, max_size=4), st.integers(40, 400))
def test_subsample_preserves_order_class_weights_and_rare_classes(sizes, max_row_count):
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    rows = LabelledRows.from_arrays(np.arange(len(labels), dtype=float)[:, None], labels)
    sample = rows.subsample_rows(max_row_count)
    assert len(sample) <= max_row_count and (np.diff(sample.values[:, 0]) > 0).all()
    assert np.bincount(sample.labels, sample.weights) == pytest.approx(sizes)
    assert (np.bincount(sample.labels) >= np.minimum(sizes, max_row_count // len(sizes))).all()
    midpoint = len(rows) // 2
    incremental = LabelledRows.concatenate_batches(
        [rows[:midpoint].subsample_rows(max_row_count), rows[midpoint:]]
    ).subsample_rows(max_row_count)
    assert np.bincount(incremental.labels, incremental.weights) == pytest.approx(sizes)


def test_held_out_split_takes_latest_rows_of_table_class_or_groups():
    rows = LabelledRows.from_arrays(np.zeros((200, 1)), np.arange(200) % 2)
    assert np.flatnonzero(rows.select_held_out().is_held_out).tolist() == list(range(160, 200))
    by_class = replace(rows, labels=np.arange(200) // 50)
    assert np.bincount(by_class.labels[by_class.select_held_out().is_held_out]).tolist() == [10] * 4
    by_group = replace(rows, groups=np.arange(200) // 2 % 10)
    assert set(by_group.groups[by_group.select_held_out().is_held_out]) == {8, 9}
