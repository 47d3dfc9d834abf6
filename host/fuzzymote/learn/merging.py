"""Rule merging by Bhattacharyya overlap and the volume test, down to a maximum rule count."""

from collections.abc import Sequence

import numpy as np

from fuzzymote.learn.options import MergeMethod
from fuzzymote.learn.rulebase import Floats, Integers, RuleBase, build_regressors

_MIN_REDUNDANT_OVERLAP = 0.8  # the Bhattacharyya coefficient from which two rules are redundant
# Pairs merge in tiers of cost: redundant pairs, then other pairs of one class, then pairs of two classes.
_TIER_COST = 1e3
# Comparing every pair is quadratic, so many rule bases are merged in rounds of about this many rules.
_ROUND_RULE_COUNT = 192


def merge_rules(bases: Sequence[RuleBase], max_rules: int, method: MergeMethod = "moments") -> RuleBase:
    """Merge `bases`, which share a scaling and classes, into one rule base of at most `max_rules` rules.

    Redundant pairs always merge, largest overlap first. While there are too many rules, so does the pair with
    the smallest support-weighted Bhattacharyya distance. `method="average"` merges a pair as the paper does.
    """
    rules = RuleBase.concatenate_rules(bases)
    if len(rules) > _ROUND_RULE_COUNT and len(bases) > 2:
        halves = bases[: len(bases) // 2], bases[len(bases) // 2 :]
        max_half_rules = max(max_rules, _ROUND_RULE_COUNT // 2)
        rules = RuleBase.concatenate_rules([merge_rules(half, max_half_rules, method) for half in halves])
    log_volumes = rules.compute_log_volumes()
    is_retained = np.ones(len(rules), bool)
    costs = np.full((len(rules), len(rules)), np.inf)
    for index in range(1, len(rules)):
        costs[index, :index] = _compute_merge_costs(rules, log_volumes, index, np.arange(index))
    for remaining_count in range(len(rules), 1, -1):
        source, target = divmod(int(costs.argmin()), len(rules))
        if remaining_count <= max_rules and costs[source, target] >= _TIER_COST / 2:
            break
        _merge_pair(rules, target, source, method)
        log_volumes[target] = np.linalg.slogdet(rules.covariances[target])[1] / 2
        is_retained[source] = False
        costs[source] = costs[:, source] = np.inf
        others = np.flatnonzero(is_retained & (np.arange(len(rules)) != target))
        lower_triangle = np.maximum(target, others), np.minimum(target, others)
        costs[lower_triangle] = _compute_merge_costs(rules, log_volumes, target, others)
    return rules[is_retained].apply_density_weights()


def compute_bhattacharyya_distances(
    rules: RuleBase, log_volumes: Floats, index: int, others: Integers
) -> Floats:
    """Return the distance D from rule `index` of `rules` to each of `others`; their overlap is exp(-D).

    `log_volumes` is the result of `rules.compute_log_volumes()`.
    """
    differences = rules.centres[others] - rules.centres[index]
    mean_covariances = (rules.covariances[others] + rules.covariances[index]) / 2
    solved = np.linalg.solve(mean_covariances, differences[:, :, None])[:, :, 0]
    separation_term = (differences * solved).sum(axis=1) / 8
    shape_term = (np.linalg.slogdet(mean_covariances)[1] - log_volumes[others] - log_volumes[index]) / 2
    return np.asarray(separation_term + shape_term)


def _compute_merge_costs(rules: RuleBase, log_volumes: Floats, index: int, others: Integers) -> Floats:
    distances = np.maximum(compute_bhattacharyya_distances(rules, log_volumes, index, others), 1e-12)
    supports, labels = rules.supports, rules.class_counts.argmax(axis=1)
    fractions = supports[others] / (supports[others] + supports[index])
    merged_covariances = _pool_covariances(rules, index, others, fractions)
    # The volume test: V <= p (V1 + V2).
    max_log_volumes = np.log(rules.centres.shape[1]) + np.logaddexp(log_volumes[others], log_volumes[index])
    is_compact = np.linalg.slogdet(merged_covariances)[1] / 2 <= max_log_volumes
    is_same_class = labels[others] == labels[index]
    is_redundant = is_same_class & is_compact & (distances <= -np.log(_MIN_REDUNDANT_OVERLAP))
    costs = np.log(distances * fractions * supports[index])
    return np.where(
        is_redundant, distances, costs + _TIER_COST * np.where(is_same_class, 1, 3) + ~is_compact * 1.0
    )


def _pool_covariances(rules: RuleBase, index: int, others: Integers, fractions: Floats) -> Floats:
    """Pool the covariance of rule `index` with each of `others`, which have `fractions` of the rows."""
    differences = rules.centres[others] - rules.centres[index]
    w = fractions[:, None, None]
    between_rules = w * (1 - w) * differences[:, :, None] * differences[:, None, :]
    return np.asarray((1 - w) * rules.covariances[index] + w * rules.covariances[others] + between_rules)


def _merge_pair(rules: RuleBase, target: int, source: int, method: MergeMethod) -> None:
    """Merge rule `source` into rule `target`, in place."""
    pair = rules[[target, source]]
    fractions = pair.supports / pair.supports.sum()
    if method == "average":
        rules.covariances[target] = np.linalg.inv(np.tensordot(fractions, np.linalg.inv(pair.covariances), 1))
        rules.consequents[target] = np.tensordot(fractions, pair.consequents, 1)
    else:
        rules.covariances[target] = _pool_covariances(pair, 0, np.array([1]), fractions[1:])[0]
        # Pooled least squares: each rule's second moments of z replace its training rows.
        z = build_regressors(pair.centres)
        moments = z[:, :, None] * z[:, None, :]
        moments[:, 1:, 1:] += pair.covariances
        moments *= fractions[:, None, None]
        cross_moments = np.einsum("rjk,rck->jc", moments, pair.consequents)
        rules.consequents[target] = np.linalg.solve(moments.sum(axis=0), cross_moments).T
    rules.centres[target] = fractions @ pair.centres
    rules.class_counts[target] = pair.class_counts.sum(axis=0)
