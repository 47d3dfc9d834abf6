"""Refitting consequents from per-rule normal equations, which are additive over partitions."""

from dataclasses import replace

import numpy as np

from fuzzymote.learn.rulebase import Floats, Integers, build_regressors
from fuzzymote.learn.system import RuleSystem

# The ridge penalty per training row, which keeps the step of a rule with few rows small.
_RIDGE_PENALTY = 1e-3


def compute_normal_equations(system: RuleSystem, values: Floats, labels: Integers, weights: Floats) -> Floats:
    """Return, for each rule of `system`, the sum of `weights` * firing * z [z, error]' over `values`.

    `values` has only the columns that the rules use. The errors are against the class indices `labels`.
    """
    rules, points = system.scaling.to_scaled(system.rules), system.scaling.transform(values)
    z = build_regressors(points)
    errors = np.eye(rules.class_count)[labels] - rules.predict_probabilities(points)
    augmented = np.column_stack([z, errors]) * weights[:, None]
    return np.array([(z * firing[:, None]).T @ augmented for firing in rules.compute_firing(points).T])


def refit_consequents(system: RuleSystem, equations: Floats) -> RuleSystem:
    """Return `system` after one least-squares step on every consequent, from its normal `equations`.

    Half of each rule's sum of z z' bounds the curvature of the log loss (Böhning's bound, and Jensen's
    inequality across rules), so the step cannot increase that loss.
    """
    regressor_count = equations.shape[1]
    gram_matrices, right_sides = equations[:, :, :regressor_count], equations[:, :, regressor_count:]
    ridge = _RIDGE_PENALTY * gram_matrices[:, 0, 0].sum() * np.eye(regressor_count)
    steps = np.linalg.solve(gram_matrices / 2 + ridge, right_sides)
    rules = system.scaling.to_scaled(system.rules)
    rules = replace(rules, consequents=rules.consequents + steps.transpose(0, 2, 1))
    return replace(system, rules=system.scaling.to_physical(rules))
