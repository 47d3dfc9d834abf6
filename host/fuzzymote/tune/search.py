"""The swarm's search over layouts of sub-windows, and CPSO's fitness: the purity of k-means clusters."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fuzzymote.features.swarm import Swarm
from fuzzymote.tune.kmeans import run_kmeans
from fuzzymote.tune.pool import Layout

MAX_SUB_WINDOW_COUNT = 5
# Standardised values are clipped to this, or one outlier would form a cluster of its own.
MAX_Z_SCORE = 4.0
_MAX_CLUSTER_COUNT = 32


@dataclass(frozen=True)
class SearchSpace:
    """The mapping from a particle to a layout. A position is W, the number of sub-windows, then the cuts.

    W and the cuts are on a logarithmic scale, as 2 samples differ from 4 much as 100 do from 200.
    """

    min_window: int
    max_window: int
    has_equal_widths: bool = False

    def decode_layout(self, position: NDArray[np.float64]) -> Layout:
        """Return the layout at `position`, a point of the unit cube."""
        window_share, count_share, *cut_shares = position
        # Half a sample more at each end, so that rounding does not halve the chance of either bound.
        low, high = self.min_window - 0.49, self.max_window + 0.49
        window = round(low * (high / low) ** window_share)
        sub_window_count = min(1 + int(count_share * MAX_SUB_WINDOW_COUNT), MAX_SUB_WINDOW_COUNT)
        if self.has_equal_widths:
            return make_equal_layout(window, sub_window_count)
        cuts = {round(window**share) for share in cut_shares[: sub_window_count - 1]}
        return tuple(np.diff(sorted({0, *cuts, window})).tolist())


def make_equal_layout(window: int, sub_window_count: int) -> Layout:
    """Split `window` samples into at most `sub_window_count` widths that differ by at most 1."""
    return tuple(len(part) for part in np.array_split(range(window), min(sub_window_count, window)))


def choose_cluster_count(classes: NDArray[np.intp]) -> int:
    """Return the number of clusters for rows with these `classes`: one per 20 rows, from 2 to 32.

    With few clusters, the fitness mostly reflects where their boundaries happen to fall.
    """
    return int(np.clip(len(classes) // 20, 2, _MAX_CLUSTER_COUNT))


def compute_cluster_purity(columns: NDArray[np.float64], classes: NDArray[np.intp]) -> float:
    """Return the share of `classes` that equal the majority class of their k-means cluster.

    `columns` has one row per feature, with NaN for missing values.
    """
    is_present = ~np.isnan(columns)
    present_counts = np.maximum(is_present.sum(axis=1, keepdims=True), 1)
    centred = np.where(is_present, columns - np.nansum(columns, axis=1, keepdims=True) / present_counts, 0)
    deviations = np.sqrt((centred**2).sum(axis=1, keepdims=True) / present_counts)
    points = np.clip(centred / np.maximum(deviations, 1e-9), -MAX_Z_SCORE, MAX_Z_SCORE)
    cluster_count, class_count = choose_cluster_count(classes), classes.max() + 1
    assignments, _ = run_kmeans(points.T, cluster_count)
    contingency = np.bincount(assignments * class_count + classes, minlength=cluster_count * class_count)
    return float(contingency.reshape(cluster_count, -1).max(axis=1).sum() / len(classes))


def iter_swarm_fitnesses(
    space: SearchSpace,
    compute_fitness: Callable[[Layout], float],
    fitness_by_layout: dict[Layout, float],
    particle_count: int,
    seed: int,
    executor: Executor,
) -> Iterator[list[float]]:
    """Yield the fitnesses of `particle_count` particles in `space` after each iteration, indefinitely.

    `compute_fitness` runs on `executor`, once per layout, and its results are added to `fitness_by_layout`.
    """
    random = np.random.default_rng(seed)
    # A Latin hypercube, so that even a small swarm starts with windows of every size.
    strata = random.permuted(np.tile(np.arange(particle_count), (MAX_SUB_WINDOW_COUNT + 1, 1)), axis=1).T
    swarm = Swarm((strata + random.random(strata.shape)) / particle_count, random)
    while True:
        layouts = [space.decode_layout(position) for position in swarm.positions]
        new_layouts = [layout for layout in dict.fromkeys(layouts) if layout not in fitness_by_layout]
        fitness_by_layout.update(zip(new_layouts, executor.map(compute_fitness, new_layouts), strict=True))
        fitnesses = [fitness_by_layout[layout] for layout in layouts]
        swarm.update_positions(fitnesses)
        yield fitnesses


def select_fittest_layouts(fitness_by_layout: dict[Layout, float], max_count: int) -> list[Layout]:
    """Return up to `max_count` of the fittest layouts in `fitness_by_layout`, without near duplicates."""
    fittest_first = sorted(
        fitness_by_layout, key=lambda layout: (-fitness_by_layout[layout], sum(layout), len(layout))
    )
    selected: list[Layout] = []
    for layout in fittest_first:
        if len(selected) < max_count and not any(_is_near_duplicate(layout, other) for other in selected):
            selected.append(layout)
    return selected


def _is_near_duplicate(layout: Layout, other: Layout) -> bool:
    return len(other) == len(layout) and 0.8 < sum(other) / sum(layout) < 1.25
