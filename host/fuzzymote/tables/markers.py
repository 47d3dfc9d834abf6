"""Detection of missing-value markers: numbers such as -9999 that loggers write instead of a reading."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fuzzymote import quantities
from fuzzymote.quantities import Bounds

# Defined by Campbell Scientific's TOA5 format.
CAMPBELL_MARKERS = (-7999, 7999, -6999, 6999)
# Rarely valid readings, unless they lie within the range of the column's other values.
_STRONG_CANDIDATES = {-999, -999.9, -999.99, -9999, -9999.9, -99999, -999999, -32767, -32768}
_STRONG_CANDIDATES |= set(CAMPBELL_MARKERS)
# Also common as valid readings: 99 % humidity, 999 hPa, -99 dBm.
_WEAK_CANDIDATES = {99, 99.9, 99.99, 999, 999.9, 9999, 9999.9, 99999, 999999, 32767, 65535}
_WEAK_CANDIDATES |= {-99, -99.9, -127, -200}
_CANDIDATES = np.array(sorted(_STRONG_CANDIDATES | _WEAK_CANDIDATES))


def _is_ordinary_reading(value: float, quantity: str) -> bool:
    """Return whether a plausible `value` of `quantity` is a valid reading even if it is an outlier."""
    if quantity in ("temperature", "dew_point", "humidity", "pressure", "rssi"):
        return True
    return value in (99, 999) and not quantity.startswith("wind")


def _is_outlying_marker(value: float, occurrence_count: int, readings: NDArray[np.float64]) -> bool:
    """Return whether `value` is far enough from the sorted, distinct `readings` to be a marker."""
    gap, span = max(readings[0] - value, value - readings[-1]), readings[-1] - readings[0]
    is_outlier = gap > span or (value < 0 <= readings[0] and gap > span / 100)
    if value in _STRONG_CANDIDATES:
        return bool(is_outlier or occurrence_count >= 3)
    return bool(is_outlier and len(readings) >= 3 and (occurrence_count > 1 or value < 0 or gap > 5 * span))


def find_markers(
    values: NDArray[np.float64], name: str, unit: str, is_marker_elsewhere: Callable[[float], bool]
) -> list[float]:
    """Return the markers in `values`: common marker values outside the range of all other values.

    The column's `name` and `unit` give its plausible range. `is_marker_elsewhere` decides for a column that
    contains only candidates.
    """
    if not len(values):
        return []
    if np.fmin.reduce(values) not in _CANDIDATES and np.fmax.reduce(values) not in _CANDIDATES:
        return []
    distinct_values, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    is_candidate = np.isin(distinct_values, _CANDIDATES)
    readings = distinct_values[~is_candidate]
    inferred = quantities.infer_quantity(name, unit, readings)
    low, high = quantities.get_plausible_range(*inferred) if inferred else Bounds(-np.inf, np.inf)
    markers = []
    for index in np.flatnonzero(is_candidate):
        value = float(distinct_values[index])
        if len(readings) and readings[0] < value < readings[-1]:
            continue
        # The plausible range does not apply if the nearest reading is outside it too, as in an oven.
        is_range_applicable = not len(readings) or low <= min(max(value, readings[0]), readings[-1]) <= high
        is_plausible = low <= value <= high
        if not is_plausible and is_range_applicable:
            is_marker = True
        elif inferred and is_plausible and _is_ordinary_reading(value, inferred.quantity):
            is_marker = False
        elif not len(readings):
            is_marker = value in _STRONG_CANDIDATES or is_marker_elsewhere(value)
        else:
            is_marker = _is_outlying_marker(value, counts[index], readings)
        if is_marker:
            markers.append(value)
    return markers
