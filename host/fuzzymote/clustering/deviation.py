"""Central clustering in floating point, directly from the equations: the reference for the network's.

Readings and centres are scaled to 0..1. Readings that lack a channel (NaN) are excluded.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial.distance import cdist

from fuzzymote_math.subfcm import MAX_CENTRES

type _Floats = NDArray[np.float64]
_BLOCK_ROWS = 512
_MAX_ITERATIONS = 2000


def compute_deviation(readings: ArrayLike, centres: ArrayLike, radius: float, exponent: float = 2.0) -> float:
    """Return the mean distance, as a share of `radius`, from `centres` to where FCM over `readings` ends."""
    initial_centres = np.asarray(centres, np.float64)
    final_centres = run_fuzzy_c_means(readings, initial_centres, exponent)
    return float(np.linalg.norm(final_centres - initial_centres, axis=1).mean() / radius)


def count_central_clusters(
    readings: ArrayLike, radius: float, squash: float = 1.25, accept: float = 0.5, reject: float = 0.15
) -> int:
    """Return the number of seeds that `find_subtractive_seeds` finds among all `readings`."""
    return len(find_subtractive_seeds(readings, radius, squash, accept, reject))


def find_subtractive_seeds(
    readings: ArrayLike, radius: float, squash: float = 1.25, accept: float = 0.5, reject: float = 0.15
) -> _Floats:
    """Return at most MAX_CENTRES of `readings` as seeds, by Chiu's cluster estimation (1994).

    `radius` is a share of the range; `squash`, `accept` and `reject` are Chiu's ratios.
    """
    points = _drop_incomplete_rows(readings)
    if not len(points):
        return points
    alpha = 4 / radius**2
    blocks = np.array_split(points, len(points) // _BLOCK_ROWS + 1)
    potentials = np.concatenate(
        [np.exp(-alpha * cdist(block, points, "sqeuclidean")).sum(1) for block in blocks]
    )
    first_potential = potentials.max()
    seed_indices: list[int] = []
    while len(seed_indices) < MAX_CENTRES:
        candidate = int(potentials.argmax())
        ratio = potentials[candidate] / first_potential
        if seed_indices and ratio <= reject:
            break
        squared_distances = ((points - points[candidate]) ** 2).sum(axis=1)
        if (
            not seed_indices
            or ratio > accept
            or np.sqrt(squared_distances[seed_indices].min()) / radius + ratio >= 1
        ):
            seed_indices.append(candidate)
            potentials -= potentials[candidate] * np.exp(-alpha / squash**2 * squared_distances)
        else:
            potentials[candidate] = 0
    return points[seed_indices]


def run_fuzzy_c_means(readings: ArrayLike, centres: _Floats, exponent: float = 2.0) -> _Floats:
    """Run FCM with `exponent` from `centres` to convergence. Return NaN if none of `readings` is complete."""
    points = _drop_incomplete_rows(readings)
    if not len(points):
        return np.full_like(centres, np.nan)
    for _ in range(_MAX_ITERATIONS):
        squared_distances = cdist(centres, points, "sqeuclidean") + 1e-30
        memberships = (squared_distances.min(axis=0) / squared_distances) ** (1 / (exponent - 1))
        masses = (memberships / memberships.sum(axis=0)) ** exponent + 1e-300
        previous_centres, centres = centres, masses @ points / masses.sum(axis=1, keepdims=True)
        if np.abs(centres - previous_centres).max() < 1e-7:
            break
    return centres


def _drop_incomplete_rows(readings: ArrayLike) -> _Floats:
    points = np.asarray(readings, np.float64)
    return points[~np.isnan(points).any(axis=1)]
