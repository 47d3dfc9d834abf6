"""Creation of a site that has the stations and channels of a recording."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fuzzymote import quantities
from fuzzymote.errors import FuzzymoteError
from fuzzymote.fire import noon
from fuzzymote.site.config import MAX_DEVICE_COUNT, MAX_WINDOW_S, Site
from fuzzymote.site.create import (
    DEFAULT_MEMBER_COUNT,
    InitOptions,
    build_channel_table,
    build_device_tables,
    build_site_document,
    resolve_ranges,
    write_site,
)
from fuzzymote.site.template import format_site_toml
from fuzzymote.tables.names import normalise_key
from fuzzymote.tables.precision import infer_decimals
from fuzzymote.tables.recording import Recording
from fuzzymote_math.counts import MAX_COUNT
from fuzzymote_math.protocol.readings import MAX_CHANNELS

_MAX_DURATION_YEARS = 30
_DEFAULT_SAMPLE_PERIOD_S = 300
_MAX_DECIMALS = 9
_MIN_RANGE_STEP_COUNT = 20
_MAX_LISTED_STATION_COUNT = 8


def create_site_from_recording(
    site_directory: Path, recording: Recording, positions: pd.DataFrame | None, options: InitOptions
) -> tuple[Site, list[str]]:
    """Create a site with `options` in `site_directory`, holding a copy of `recording`.

    `positions` is the table of a stations file. Return the site, and warnings about what was assumed.
    """
    warnings: list[str] = []
    if len(recording.channels) > MAX_CHANNELS:
        raise FuzzymoteError(
            f"the recording has {len(recording.channels)} channels, and a site at most {MAX_CHANNELS}; "
            f"choose with --columns from {', '.join(recording.channels[:20])}, "
            "or use --wide if each column is a station"
        )
    frame = _truncate_to_seconds(recording.frame, warnings)
    station_names = sorted(frame["station"].unique())
    if (station_count := len(station_names)) >= MAX_DEVICE_COUNT:
        raise FuzzymoteError(
            f"the recording has {station_count:,} stations, over the limit of {MAX_DEVICE_COUNT:,} devices"
        )
    first_time, last_time = frame["time"].min(), frame["time"].max()
    if last_time.year - first_time.year > _MAX_DURATION_YEARS:
        raise FuzzymoteError(
            f"the recording runs from {first_time:%Y-%m-%d} to {last_time:%Y-%m-%d}, "
            f"over the limit of {_MAX_DURATION_YEARS} years"
        )
    locations = recording.merge_locations(positions)
    if positions is None:
        is_valid = (locations["lat"].abs() <= 90) & (locations["lon"].abs() <= 360)
        valid_locations = locations.loc[is_valid, ["lat", "lon"]]
        positions = valid_locations.reset_index(names="station") if len(valid_locations) else None
    head_count = _choose_head_count(station_count) if options.head_count is None else options.head_count
    devices = build_device_tables(_build_station_tables(station_names, positions, warnings), head_count)
    channels = _build_channel_tables(recording, options, warnings)
    zone_name = options.timezone or _infer_zone_name(frame, locations, channels, warnings)
    document = build_site_document(
        site_directory,
        options,
        zone_name,
        first_time.to_pydatetime(),
        _infer_sample_period_s(frame),
        channels,
        devices,
    )
    return write_site(site_directory, format_site_toml(document), frame), warnings


def _choose_head_count(station_count: int) -> int:
    required_count = math.ceil(station_count / DEFAULT_MEMBER_COUNT) - (station_count < 3)
    return max(required_count, min(3, station_count // 3))


def _infer_sample_period_s(frame: pd.DataFrame) -> int:
    intervals_s = frame.groupby("station")["time"].diff().dt.total_seconds().dropna()
    if not len(intervals_s):
        return _DEFAULT_SAMPLE_PERIOD_S
    return min(int(intervals_s.quantile(0.5, "lower")), MAX_WINDOW_S)


def _infer_zone_name(
    frame: pd.DataFrame, locations: pd.DataFrame, channels: dict[str, Any], warnings: list[str]
) -> str:
    """Return UTC, or if the site may rate fire danger, the standard time in which `fwi` would take noon."""
    names_by_quantity = {table.get("quantity"): name for name, table in reversed(channels.items())}
    if not {"temperature", "wind_speed"} <= set(names_by_quantity):
        return "UTC"
    offsets = noon.infer_standard_offsets(locations, frame["time"]).dropna()
    offset_hours = max(-12, round(offsets.median())) if len(offsets) else 0
    if offset_hours:
        warnings.append(
            f"The site's clock is taken as UTC{offset_hours:+} all year (--timezone names its zone)."
        )
    local_times = frame["time"] + pd.Timedelta(hours=offset_hours)
    if noon.is_noon_cool(local_times, frame[names_by_quantity["temperature"]]):
        warnings.append(
            "12:00 on the site's clock is the cool of the day, so fire danger would be understated; "
            "set `timezone` in site.toml to the stations' own."
        )
    return f"Etc/GMT{-offset_hours:+}" if offset_hours else "UTC"  # these names have the sign reversed


def _truncate_to_seconds(frame: pd.DataFrame, warnings: list[str]) -> pd.DataFrame:
    frame = frame.assign(time=frame["time"].dt.floor("s"))
    is_duplicate = frame.duplicated(["time", "station"])
    if duplicate_count := int(is_duplicate.sum()):
        warnings.append(f"Left out {duplicate_count:,} rows: a node takes at most one sample a second.")
    return frame[~is_duplicate]


def _build_station_tables(
    station_names: list[str], positions: pd.DataFrame | None, warnings: list[str]
) -> dict[str, dict[str, Any]]:
    if positions is None:
        return {name: {} for name in station_names}
    coordinates = {
        normalise_key(row.pop("station")): {str(axis): value for axis, value in row.items()}
        for row in positions.to_dict("records")
    }
    missing_names = [name for name in station_names if normalise_key(name) not in coordinates]
    if missing_names == station_names:
        raise FuzzymoteError(
            f"the stations file names none of the recording's stations, such as {station_names[0]!r}"
        )
    if missing_names:
        suffix = " and more" if len(missing_names) > _MAX_LISTED_STATION_COUNT else ""
        warnings.append(
            f"There is no position for {', '.join(missing_names[:_MAX_LISTED_STATION_COUNT])}{suffix}."
        )
    return {name: coordinates.get(normalise_key(name), {}) for name in station_names}


def _build_channel_tables(recording: Recording, options: InitOptions, warnings: list[str]) -> dict[str, Any]:
    ranges = resolve_ranges(options, recording.channels)
    inferred_quantities = {name: recording.infer_quantity(name) for name in recording.channels}
    warnings += quantities.describe_assumed_units(inferred_quantities, recording.units)
    tables = {
        name: _infer_channel_table(recording, name, inferred, ranges.get(name), warnings)
        for name, inferred in inferred_quantities.items()
    }
    unclustered_names = [
        name
        for name, inferred in inferred_quantities.items()
        if inferred and name not in ranges and not quantities.QUANTITIES[inferred.quantity].is_clustered
    ]
    if unclustered_names and len(unclustered_names) < len(tables):
        warnings.append(
            f"Stored but not clustered: {', '.join(unclustered_names)} (a --range, or `clustered = true`, "
            "includes one)."
        )
        for name in unclustered_names:
            tables[name] |= {"clustered": False, "jump": 0}
    return tables


def _infer_channel_table(
    recording: Recording,
    name: str,
    inferred: quantities.QuantityUnit | None,
    bounds: tuple[float, float] | None,
    warnings: list[str],
) -> dict[str, Any]:
    values = recording.frame[name].dropna().to_numpy()
    quantity, unit = inferred or ("", recording.units.get(name, ""))
    if quantity and not unit:
        warnings.append(
            f"{name} states no unit, so it gets no fire rating; `--unit {name}=km/h` or m/s settles it."
        )
    if bounds:
        low, high = bounds
    elif quantity:
        low, high = quantities.get_clustering_range(quantity, unit)
    else:
        low, high = _infer_range(values)
        warnings.append(
            f"{name} is not a known quantity; its range is taken as {low:g} to {high:g} (--range sets it)."
        )
    # The step must represent the values exactly and resolve the range, unless the counts would overflow.
    min_decimals = max(infer_decimals(values), math.ceil(math.log10(_MIN_RANGE_STEP_COUNT / (high - low))))
    max_magnitude = max(abs(low), abs(high), float(abs(values).max(initial=0)))
    decimals = min(min_decimals, _MAX_DECIMALS, math.floor(math.log10(MAX_COUNT / max_magnitude)))
    if outside_count := int(((values < low) | (values > high)).sum()):
        warnings.append(
            f"{outside_count:,} readings of {name} lie outside {low:g} to {high:g}: stored whole, "
            "clipped for clustering."
        )
    return build_channel_table(quantity, unit, decimals, (low, high))


def _infer_range(values: NDArray[np.float64]) -> tuple[float, float]:
    """Return round bounds around nearly all `values`, with a margin of a tenth for later ones."""
    low, high = np.quantile(values, [0.001, 0.999]) if len(values) else (0, 1)
    width = high - low or abs(high) or 1
    decimals = 1 - math.floor(math.log10(width))
    padded_low = low - width / 10 if low < 0 else max(low - width / 10, 0)
    padded_high = high + width / 10
    factor = 10**decimals
    return (
        round(math.floor(padded_low * factor) / factor, decimals),
        round(math.ceil(padded_high * factor) / factor, decimals),
    )
