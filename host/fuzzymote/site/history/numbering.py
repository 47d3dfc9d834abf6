"""Cluster numbers that are stable from one window to the next."""

from itertools import count

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from fuzzymote.site.history.merging import WeightedPoints
from fuzzymote_math.subfcm import ABSENT, CENTRE_COORDINATES, CENTRE_WEIGHT

# A cluster that has moved by this many radii counts as a new one.
_MAX_SHIFT_RADII = 2


def assign_cluster_numbers(
    centres: WeightedPoints, previous_centres: WeightedPoints, previous_numbers: list[int], radius: float
) -> list[int]:
    """Return a number for each of `centres`, which have the cluster `radius`.

    A centre takes the number of its match in `previous_centres`, from `previous_numbers`. Without a match,
    it takes the lowest number that neither window uses.
    """
    current, previous = centres[:, None, CENTRE_COORDINATES:], previous_centres[None, :, CENTRE_COORDINATES:]
    squared_differences = np.where((current == ABSENT) | (previous == ABSENT), 0, (current - previous) ** 2)
    squared_shifts = squared_differences.sum(axis=2) / radius**2
    # A least-squares assignment is invariant to a shift that all clusters share, such as warming at sunrise.
    # The small weight term lets the heavier half of a split cluster keep its number.
    weight_changes = abs(_compute_weight_shares(centres)[:, None] - _compute_weight_shares(previous_centres))
    costs = np.minimum(squared_shifts, _MAX_SHIFT_RADII**2) + weight_changes / 2
    matched_numbers = {
        index: previous_numbers[previous_index]
        for index, previous_index in zip(*linear_sum_assignment(costs), strict=True)
        if squared_shifts[index, previous_index] < _MAX_SHIFT_RADII**2
    }
    unused_numbers = (number for number in count(1) if number not in previous_numbers)
    return [matched_numbers.get(index) or next(unused_numbers) for index in range(len(centres))]


def _compute_weight_shares(centres: WeightedPoints) -> NDArray[np.float64]:
    weights = centres[:, CENTRE_WEIGHT]
    return weights / max(int(weights.sum()), 1)
