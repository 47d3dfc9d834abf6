"""Wrapper feature selection: a particle swarm and a genetic search, each scoring subsets by naive Bayes."""

import numpy as np
from numpy.typing import NDArray

from fuzzymote.features.swarm import Swarm
from fuzzymote.learn.rulebase import Floats, Integers

type Bins = NDArray[np.uint8]  # columns x rows

_POPULATION_SIZE = 32
_GENERATION_COUNT = 30
_INERTIA = 0.73  # higher than in the search for a window layout, which has far fewer dimensions
_MAX_SCORED_ROWS = 2000
_MAX_COLUMNS = 512
# The accuracy that a feature must add to be selected.
_FEATURE_PENALTY = 0.0005


class _NaiveBayes:
    """A classifier fitted once to every column, so that a subset's prediction is a sum over its columns."""

    def __init__(self, bins: Bins, labels: Integers, limit: int, rng: np.random.Generator) -> None:
        # The columns are sorted by mutual information, so the limit drops the least informative.
        bins = bins[:_MAX_COLUMNS]
        self._column_count = len(bins)
        self._limit = limit
        class_count, bin_count = int(labels.max()) + 1, int(bins.max()) + 1
        is_held_out = np.zeros(len(labels), bool)
        for label in range(class_count):
            rows = np.flatnonzero(labels == label)
            is_held_out[rows[len(rows) - len(rows) // 3 :]] = True
        is_training = ~is_held_out
        test_rows = np.flatnonzero(is_held_out if is_held_out.any() else is_training)
        test_rows = rng.permutation(test_rows)[:_MAX_SCORED_ROWS]
        self._test_labels = labels[test_rows]
        cells = labels[is_training] * bin_count + bins[:, is_training]
        counts = 1.0 + np.stack([np.bincount(row, minlength=class_count * bin_count) for row in cells])
        counts = counts.reshape(self._column_count, class_count, bin_count)
        log_frequencies = np.log(counts / counts.sum(axis=2, keepdims=True)).astype(np.float32)
        self._log_likelihoods = np.take_along_axis(log_frequencies, bins[:, None, test_rows], axis=2)
        self._log_prior = np.log(
            1 + np.bincount(labels[is_training], minlength=class_count), dtype=np.float32
        )

    def decode_subset(self, genes: Floats) -> list[int]:
        """Return the columns whose `genes` exceed 0.5: at least one, and at most the `limit` largest."""
        ranking = np.argsort(-genes, kind="stable")
        return sorted(ranking[: np.clip((genes > 0.5).sum(), 1, self._limit)].tolist())

    def compute_fitness(self, genes: Floats) -> float:
        """Return the held-out accuracy of the subset that `genes` encodes, less a penalty for its size."""
        subset = self.decode_subset(genes)
        log_posterior = self._log_likelihoods[subset].sum(axis=0) + self._log_prior[:, None]
        accuracy = float((log_posterior.argmax(axis=0) == self._test_labels).mean())
        return accuracy - _FEATURE_PENALTY * len(subset)

    def create_population(self, rng: np.random.Generator) -> Floats:
        """Draw genes from `rng` for subsets of every size, biased towards the more informative columns."""
        shape = (_POPULATION_SIZE, self._column_count)
        sizes = rng.uniform(1, self._limit, (_POPULATION_SIZE, 1))
        weights = 1 / np.sqrt(1 + np.arange(self._column_count))
        is_selected = rng.random(shape) < np.minimum(sizes * weights / weights.sum(), 0.8)
        return np.asarray((is_selected + rng.random(shape)) / 2)


def select_by_swarm(bins: Bins, labels: Integers, limit: int, rng: np.random.Generator) -> list[int]:
    """Select up to `limit` columns of `bins` that predict `labels`, by a particle swarm using `rng`."""
    classifier = _NaiveBayes(bins, labels, limit, rng)
    swarm = Swarm(classifier.create_population(rng), rng, _INERTIA)
    for _ in range(_GENERATION_COUNT):
        swarm.update_positions([classifier.compute_fitness(position) for position in swarm.positions])
    return classifier.decode_subset(swarm.best_position)


def select_by_genetic_search(bins: Bins, labels: Integers, limit: int, rng: np.random.Generator) -> list[int]:
    """Select up to `limit` columns of `bins` that predict `labels`, by a genetic search using `rng`.

    It uses tournaments of three, uniform crossover, about two mutations per child, and elitism.
    """
    classifier = _NaiveBayes(bins, labels, limit, rng)
    population = classifier.create_population(rng)
    for _ in range(_GENERATION_COUNT):
        order = np.argsort([-classifier.compute_fitness(genes) for genes in population], kind="stable")
        ranked = population[order]
        parent_ranks = rng.integers(_POPULATION_SIZE, size=(3, 2, _POPULATION_SIZE)).min(axis=0)
        first_parents, second_parents = ranked[parent_ranks]
        population = np.where(rng.random(ranked.shape) < 0.5, first_parents, second_parents)
        # Selected and unselected genes mutate equally often in total; otherwise subsets would only grow.
        is_selected = population > 0.5
        same_state_counts = np.where(
            is_selected, is_selected.sum(axis=1)[:, None], (~is_selected).sum(axis=1)[:, None]
        )
        is_mutated = rng.random(ranked.shape) < 1 / (same_state_counts + 1)
        population = np.where(is_mutated, 1 - population, population)
        population[0] = ranked[0]
    return classifier.decode_subset(population[0])
