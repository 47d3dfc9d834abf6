"""Daily fire weather from finer data: the readings at noon, standard time, and the preceding 24 hours' rain.

A reading is treated as a summary of a zero-length interval, so both inputs use the same code. Summaries
with an interval boundary at noon therefore give the same result as their readings.
"""

import datetime as dt
import math
from collections.abc import Mapping

import numpy as np
import pandas as pd

from fuzzymote.errors import FuzzymoteError
from fuzzymote.fire.canadian import Floats
from fuzzymote.fire.intervals import DAY_S, HOUR_S, STATISTICS, DayIndex, IntervalSeries, Ints
from fuzzymote.fire.rain import compute_daily_rain

# In order of preference.
RAIN_QUANTITIES = ("rain", "rain_total", "rain_rate")

# A day's rain is partial if a smaller fraction of its readings is present.
_FULL_COVERAGE = 0.98
# Without a reading after noon, the last one within this time before 12:00 is used.
_NOON_FALLBACK_S = HOUR_S
_GRASS_ROUGHNESS_M = 0.03


def scale_wind_to_10_m(wind: Floats, height_m: float) -> Floats:
    """Scale `wind` measured at `height_m` to 10 m, by the logarithmic profile over open grass.

    Raise FuzzymoteError unless `height_m` is from 0.5 to 200.
    """
    if not 0.5 <= height_m <= 200:
        raise FuzzymoteError(f"wind cannot be scaled from a height of {height_m:g} m; give 0.5 to 200")
    return wind * math.log(10 / _GRASS_ROUGHNESS_M) / math.log(height_m / _GRASS_ROUGHNESS_M)


def compute_humidity(temp: Floats, dew_point: Floats) -> Floats:
    """Compute relative humidity in % from `temp` and `dew_point` in °C, by the Magnus formula."""
    saturation = np.exp(17.625 * (dew_point / (243.04 + dew_point) - temp / (243.04 + temp)))
    return np.asarray(100 * np.minimum(saturation, 1))


def get_standard_offset(zone: dt.tzinfo, year: int) -> dt.timedelta:
    """Return the UTC offset of `zone` in `year` without summer time, in either hemisphere."""
    return min(zone.utcoffset(dt.datetime(year, month, 1)) or dt.timedelta() for month in (1, 7))


def _select_noon_values(channel: IntervalSeries, day_index: DayIndex) -> Floats:
    # The extra item receives the days that are outside the index.
    values = np.full(len(day_index) + 1, np.nan)
    first, last, last_s = channel.get_statistic("first"), channel.get_statistic("last"), channel.last_s
    fallback_rows = np.flatnonzero((last_s % DAY_S >= DAY_S - _NOON_FALLBACK_S) & ~np.isnan(last))
    day_rows = day_index.find_rows(channel.stations[fallback_rows], last_s[fallback_rows] // DAY_S + 1)
    is_last_of_day = np.diff(day_rows, append=-1) != 0
    values[day_rows[is_last_of_day]] = last[fallback_rows[is_last_of_day]]
    noon_rows = channel.find_noon_intervals(first)
    values[day_index.find_rows(channel.stations[noon_rows], channel.start_s[noon_rows] // DAY_S)] = first[
        noon_rows
    ]
    return values[:-1]


def _build_daily_weather(
    channels: dict[str, IntervalSeries], station_names: pd.Index, wind_height_m: float
) -> pd.DataFrame:
    day_index = DayIndex(list(channels.values()), len(station_names))
    all_missing = np.full(len(day_index), np.nan)
    temp, rh, dew_point, wind = (
        _select_noon_values(channels[quantity], day_index) if quantity in channels else all_missing
        for quantity in ("temperature", "humidity", "dew_point", "wind_speed")
    )
    rain = coverage = all_missing
    for quantity in RAIN_QUANTITIES:
        if quantity in channels:
            daily_rain, is_missing = compute_daily_rain(channels[quantity], day_index), np.isnan(rain)
            rain = np.where(is_missing, daily_rain.amounts_mm, rain)
            coverage = np.where(is_missing, daily_rain.coverage, coverage)
    return pd.DataFrame(
        {
            "station": station_names[day_index.stations],
            "date": day_index.days.astype("M8[D]").astype("M8[us]"),
            "temp": temp,
            "rh": np.where(np.isnan(rh), compute_humidity(temp, dew_point), rh),
            "wind": scale_wind_to_10_m(wind, wind_height_m),
            "rain": rain,
            "rain_partial": ~np.isnan(rain) & (coverage < _FULL_COVERAGE),
        }
    )


def _to_seconds_since_noon(times: pd.Series[pd.Timestamp], zone: dt.tzinfo) -> Ints:
    """Convert UTC `times` to seconds since noon on 1970-01-01, in the standard time of `zone`."""
    offset_s = get_standard_offset(zone, times.max().year).total_seconds() if len(times) else 0
    return times.to_numpy("M8[s]").view(np.int64) + int(offset_s) - DAY_S // 2


def daily_from_summaries(
    summaries: Mapping[str, pd.DataFrame],
    units: Mapping[str, str],
    zone: dt.tzinfo = dt.UTC,
    wind_height_m: float = 10,
) -> pd.DataFrame:
    """Reduce `summaries` to the daily weather that `ratings.rate` takes, with NaN for unknown values.

    `summaries` and `units` are keyed by quantity: temperature, humidity or dew_point, wind_speed, and rain,
    rain_total or rain_rate. Each frame has station, start and end (UTC, end exclusive, no overlaps), and the
    count, first, last, min, max and sum of the readings present. Noon is in the standard time of `zone`, and
    wind is scaled from `wind_height_m` to 10 m.
    """
    station_names = pd.Index(
        sorted({name for frame in summaries.values() for name in frame["station"].unique()})
    )
    channels = {}
    for quantity, frame in summaries.items():
        columns = {name: frame[name].to_numpy(np.float64) for name in ("count", *STATISTICS)}
        columns |= {name: _to_seconds_since_noon(frame[name], zone) for name in ("start", "end")}
        columns["station"] = station_names.get_indexer(pd.Index(frame["station"]))
        order = np.lexsort((columns["start"], columns["station"]))
        sorted_columns = {name: column[order] for name, column in columns.items()}
        channels[quantity] = IntervalSeries(sorted_columns, quantity, units[quantity])
    return _build_daily_weather(channels, station_names, wind_height_m)


def daily_from_readings(
    readings: pd.DataFrame, units: Mapping[str, str], zone: dt.tzinfo = dt.UTC, wind_height_m: float = 10
) -> pd.DataFrame:
    """Reduce `readings` to the daily weather that `ratings.rate` takes, with NaN for unknown values.

    `readings` has time (UTC), station, and a column named after each quantity in `units`. `zone` and
    `wind_height_m` are as for `daily_from_summaries`.
    """
    stations, station_names = pd.factorize(readings["station"], sort=True)
    times_s = _to_seconds_since_noon(readings["time"], zone)
    order = np.lexsort((times_s, stations))
    times_s = times_s[order]
    keys = {"station": stations[order], "start": times_s, "end": times_s, "count": np.ones(len(times_s))}
    channels = {}
    for quantity, unit in units.items():
        values = readings[quantity].to_numpy(np.float64)[order]
        channels[quantity] = IntervalSeries(keys | dict.fromkeys(STATISTICS, values), quantity, unit)
    return _build_daily_weather(channels, pd.Index(station_names), wind_height_m)
