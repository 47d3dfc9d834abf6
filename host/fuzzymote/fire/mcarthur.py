"""McArthur's Mark 5 Forest Fire Danger Index, in the equations of Noble, Bary and Gill (1980)."""

import numpy as np
from numpy.typing import NDArray

from fuzzymote.fire.canadian import Floats

_SOIL_CAPACITY_MM = 203.2
# A day with more rain than this is part of a rain event.
_WET_DAY_THRESHOLD_MM = 2.0


def compute_ffdi(temp: Floats, rh: Floats, wind: Floats, drought_factor: Floats | float) -> Floats:
    """Compute the FFDI from `temp` (°C), `rh` (%), `wind` (km/h at 10 m) and `drought_factor` (0 to 10)."""
    return np.asarray(2 * drought_factor**0.987 * np.exp(-0.45 - 0.0345 * rh + 0.0338 * temp + 0.0234 * wind))


def compute_drought_factors(
    dc: Floats, rain: Floats, day_numbers: NDArray[np.int64], is_station_start: NDArray[np.bool_]
) -> Floats:
    """Compute each day's drought factor from `dc` and `rain` in mm.

    Rows are sorted by station, then `day_numbers`; `is_station_start` marks each station's first row. The
    soil moisture deficit is derived from `dc`, which models the same 8 inches of water as the Keetch-Byram
    index but needs no climate record.
    """
    deficit_mm = _SOIL_CAPACITY_MM * (1 - np.exp(-dc / 400))
    is_wet = rain > _WET_DAY_THRESHOLD_MM
    is_after_wet_day = (
        np.append(False, is_wet[:-1] & (np.diff(day_numbers) == 1))[: len(rain)] & ~is_station_start
    )
    event_start_rows = _find_latest_rows(is_wet & ~is_after_wet_day)
    last_wet_rows = _find_latest_rows(is_wet | is_station_start)
    cumulative_mm = np.cumsum(rain)
    event_mm = (cumulative_mm - cumulative_mm[event_start_rows] + rain[event_start_rows])[last_wet_rows]
    drying_term = 3.52 * (day_numbers - day_numbers[last_wet_rows] + 1) ** 1.5
    rain_factor = np.where(is_wet[last_wet_rows], drying_term / (drying_term + event_mm - 1), 1)
    return np.asarray(np.minimum(10, 0.191 * (deficit_mm + 104) / 3.52 * rain_factor))


def _find_latest_rows(mask: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Return, for each row, the index of the last row up to it in which `mask` is true, or 0."""
    return np.maximum.accumulate(np.where(mask, np.arange(len(mask)), 0))
