"""Feature selection: two filters (CFS, information gain) and two wrappers around naive Bayes.

All four use columns discretised into bins of equal frequency, so scale and outliers have no effect,
and missing values form one more bin.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fuzzymote.errors import FuzzymoteError, format_suggestion
from fuzzymote.learn.rulebase import Floats, Integers
from fuzzymote.learn.selection_wrappers import Bins, select_by_genetic_search, select_by_swarm
from fuzzymote_math.cpython_numba import cached_njit

_MAX_BINS = 16
_MAX_ROWS = 20_000
# CFS stops after adding this many consecutive features that do not raise the merit.
_MAX_NON_IMPROVING_STEPS = 3


class _Dependence(NamedTuple):
    mutual_information: Floats  # in nats
    symmetrical_uncertainty: Floats


def select_features(
    X: ArrayLike, y: ArrayLike, method: str = "cfs", limit: int = 16, seed: int = 0
) -> list[int]:
    """Return the indices of between 1 and `limit` columns of `X` that predict `y`, the most useful first.

    `method` is "cfs", "info-gain", "pso" or "genetic", and `seed` fixes its random choices. NaN is allowed.
    Rows should be in time order, as the wrappers score on the last third of each class.

    >>> select_features([[5, 0], [5, 0], [5, 1], [5, 1]], ["a", "a", "b", "b"])
    [1]
    """
    values = np.asarray(X)
    rows = np.arange(len(values))
    if len(rows) > _MAX_ROWS:
        rows = np.sort(np.random.default_rng(seed).choice(rows, _MAX_ROWS, replace=False))
    labels = np.unique(np.asarray(y)[rows], return_inverse=True)[1]
    return select_binned_features(to_bins(values[rows].T), labels, method, limit, seed)


def select_binned_features(bins: Bins, labels: Integers, method: str, limit: int, seed: int) -> list[int]:
    """Select features from `bins`, a result of `to_bins`, to predict the class indices `labels`.

    `method`, `limit`, `seed` and the result are as in `select_features`.
    """
    if method not in SELECTION_METHODS:
        raise FuzzymoteError(
            f"no feature selection is called {method!r}; {format_suggestion(method, SELECTION_METHODS)}"
        )
    varying = np.flatnonzero(bins.min(axis=1) < bins.max(axis=1))
    if len(varying) == 0:
        return [0]
    # Sorting makes every method break ties towards the more informative column.
    information = _measure_dependence(bins, labels).mutual_information
    ranking = varying[np.argsort(-information[varying], kind="stable")]
    selected = SELECTION_METHODS[method](bins[ranking], labels, max(1, limit), np.random.default_rng(seed))
    return [int(ranking[index]) for index in selected]


def to_bins(columns: NDArray[np.floating]) -> Bins:
    """Discretise each row of `columns` into equal-frequency bins. Equal values share a bin; bin 0 is NaN."""
    values = np.ascontiguousarray(columns, np.float64)
    bins = np.empty(values.shape, np.uint8)
    bin_count = int(np.clip(np.sqrt(values.shape[1] / 10), 2, _MAX_BINS))
    _fill_bins(values, np.sort(values, axis=1), (~np.isnan(values)).sum(axis=1), bin_count, bins)
    return bins


@partial(cached_njit, nogil=True)
def _fill_bins(
    values: Floats, sorted_values: Floats, valid_counts: Integers, bin_count: int, bins: Bins
) -> None:
    for column in range(len(values)):
        for row in range(values.shape[1]):
            bins[column, row] = 0
        # A run of equal values takes the bin of its midpoint, which keeps a rare value separate.
        start, previous_bin = 0, -1
        for end in range(1, valid_counts[column] + 1):
            edge = sorted_values[column, start]
            if end == valid_counts[column] or sorted_values[column, end] > edge:
                current_bin = (start + end) * bin_count // (2 * valid_counts[column])
                if current_bin > previous_bin:
                    for row in range(values.shape[1]):
                        bins[column, row] += values[column, row] >= edge
                start, previous_bin = end, current_bin


@partial(cached_njit, nogil=True)
def _count_pairs(bins: Bins, codes: NDArray[np.uint32], joint_counts: NDArray[np.int32]) -> None:
    for column in range(bins.shape[0]):
        for row in range(bins.shape[1]):
            joint_counts[column, bins[column, row], codes[row]] += 1


def _measure_dependence(bins: Bins, target: ArrayLike) -> _Dependence:
    """Return the dependence of each binned column on the discrete variable `target`."""
    codes = np.asarray(target, np.uint32)
    joint_counts = np.zeros((len(bins), _MAX_BINS + 1, int(codes.max()) + 1), np.int32)
    _count_pairs(np.ascontiguousarray(bins), codes, joint_counts)

    def compute_entropies(counts: Integers) -> Floats:
        counts = counts.reshape(len(counts), -1)
        log_sums = (counts * np.log(np.maximum(counts, 1))).sum(axis=1)
        return np.asarray(np.log(len(codes)) - log_sums / len(codes))

    column_entropies = compute_entropies(joint_counts.sum(axis=2))
    entropy_sums = column_entropies + compute_entropies(joint_counts[:1].sum(axis=1))
    information = entropy_sums - compute_entropies(joint_counts)
    return _Dependence(information, 2 * information / np.maximum(entropy_sums, 1e-12))


def _select_by_information_gain(
    bins: Bins, labels: Integers, limit: int, rng: np.random.Generator
) -> list[int]:
    # The columns are already sorted by mutual information.
    return list(range(min(limit, len(bins))))


def _select_by_cfs(bins: Bins, labels: Integers, limit: int, rng: np.random.Generator) -> list[int]:
    """Search forward by Hall's CFS for columns that are relevant to the class and not mutually redundant."""
    relevance = _measure_dependence(bins, labels).symmetrical_uncertainty
    redundancy = np.zeros(len(bins))  # of each column with the selected ones
    selected: list[int] = []
    selected_redundancy, best_merit, best_count = 0.0, -1.0, 1
    while len(selected) < min(limit, len(bins), best_count + _MAX_NON_IMPROVING_STEPS):
        if selected:
            redundancy += _measure_dependence(bins, bins[selected[-1]]).symmetrical_uncertainty
        denominators = np.sqrt(len(selected) + 1 + 2 * (selected_redundancy + redundancy))
        merits = (relevance[selected].sum() + relevance) / denominators
        merits[selected] = -np.inf
        selected.append(int(merits.argmax()))
        selected_redundancy += redundancy[selected[-1]]
        if merits.max() > best_merit + 1e-9:
            best_merit, best_count = merits.max(), len(selected)
    return selected[:best_count]


SELECTION_METHODS: dict[str, Callable[[Bins, Integers, int, np.random.Generator], list[int]]] = {
    "cfs": _select_by_cfs,
    "info-gain": _select_by_information_gain,
    "pso": select_by_swarm,
    "genetic": select_by_genetic_search,
}
