"""Daily rain from per-sample amounts, running totals or rates."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fuzzymote.fire.canadian import Floats
from fuzzymote.fire.intervals import DAY_S, HOUR_S, DayIndex, IntervalSeries, Ints

# A day's rain is unknown if a smaller fraction of its readings is present.
_MIN_COVERAGE = 0.9
# A total above this that falls and then returns to its level is a dropout.
_DROPOUT_THRESHOLD_MM = 10


class DailyRain(NamedTuple):
    """Each day's rain, and the fraction of its readings that are present."""

    amounts_mm: Floats  # NaN if the coverage is insufficient
    coverage: Floats


def compute_increments(previous_totals: Floats, totals: Floats) -> Floats:
    """Return the rain between `previous_totals` and `totals` of a running total.

    A decrease of more than half is a reset, and a smaller one is noise.
    """
    return np.where(totals < previous_totals / 2, totals, np.maximum(totals - previous_totals, 0))


def _is_dropout(previous_totals: Floats, totals: Floats, next_totals: Floats) -> NDArray[np.bool_]:
    """Return where `totals` drop and then recover. As a reset, the recovery would count as heavy rain."""
    has_dropped = (previous_totals > _DROPOUT_THRESHOLD_MM) & (totals < previous_totals / 2)
    return np.asarray(
        has_dropped & (next_totals >= previous_totals) & (next_totals <= 1.05 * previous_totals)
    )


def _fill_dropouts(totals: Floats, stations: Ints) -> Floats:
    """Return `totals` with each run of dropout values replaced by the preceding total."""
    is_run_start = (np.diff(totals, prepend=np.nan) != 0) | (np.diff(stations, prepend=-1) != 0)
    levels, run_stations = totals[is_run_start], stations[is_run_start]
    is_dropout = _is_dropout(levels[:-2], levels[1:-1], levels[2:]) & (run_stations[:-2] == run_stations[2:])
    levels[1:-1] = np.where(is_dropout, levels[:-2], levels[1:-1])
    return np.asarray(levels[np.cumsum(is_run_start) - 1])


def _convert_totals(channel: IntervalSeries) -> tuple[Floats, Floats]:
    """Return the rain of each interval's first reading, and of the entire interval, from a running total."""
    first, last, minimum, maximum = (channel.get_statistic(name) for name in ("first", "last", "min", "max"))
    valid_rows = np.flatnonzero(~np.isnan(first + last))
    endpoints = np.column_stack([first, last])
    filled = _fill_dropouts(endpoints[valid_rows].ravel(), channel.stations[valid_rows].repeat(2)).reshape(
        -1, 2
    )
    has_dropout = np.zeros(len(first), bool)
    has_dropout[valid_rows] = (filled != endpoints[valid_rows]).any(axis=1)
    endpoints[valid_rows] = filled
    first, last = endpoints.T
    first_mm = np.full(len(first), np.nan)
    has_predecessor = np.diff(channel.stations[valid_rows], prepend=-1) == 0
    increments_mm = compute_increments(np.roll(last[valid_rows], 1), first[valid_rows])
    first_mm[valid_rows] = np.where(has_predecessor, increments_mm, 0)
    has_reset = (last < maximum / 2) | (minimum < first / 2) | ((last < maximum) & (minimum < maximum / 2))
    has_reset &= ~has_dropout & ~_is_dropout(first, minimum, last)
    before_reset_mm = np.where(last < maximum, maximum - first, 0)
    later_mm = np.where(has_reset, before_reset_mm + last, np.maximum(last - first, 0))
    return first_mm, first_mm + later_mm


def compute_daily_rain(channel: IntervalSeries, day_index: DayIndex) -> DailyRain:
    """Sum `channel`, which is rain, rain_total or rain_rate, up to the noon of each row of `day_index`."""
    periods_s = channel.estimate_periods_s(day_index.station_count)
    stations, days = channel.stations, channel.start_s // DAY_S
    if channel.quantity == "rain_total":
        first_mm, amounts_mm = _convert_totals(channel)
    else:
        first_mm = channel.get_statistic("first")
        # The product is NaN if either extreme is implausible, which invalidates the sum.
        amounts_mm = channel.get_statistic("sum") + 0 * (
            channel.get_statistic("min") + channel.get_statistic("max")
        )
        if channel.quantity == "rain_rate":
            first_mm, amounts_mm = (rates * periods_s[stations] / HOUR_S for rates in (first_mm, amounts_mm))
    counts, amounts_mm = np.where(np.isnan(amounts_mm), 0, channel.counts), np.nan_to_num(amounts_mm)
    # A reading measures the rain before it. The noon reading therefore belongs to the day that ends at that
    # noon, and the rest of its interval to the next day.
    noon_rows = channel.find_noon_intervals(np.where(counts > 0, first_mm, np.nan))
    noon_rows = noon_rows[channel.start_s[noon_rows] % DAY_S < periods_s[stations[noon_rows]]]
    amounts_mm[noon_rows] -= first_mm[noon_rows]
    counts[noon_rows] -= 1

    def sum_by_day(interval_values: Floats, noon_values: Floats) -> Floats:
        interval_sums = day_index.sum_by_day(stations, days + 1, interval_values)
        return interval_sums + day_index.sum_by_day(stations[noon_rows], days[noon_rows], noon_values)

    daily_mm = sum_by_day(amounts_mm, first_mm[noon_rows])
    coverage = sum_by_day(counts, np.ones(len(noon_rows))) * periods_s[day_index.stations] / DAY_S
    return DailyRain(np.where(coverage >= _MIN_COVERAGE, np.maximum(daily_mm.round(6), 0), np.nan), coverage)
