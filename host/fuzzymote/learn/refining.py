"""Refinement after the single pass: splitting, expectation-maximisation, optimisation and pruning."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from fuzzymote.learn.rulebase import Floats, Integers, RuleBase, build_regressors, compute_softmax

_MIN_SUPPORT_TO_SPLIT = 60
# Pruning limits, as fractions of one class's rows: those that the rule wins, and those newly misclassified.
_MAX_WIN_FRACTION, _MAX_ERROR_FRACTION = 0.02, 0.002
_MAX_UNCOVERED_FRACTION = 0.005
_EM_ITERATION_COUNT = 10
# The weight of the pooled covariance in each rule's covariance.
_PRIOR_ROW_COUNT = 5.0
_MAX_LBFGS_ITERATIONS = 60
_SHARED_INTERCEPT_PENALTY = 0.1
# The penalty on a rule's intercepts is a tenth of that on its slopes.
_INTERCEPT_SCALE = 10**0.5
_BLOCK_ROW_COUNT = 2048


class QuadraticSample:
    """Scaled `points` with `labels` and `weights`, expanded so that any sum over them is a matrix product."""

    def __init__(self, points: Floats, labels: Integers, weights: Floats) -> None:
        self.points, self.labels, self.weights = points, labels, weights
        self._regressor_count = points.shape[1] + 1
        self._upper_indices = np.triu_indices(self._regressor_count)
        z = build_regressors(points)
        # The products z_j z_k, whose first columns are z itself. A rule's log firing is linear in them.
        self.products = z[:, self._upper_indices[0]] * z[:, self._upper_indices[1]]

    def pack_quadratic_forms(self, forms: Floats) -> Floats:
        """Return the coefficients of `products` that give z' F z, for each symmetric F of `forms`."""
        return np.asarray((forms * (2 - np.eye(self._regressor_count)))[:, *self._upper_indices])

    def unpack_product_sums(self, sums: Floats) -> Floats:
        """Return each row of `sums`, a weighted sum of `products`, as a symmetric matrix."""
        matrices = np.empty((len(sums), self._regressor_count, self._regressor_count))
        matrices[:, *self._upper_indices] = matrices[:, *self._upper_indices[::-1]] = sums
        return matrices


def split_largest_rules(rules: RuleBase, max_rules: int) -> RuleBase:
    """Split the best supported of `rules` across its longest axis, keeping its moments, up to `max_rules`."""
    while len(rules) < max_rules and rules.supports.max() >= _MIN_SUPPORT_TO_SPLIT:
        index = int(rules.supports.argmax())
        rules = rules[np.r_[: len(rules), index]]
        variances, axes = np.linalg.eigh(rules.covariances[index])
        offset = axes[:, -1] * np.sqrt(variances[-1] * 2 / np.pi)
        rules.centres[[index, -1]] += offset, -offset
        rules.covariances[[index, -1]] -= np.outer(offset, offset)
        rules.class_counts[[index, -1]] /= 2
    return rules.apply_density_weights()


def run_em_iterations(rules: RuleBase, sample: QuadraticSample, width_padding: float) -> RuleBase:
    """Fit `rules` to `sample` by expectation-maximisation within each class, to undo the effect of row order.

    The square of `width_padding` is added to every variance.
    """
    padding = width_padding**2 * np.eye(rules.centres.shape[1])
    weighted_targets = np.eye(rules.class_count)[sample.labels] * sample.weights[:, None]
    # A rule takes no responsibility for rows of other classes.
    log_mask = np.where(rules.class_counts > 0, 0.0, -1e9)[:, sample.labels]
    for _ in range(_EM_ITERATION_COUNT):
        transforms = _build_whitening_transforms(rules)[:, 1:]
        forms = transforms.transpose(0, 2, 1) @ transforms / -2
        log_firing = sample.pack_quadratic_forms(forms) @ sample.products.T
        responsibilities = compute_softmax(log_firing + rules.log_weights[:, None] + log_mask, axis=0)
        class_counts = np.where(rules.class_counts > 0, responsibilities @ weighted_targets, 0)
        moments = sample.unpack_product_sums(responsibilities * sample.weights @ sample.products)
        totals = moments[:, :1, :1] + 1e-12
        centres = moments[:, 0, 1:] / totals[:, 0]
        scatter = moments[:, 1:, 1:] - totals * centres[:, :, None] * centres[:, None, :]
        # The covariance of a rule with few rows shrinks towards the pooled covariance.
        pooled = scatter.sum(axis=0) / totals.sum()
        covariances = (scatter + _PRIOR_ROW_COUNT * pooled) / (totals + _PRIOR_ROW_COUNT) + padding
        rules = replace(rules, centres=centres, covariances=covariances, class_counts=class_counts)
        has_support = rules.supports > 1e-3
        rules, log_mask = rules[has_support].apply_density_weights(), log_mask[has_support]
    return rules


