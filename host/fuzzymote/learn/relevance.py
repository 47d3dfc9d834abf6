"""Input relevance: selecting as many inputs as a device accepts, and weighting the selected ones."""

import numpy as np
from scipy.special import chdtri

from fuzzymote.learn.rulebase import Floats, Integers
lazy from fuzzymote.learn.selection import select_features

# CFS and the randomised trees each select this many inputs before the stepwise search.
_INITIAL_SELECTION_COUNT = 3
_FOREST_ROW_COUNT, _TREE_ROW_COUNT, _MAX_TREE_COUNT = 20_000, 2000, 100
_MIN_CANDIDATE_COUNT, _MIN_ROWS_TO_SPLIT, _MAX_DEPTH = 8, 8, 10


def select_inputs(points: Floats, labels: Integers, max_count: int) -> Integers:
    """Return the sorted indices of at most `max_count` columns of `points` that predict `labels`.

    The first come from CFS and from trees, which detect nonlinear relations. CFS alone rejects correlated
    inputs, yet a sensor array's information lies in their differences, which full covariances can use. So
    each later step adds the input that most reduces Wilks' lambda, while the reduction is significant.
    """
    cfs_columns = select_features(points, labels, "cfs", max_count, 0)
    tree_columns = np.argsort(-compute_relevance(points, labels))[:_INITIAL_SELECTION_COUNT].tolist()
    candidates = list(dict.fromkeys(cfs_columns[:_INITIAL_SELECTION_COUNT] + tree_columns + cfs_columns))
    classes, labels = np.unique(labels, return_inverse=True)
    means = np.array([points[labels == label].mean(axis=0) for label in range(len(classes))])
    ridge = 0.01 * np.eye(points.shape[1])
    total_scatter = np.cov(points.T, bias=True) + ridge
    within_scatter = np.cov((points - means[labels]).T, bias=True) + ridge
    critical_ratio = np.exp(-chdtri(max(1, len(classes) - 1), 0.5 / points.shape[1]) / len(points))
    selected: list[int] = []
    while len(selected) < max_count:
        ratios = np.diag(within_scatter) / np.maximum(np.diag(total_scatter), 1e-12)
        ratios[selected] = np.inf
        remaining = [column for column in candidates if column not in selected]
        if remaining and (len(selected) < 2 * _INITIAL_SELECTION_COUNT or ratios.min() > critical_ratio):
            column = remaining[0]
        elif ratios.min() <= critical_ratio:
            column = int(ratios.argmin())
        else:
            break
        selected.append(column)
        for scatter in total_scatter, within_scatter:
            scatter -= np.outer(scatter[column], scatter[column]) / scatter[column, column]
    return np.sort(selected)


def compute_relevance(points: Floats, labels: Integers) -> Floats:
    """Return a factor from 1/4 to 1 for each column of `points`, from its importance in predicting `labels`.

    Scaling an input by its factor widens the rules along it and raises the penalty on its slopes, which
    reduces the influence of noise.
    """
    importances = np.maximum(_compute_importances(points, labels), 1e-12)
    return np.asarray((0.01 + 0.99 * importances / importances.max()) ** 0.3)


def _compute_importances(points: Floats, labels: Integers) -> Floats:
    """Return each input's Gini gain in randomised trees, which all grow together, one level at a time.

    Half of a tree's rows select each split and the other half validate it, so noise gains no importance.
    In scikit-learn's trees, noise gains up to a fifth of the best input's importance.
    """
    rng = np.random.default_rng(0)
    input_count, class_count = points.shape[1], int(labels.max()) + 1
    rows_per_tree = min(len(points), _TREE_ROW_COUNT)
    tree_count = min(_FOREST_ROW_COUNT // rows_per_tree, _MAX_TREE_COUNT)
    candidate_count = max(_MIN_CANDIDATE_COUNT, input_count // 2)
    rows = np.concatenate([rng.choice(len(points), rows_per_tree, replace=False) for _ in range(tree_count)])
    nodes = np.repeat(np.arange(tree_count), rows_per_tree)
    strata = np.arange(len(rows)) % 2 * class_count + labels[rows]  # each row's half and class
    importances = np.zeros(input_count)
    for _ in range(_MAX_DEPTH):
        _, nodes, node_sizes = np.unique(nodes, return_inverse=True, return_counts=True)
        # A candidate splits a random input at the value of one of the node's rows.
        columns = rng.integers(input_count, size=(len(node_sizes), candidate_count))
        pivots = np.cumsum(node_sizes)[:, None] - 1 - rng.integers(node_sizes[:, None], size=columns.shape)
        thresholds = points[rows[np.argsort(nodes, kind="stable")[pivots]], columns]
        is_above = points[rows[:, None], columns[nodes]] > thresholds[nodes]
        branches = (nodes[:, None] * candidate_count + np.arange(candidate_count)) * 2 + is_above
        cells = branches * 2 * class_count + strata[:, None]
        # The axes are node, candidate, side of the split, half of the rows and class.
        counts = np.bincount(cells.ravel(), minlength=columns.size * 4 * class_count)
        counts = counts.reshape(*columns.shape, 2, 2, class_count)
        side_sizes = counts.sum(axis=4, keepdims=True)
        class_fractions = counts / np.maximum(side_sizes, 1)
        balance = side_sizes.prod(axis=2) / np.maximum(side_sizes.sum(axis=2), 1)
        contrasts = (class_fractions[:, :, 0] - class_fractions[:, :, 1]) * np.sqrt(balance)
        best_candidates = (contrasts[:, :, 0] ** 2).sum(axis=2).argmax(axis=1)
        best_splits = np.arange(len(node_sizes)), best_candidates
        gains = contrasts[best_splits].prod(axis=1).sum(axis=1)
        importances += np.bincount(columns[best_splits], gains, input_count)
        is_impure = counts[best_splits].sum(axis=(1, 2)).max(axis=1) < node_sizes
        is_active = (is_impure & (node_sizes >= _MIN_ROWS_TO_SPLIT))[nodes]
        if not is_active.any():
            break
        nodes = 2 * nodes + is_above[np.arange(len(rows)), best_candidates[nodes]]
        nodes, rows, strata = nodes[is_active], rows[is_active], strata[is_active]
    return importances
