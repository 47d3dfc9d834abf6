"""The number of decimals with which a column's readings are stored as fixed-point counts."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fuzzymote_math.counts import MAX_COUNT

# Later readings may exceed the largest observed magnitude by this factor without overflow.
_HEADROOM_FACTOR = 8
_MAX_DECIMALS = 9


def infer_decimals(values: ArrayLike) -> int:
    """Return the fewest decimals that represent `values` exactly, capped so that their counts fit.

    The result is negative for values that overflow as integers: -1 means a resolution of 10.
    """
    numbers = np.asarray(values, dtype=np.float64).ravel()
    numbers = numbers[np.isfinite(numbers) & (numbers != 0)]
    if not len(numbers):
        return 0
    spare_digits = np.log10(MAX_COUNT / _HEADROOM_FACTOR) - np.log10(abs(numbers).max())
    max_decimals = min(_MAX_DECIMALS, int(np.floor(spare_digits)))
    for decimals in range(max_decimals):
        # Testing a prefix first avoids most passes over a long column.
        if all(_is_integral(part * 10.0**decimals) for part in (numbers[:256], numbers)):
            return decimals
    return max_decimals


def _is_integral(counts: NDArray[np.float64]) -> bool:
    """Return whether all `counts` are integers, within floating-point rounding error."""
    return bool((abs(counts - np.rint(counts)) <= 1e-11 * abs(counts)).all())
