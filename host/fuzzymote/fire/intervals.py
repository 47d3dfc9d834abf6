"""Interval summaries of one quantity, and the index of the days that they cover.

All times are seconds since a noon in standard time, so `time_s // DAY_S` numbers the days from noon to noon.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fuzzymote.errors import FuzzymoteError
from fuzzymote.fire.canadian import Floats
from fuzzymote.quantities import QUANTITIES, convert

type Ints = NDArray[np.int64]

HOUR_S, DAY_S = 3600, 86_400
STATISTICS = ("first", "last", "min", "max", "sum")
# The noon reading is the first within this time after 12:00.
_NOON_WINDOW_S = 2 * HOUR_S
_MAX_YEAR_COUNT = 150


class IntervalSeries:
    """Summaries of `quantity` in `unit`, sorted by station, then time.

    `columns` has station (an index), start, end (exclusive), count and `STATISTICS`.
    """

    def __init__(self, columns: Mapping[str, NDArray[np.generic]], quantity: str, unit: str) -> None:
        self._columns, self._unit, self.quantity = columns, unit, quantity
        self.stations, self.start_s, self.end_s = (
            np.asarray(columns[name], np.int64) for name in ("station", "start", "end")
        )
        self.counts = np.asarray(columns["count"], np.float64)

    @property
    def last_s(self) -> Ints:
        """The last second of each interval."""
        return np.asarray(np.maximum(self.start_s, self.end_s - 1))

    def get_statistic(self, name: str) -> Floats:
        """Return the statistic `name` in the standard unit, with NaN for missing or implausible values."""
        quantity = QUANTITIES[self.quantity]
        # Unlike `to_standard_unit`, `convert` rejects an empty unit: an unknown wind unit is not km/h.
        values = convert(
            np.asarray(self._columns[name], np.float64), quantity.name, self._unit, quantity.unit
        )
        low, high = quantity.plausible_range
        return np.where(
            (self.counts > 0) & (values >= low) & ((values <= high) | (name == "sum")), values, np.nan
        )

    def estimate_periods_s(self, station_count: int) -> Floats:
        """Return the sampling period of each of `station_count` stations.

        It is based on the median step between intervals if most steps equal that, else on the mean step.
        """
        steps_s = np.where(np.diff(self.stations, append=-1) == 0, np.diff(self.start_s, append=0), np.nan)
        counts = np.where(self.counts > 0, self.counts, np.nan)
        medians = (
            pd.DataFrame({"step": steps_s, "count": counts})
            .groupby(self.stations)
            .median()
            .reindex(range(station_count))
        )
        median_steps_s = medians["step"].to_numpy()
        is_contiguous = steps_s <= 10 * median_steps_s[self.stations]  # a longer step is an outage

        def sum_by_station(weights: Floats | NDArray[np.bool_]) -> Floats:
            return np.asarray(np.bincount(self.stations, weights, station_count), np.float64)

        step_counts = sum_by_station(is_contiguous)
        is_regular = sum_by_station(steps_s == median_steps_s[self.stations]) * 2 > step_counts
        mean_steps_s = sum_by_station(np.where(is_contiguous, steps_s, 0)) / np.maximum(step_counts, 1)
        return np.asarray(np.where(is_regular, median_steps_s, mean_steps_s) / medians["count"].to_numpy())

    def find_noon_intervals(self, first_values: Floats) -> NDArray[np.intp]:
        """Return indices of intervals that start with a noon reading, ignoring NaN `first_values`."""
        candidates = np.flatnonzero((self.start_s % DAY_S < _NOON_WINDOW_S) & ~np.isnan(first_values))
        stations, days = self.stations[candidates], self.start_s[candidates] // DAY_S
        return np.compress((np.diff(stations, prepend=-1) != 0) | (np.diff(days, prepend=0) != 0), candidates)


class DayIndex:
    """One row per station and noon within the time span of that station's `channels`.

    `stations` and `days` give each row's station index and day number.
    """

    def __init__(self, channels: list[IntervalSeries], station_count: int) -> None:
        first_s, last_s = np.full(station_count, 1 << 40), np.full(station_count, -(1 << 40))
        for channel in channels:
            np.minimum.at(first_s, channel.stations, channel.start_s)
            np.maximum.at(last_s, channel.stations, channel.last_s)
        self.station_count = station_count
        self._first_days = (first_s - _NOON_WINDOW_S) // DAY_S + 1
        self._day_counts = np.maximum(last_s // DAY_S - self._first_days + 1, 0)
        if (max_day_count := self._day_counts.max(initial=0)) > 366 * _MAX_YEAR_COUNT:
            raise FuzzymoteError(
                f"a station's times span {max_day_count:,} days, over {_MAX_YEAR_COUNT} years; "
                "fix the wrong date"
            )
        self._first_rows = np.cumsum(self._day_counts) - self._day_counts
        self.stations = np.repeat(np.arange(station_count), self._day_counts)
        self.days = np.arange(len(self.stations)) - (self._first_rows - self._first_days)[self.stations]

    def __len__(self) -> int:
        return len(self.days)

    def find_rows(self, stations: Ints, days: Ints) -> Ints:
        """Return the row of each pair of `stations` and `days`, or `len(self)` if it is not indexed."""
        offsets = days - self._first_days[stations]
        is_indexed = (offsets >= 0) & (offsets < self._day_counts[stations])
        return np.where(is_indexed, self._first_rows[stations] + offsets, len(self))

    def sum_by_day(self, stations: Ints, days: Ints, values: Floats) -> Floats:
        """Return each row's sum of `values`, which belong to `stations` and `days`."""
        return np.asarray(np.bincount(self.find_rows(stations, days), values, len(self) + 1)[:-1], np.float64)
