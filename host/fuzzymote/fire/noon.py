"""Inference of local standard noon for a recording without a named time zone."""

import numpy as np
import pandas as pd

_NORTHERN_SUMMER_MONTHS = {4, 5, 6, 7, 8, 9, 10}
_SOUTHERN_SUMMER_MONTHS = {10, 11, 12, 1, 2, 3}


def infer_standard_offsets(locations: pd.DataFrame, times: pd.Series[pd.Timestamp]) -> pd.Series[float]:
    """Return each station's standard-time UTC offset in hours, or NaN if its times state no zone.

    `locations` is `Recording.locations`. Times in UTC take the offset of the longitude. A constant offset
    ahead of the longitude is taken as summer time if all `times` are in summer.
    """
    offsets_h, max_offsets_h = locations["min_offset_h"], locations["max_offset_h"]
    solar_offsets_h = (((locations["lon"] + 180) % 360 - 180) / 15).round()
    is_utc = (offsets_h == 0) & (max_offsets_h == 0) & solar_offsets_h.notna()
    months = set(times.dt.month.unique())
    is_summer = np.where(
        locations["lat"] < 0, months <= _SOUTHERN_SUMMER_MONTHS, months <= _NORTHERN_SUMMER_MONTHS
    )
    is_summer_time = (offsets_h == max_offsets_h) & (offsets_h > solar_offsets_h) & is_summer & ~is_utc
    return offsets_h.mask(is_utc, solar_offsets_h).mask(is_summer_time, offsets_h - 1)


def is_noon_cool(local_times: pd.Series[pd.Timestamp], temperatures: pd.Series[float]) -> bool:
    """Return whether `temperatures` around 12:00 in `local_times` are well below the daily mean.

    That indicates a wrong zone, such as UTC for a station in America.
    """
    hourly_means = temperatures.groupby(local_times.dt.hour.to_numpy()).mean().dropna()
    return len(hourly_means) >= 8 and bool(
        hourly_means.reindex([11, 12, 13]).mean() < hourly_means.mean() - 0.25 * np.ptp(hourly_means) - 0.5
    )
