"""The Canadian Forest Fire Weather Index system: Van Wagner and Pickett (1985), Technical Report 33.

Inputs are °C, % and km/h at noon, and mm of rain in the preceding 24 hours.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

lazy from fuzzymote_math.cpython_numba import cached_njit, defer_blas_import

type Floats = NDArray[np.float64]

DEFAULT_START_CODES = (85.0, 6.0, 15.0)  # FFMC, DMC and DC three days after snowmelt
STANDARD_LATITUDE = 46.0
# The drought code's time lag, the longest of the three. Codes with unknown history are provisional this long.
SPIN_UP_DAYS = 52
_PROVISIONAL_DAYS_PER_MISSING_DAY = 3

# One row per latitude band, from south to north, and one column per month.
# The bands and values are those of the R package cffdrs.
_DMC_BAND_LIMITS = (-30, -10, 10, 30)
_DAY_LENGTHS_H = np.array(
    [
        (11.5, 10.5, 9.2, 7.9, 6.8, 6.2, 6.5, 7.4, 8.7, 10.0, 11.2, 11.8),
        (10.1, 9.6, 9.1, 8.5, 8.1, 7.8, 7.9, 8.3, 8.9, 9.4, 9.9, 10.2),
        (9.0,) * 12,
        (7.9, 8.4, 8.9, 9.5, 9.9, 10.2, 10.1, 9.7, 9.1, 8.6, 8.1, 7.8),
        (6.5, 7.5, 9.0, 12.8, 13.9, 13.9, 12.4, 10.9, 9.4, 8.0, 7.0, 6.0),
    ]
)
_DC_BAND_LIMITS = (-20, 20)
_NORTHERN_FACTORS = (-1.6, -1.6, -1.6, 0.9, 3.8, 5.8, 6.4, 5.0, 2.4, 0.4, -1.6, -1.6)
_DAY_LENGTH_FACTORS = np.array([np.roll(_NORTHERN_FACTORS, 6), (1.4,) * 12, _NORTHERN_FACTORS])

# For fewer days than this, importing numba takes longer than running the interpreted loop.
_MIN_COMPILED_DAY_COUNT = 60_000


class MoistureCodes(NamedTuple):
    """The three moisture codes of each day, and whether they are provisional."""

    ffmc: Floats
    dmc: Floats
    dc: Floats
    is_provisional: NDArray[np.bool_]


def compute_moisture_codes(
    weather: Floats,
    month_indices: NDArray[np.int64],
    latitudes: Floats,
    gap_days: NDArray[np.int64],
    initial_states: Floats,
) -> MoistureCodes:
    """Compute the codes of complete days that are sorted by station, then date.

    `weather` has four rows: temperature, humidity, wind and rain. `month_indices` (from 0), `latitudes` and
    `gap_days` have one item per day; `gap_days` counts the missing days before it, and is -1 on a station's
    first day. `initial_states` has one row per station: FFMC, DMC, DC and the number of provisional days.
    """
    temp, rh, wind, rain = weather
    temperature_term = 0.18 * (21.1 - temp) * (1 - np.exp(-0.115 * rh))
    humidity_term = np.exp((rh - 100) / 10)
    temperature_factor, wind_root = 0.581 * np.exp(0.0365 * temp), np.sqrt(wind)

    def compute_daily_decay(humidity_fraction: Floats) -> Floats:
        """Return the fraction of the distance from equilibrium moisture that remains after one day."""
        log_rate = 0.424 * (1 - humidity_fraction**1.7) + 0.0694 * wind_root * (1 - humidity_fraction**8)
        return np.asarray(np.exp(-math.log(10) * log_rate * temperature_factor))

    day_length_h = _DAY_LENGTHS_H[np.searchsorted(_DMC_BAND_LIMITS, latitudes), month_indices]
    day_length_factor = _DAY_LENGTH_FACTORS[np.searchsorted(_DC_BAND_LIMITS, latitudes), month_indices]
    drying_equilibrium = 0.942 * rh**0.679 + 11 * humidity_term + temperature_term
    wetting_equilibrium = 0.618 * rh**0.753 + 10 * humidity_term + temperature_term
    drying_decay, wetting_decay = compute_daily_decay(rh / 100), compute_daily_decay(1 - rh / 100)
    dmc_drying = 1.894e-4 * (np.maximum(temp, -1.1) + 1.1) * (100 - rh) * day_length_h
    dc_drying = np.maximum(0.36 * (np.maximum(temp, -2.8) + 2.8) + day_length_factor, 0) / 2
    terms = np.column_stack(
        [rain, drying_equilibrium, wetting_equilibrium, drying_decay, wetting_decay, dmc_drying, dc_drying]
    )
    states = np.empty((4, len(rain)))
    if len(rain) < _MIN_COMPILED_DAY_COUNT:
        _run_recurrence(terms, gap_days, initial_states, states)
    else:
        with defer_blas_import():
            _compile_recurrence()(terms, gap_days, initial_states, states)
    ffmc, dmc, dc, provisional_days = states
    return MoistureCodes(ffmc, dmc, dc, provisional_days > 0)


@functools.cache
def _compile_recurrence() -> Callable[[Floats, NDArray[np.int64], Floats, Floats], None]:
    return cached_njit(_run_recurrence)


def _run_recurrence(
    terms: Floats, gap_days: NDArray[np.int64], initial_states: Floats, states: Floats
) -> None:
    """Evaluate the equations that depend on the previous day, and write one column of `states` per day."""
    station_index = -1
    ffmc = dmc = dc = provisional_days = 0.0
    for day in range(len(gap_days)):
        rain, drying_equilibrium, wetting_equilibrium, drying_decay, wetting_decay, dmc_drying, dc_drying = (
            terms[day]
        )
        if gap_days[day] < 0:
            station_index += 1
            ffmc, dmc, dc, provisional_days = initial_states[station_index]
        elif gap_days[day] > SPIN_UP_DAYS:
            ffmc, dmc, dc = DEFAULT_START_CODES
        provisional_days += _PROVISIONAL_DAYS_PER_MISSING_DAY * max(gap_days[day], 0)
        provisional_days = min(SPIN_UP_DAYS, provisional_days)

        moisture = 147.2 * (101 - ffmc) / (59.5 + ffmc)
        if rain > 0.5:
            net_rain = rain - 0.5
            absorbed = 42.5 * net_rain * math.exp(-100 / (251 - moisture)) * (1 - math.exp(-6.93 / net_rain))
            correction = 0.0015 * max(moisture - 150, 0) ** 2 * math.sqrt(net_rain)
            moisture = min(250.0, moisture + absorbed + correction)
        if moisture > drying_equilibrium:
            moisture = drying_equilibrium + (moisture - drying_equilibrium) * drying_decay
        elif moisture < wetting_equilibrium:
            moisture = wetting_equilibrium - (wetting_equilibrium - moisture) * wetting_decay
        ffmc = min(101.0, 59.5 * (250 - moisture) / (147.2 + moisture))

        if rain > 1.5:
            net_rain = 0.92 * rain - 1.27
            if dmc <= 33:
                slope = 100 / (0.5 + 0.3 * dmc)
            else:
                slope = 14 - 1.3 * math.log(dmc) if dmc <= 65 else 6.2 * math.log(dmc) - 17.2
            # The constants are rounded as in the report's program, which generated its reference table.
            moisture_above_20 = 280 / math.exp(0.023 * dmc) + 1000 * net_rain / (48.77 + slope * net_rain)
            dmc = max(0.0, 43.43 * (5.6348 - math.log(moisture_above_20)))
        dmc += dmc_drying

        if rain > 2.8:
            dc = max(0.0, 400 * math.log(800 / (800 * math.exp(-dc / 400) + 3.937 * (0.83 * rain - 1.27))))
        dc += dc_drying

        states[0, day], states[1, day], states[2, day], states[3, day] = ffmc, dmc, dc, provisional_days
        provisional_days = max(0.0, provisional_days - 1)


def compute_isi(ffmc: Floats, wind: Floats) -> Floats:
    """Compute the Initial Spread Index from `ffmc` and `wind` in km/h."""
    moisture = 147.2 * (101 - ffmc) / (59.5 + ffmc)
    moisture_factor = 91.9 * np.exp(-0.1386 * moisture) * (1 + moisture**5.31 / 4.93e7)
    return np.asarray(0.208 * np.exp(0.05039 * wind) * moisture_factor)


def compute_bui(dmc: Floats, dc: Floats) -> Floats:
    """Compute the Buildup Index from `dmc` and `dc`."""
    dc_weight = 0.8 * dc / np.maximum(dmc + 0.4 * dc, 1e-12)
    high_dmc_bui = dmc - (1 - dc_weight) * (0.92 + (0.0114 * dmc) ** 1.7)
    return np.maximum(np.where(dmc <= 0.4 * dc, dmc * dc_weight, high_dmc_bui), 0)


def compute_fwi(isi: Floats, bui: Floats) -> Floats:
    """Compute the Fire Weather Index from `isi` and `bui`."""
    duff_factor = np.where(bui <= 80, 0.626 * bui**0.809 + 2, 1000 / (25 + 108.64 * np.exp(-0.023 * bui)))
    intensity = 0.1 * isi * duff_factor
    return np.where(
        intensity > 1, np.exp(2.72 * (0.434 * np.log(np.maximum(intensity, 1))) ** 0.647), intensity
    )