def prune_rules(rules: RuleBase, points: Floats, labels: Integers) -> RuleBase:
    """Drop `rules` that rarely win on `points`, rarest first, unless a class of `labels` loses accuracy."""
    firing = rules.compute_firing(points)
    rule_scores = np.einsum("rcj,nj->rnc", rules.consequents, build_regressors(points), optimize=True)
    rule_scores = rule_scores * firing.T[:, :, None]
    scores = rule_scores.sum(axis=0)
    was_correct, class_sizes = scores.argmax(axis=1) == labels, np.bincount(labels)
    win_counts = np.bincount(firing.argmax(axis=1), minlength=len(rules))
    rule_labels = rules.class_counts.argmax(axis=1)
    distances = rules.compute_distances(points)
    coverage_limit = 1.2 * np.quantile(distances.min(axis=1), 1 - _MAX_UNCOVERED_FRACTION)
    is_retained = np.ones(len(rules), bool)
    for index in np.argsort(win_counts, kind="stable"):
        label = rule_labels[index]
        is_rare = win_counts[index] < _MAX_WIN_FRACTION * class_sizes[label]
        if is_rare and (is_retained & (rule_labels == label)).sum() > 1:
            pruned_scores = scores - rule_scores[index]
            new_error_counts = np.bincount(labels, was_correct & (pruned_scores.argmax(axis=1) != labels))
            is_other = is_retained & (np.arange(len(rules)) != index)
            # Rows that only this rule covers would be flagged as novel without it.
            uncovered_fraction = (distances[:, is_other].min(axis=1) > coverage_limit).mean()
            is_accurate = (new_error_counts <= _MAX_ERROR_FRACTION * class_sizes).all()
            if uncovered_fraction <= _MAX_UNCOVERED_FRACTION and is_accurate:
                is_retained, scores = is_other, pruned_scores
    return rules[is_retained]


def _build_whitening_transforms(rules: RuleBase) -> Floats:
    """Return, for each rule, the matrix that maps [1, x] to [1, x whitened about the rule's centre]."""
    whitening = rules.compute_whitening_matrices()
    transforms = np.zeros((len(rules), whitening.shape[1] + 1, whitening.shape[1] + 1))
    transforms[:, 0, 0] = 1
    transforms[:, 1:, 0] = -np.einsum("rjk,rk->rj", whitening, rules.centres)
    transforms[:, 1:, 1:] = whitening
    return transforms


class _Parameters(NamedTuple):
    """The blocks of the optimiser's parameter vector, in order. All are zero at the start."""

    antecedents: Floats  # R x p x (1 + p): added to the identity map of whitened coordinates
    log_weights: Floats  # R: added to the initial log weights
    rule_consequents: Floats  # R x C x (1 + p), about each rule's centre
    shared_consequent: Floats  # C x (1 + p)
    purity_gain: Floats  # 1: the score that a rule adds to a class, per fraction of its rows in that class


class _OptimisedRules(NamedTuple):
    whitening: Floats  # R x p x (1 + p): q = |whitening z|^2
    log_weights: Floats
    consequents: Floats


class _Block(NamedTuple):
    """Consecutive rows of a sample, along the last axis."""

    products: NDArray[np.float32]
    targets: NDArray[np.float32]
    weights: NDArray[np.float32]


class LossAndGradient(NamedTuple):
    """The value of a loss function and its gradient."""

    loss: float
    gradient: Floats


class RuleOptimiser:
    """A minimiser of log loss on `sample`, with L2 penalties towards `rules` and towards shared slopes.

    `label_noise` bounds the loss of one row. Every parameter is an offset from the starting point, scaled so
    that one penalty suits all. Each call starts from the previous solution, so a path of penalties is cheap.
    """

    def __init__(self, rules: RuleBase, sample: QuadraticSample, label_noise: float) -> None:
        self._rules, self._sample = rules, sample
        rule_count, class_count, regressor_count = rules.consequents.shape
        self._noise_floor = label_noise / class_count
        self._transforms = _build_whitening_transforms(rules)
        self._centring = np.tile(np.eye(regressor_count), (rule_count, 1, 1))
        self._centring[:, 1:, 0] = -rules.centres
        self._centring[:, 0] *= _INTERCEPT_SCALE
        self._purity = rules.class_counts / rules.supports[:, None]
        # The sums over rows dominate training time. Single precision halves it, and converges as well.
        arrays = sample.products.T, np.eye(class_count)[:, sample.labels], sample.weights
        self._blocks = [
            _Block._make(
                np.ascontiguousarray(array[..., start : start + _BLOCK_ROW_COUNT], np.float32)
                for array in arrays
            )
            for start in range(0, len(sample.labels), _BLOCK_ROW_COUNT)
        ]
        self._shapes = [  # in the order of _Parameters
            (rule_count, regressor_count - 1, regressor_count),
            (rule_count,),
            (rule_count, class_count, regressor_count),
            (class_count, regressor_count),
            (1,),
        ]
        *self._split_indices, parameter_count = np.cumsum([np.prod(shape) for shape in self._shapes])
        self._solution = np.zeros(parameter_count)

    def optimise_rules(self, l2_penalty: float, shrinkage: float) -> RuleBase:
        """Return the rules optimised with `shrinkage` on the shared slopes and `l2_penalty` on the rest."""
        penalties = np.full(len(self._solution), float(l2_penalty))
        shared_penalties = self._split_parameters(penalties).shared_consequent
        shared_penalties[:, 0], shared_penalties[:, 1:] = _SHARED_INTERCEPT_PENALTY, shrinkage
        # Preconditioning by an approximate curvature lets L-BFGS converge on all parameters at one rate.
        curvatures = np.full(len(self._solution), self._sample.weights.sum() * 0.05 / len(self._rules))
        curvature_blocks = self._split_parameters(curvatures)
        curvature_blocks.shared_consequent[:] *= len(self._rules)
        curvature_blocks.purity_gain[:] *= len(self._rules)
        scales = (penalties + curvatures) ** -0.5

        def compute_objective(scaled_solution: Floats) -> tuple[float, Floats]:
            solution = scaled_solution * scales
            loss, gradient = self.compute_loss(solution)
            return loss + penalties @ solution**2 / 2, (gradient + penalties * solution) * scales

        options = {"maxiter": _MAX_LBFGS_ITERATIONS, "ftol": 1e-5}
        initial_guess = self._solution / scales
        result = minimize(compute_objective, initial_guess, jac=True, method="L-BFGS-B", options=options)
        self._solution = result.x * scales
        whitening, log_weights, consequents = self._apply_solution(self._solution)
        covariance_roots = np.linalg.inv(whitening[:, :, 1:])
        return replace(
            self._rules,
            centres=-np.einsum("rjk,rk->rj", covariance_roots, whitening[:, :, 0]),
            covariances=covariance_roots @ covariance_roots.transpose(0, 2, 1),
            log_weights=log_weights,
            consequents=consequents,
        )

    def _split_parameters(self, vector: Floats) -> _Parameters:
        """Return views of the blocks of `vector`."""
        return _Parameters._make(
            map(np.reshape, np.split(vector, self._split_indices), self._shapes, strict=True)
        )

    def _apply_solution(self, solution: Floats) -> _OptimisedRules:
        parameters = self._split_parameters(solution)
        consequents = parameters.rule_consequents @ self._centring + parameters.shared_consequent
        consequents[:, :, 0] += parameters.purity_gain * self._purity
        identity = np.eye(parameters.antecedents.shape[2])[1:]
        whitening = (parameters.antecedents + identity) @ self._transforms
        return _OptimisedRules(whitening, self._rules.log_weights + parameters.log_weights, consequents)

    def compute_loss(self, solution: Floats) -> LossAndGradient:
        """Return the weighted log loss at the parameter vector `solution`, and its gradient."""
        sample = self._sample
        whitening, log_weights, consequents = self._apply_solution(solution)
        rule_count, class_count, regressor_count = consequents.shape
        # Each rule's gate holds the coefficients of its log firing strength.
        gates = sample.pack_quadratic_forms(whitening.transpose(0, 2, 1) @ whitening / -2)
        gates[:, 0] += log_weights
        loss, gate_gradient = 0.0, np.zeros_like(gates)
        stacked_gradient = np.zeros((rule_count * class_count, regressor_count))
        gates = gates.astype(np.float32)
        stacked_consequents = consequents.reshape(-1, regressor_count).astype(np.float32)
        for products, targets, weights in self._blocks:
            z = products[:regressor_count]
            firing = compute_softmax(gates @ products, axis=0)
            rule_scores = (stacked_consequents @ z).reshape(rule_count, class_count, -1)
            probabilities = compute_softmax(np.einsum("rn,rcn->cn", firing, rule_scores), axis=0)
            likelihoods = np.einsum("cn,cn->n", probabilities, targets)
            loss -= float(weights @ np.log(likelihoods + self._noise_floor))
            errors = (probabilities - targets) * (weights * likelihoods / (likelihoods + self._noise_floor))
            log_firing_gradient = np.einsum("cn,rcn->rn", errors, rule_scores)
            log_firing_gradient -= np.einsum("rn,rn->n", log_firing_gradient, firing)
            log_firing_gradient *= firing
            gate_gradient += log_firing_gradient @ products.T
            rule_errors = np.multiply(firing[:, None], errors, out=rule_scores)
            stacked_gradient += rule_errors.reshape(rule_count * class_count, -1) @ z.T
        consequent_gradient = stacked_gradient.reshape(consequents.shape)
        form_gradient = sample.unpack_product_sums(gate_gradient)
        gradients = _Parameters(
            antecedents=-whitening @ form_gradient @ self._transforms.transpose(0, 2, 1),
            log_weights=gate_gradient[:, 0],
            rule_consequents=consequent_gradient @ self._centring.transpose(0, 2, 1),
            shared_consequent=consequent_gradient.sum(axis=0),
            purity_gain=np.atleast_1d((consequent_gradient[:, :, 0] * self._purity).sum()),
        )
        return LossAndGradient(loss, np.concatenate([np.ravel(gradient) for gradient in gradients]))
