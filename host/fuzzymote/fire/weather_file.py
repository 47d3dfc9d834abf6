"""Daily fire weather from files: selection of the columns, their units and the local noon."""

import datetime as dt
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from fuzzymote import quantities
from fuzzymote.errors import FuzzymoteError
from fuzzymote.fire import daily, noon
from fuzzymote.fire.rain import compute_increments
from fuzzymote.fire.ratings import WEATHER_QUANTITIES
from fuzzymote.quantities import QUANTITIES, QuantityUnit, normalise_words
from fuzzymote.tables.dates import parse_utc_offset, parse_zone
from fuzzymote.tables.options import TableOptions
from fuzzymote.tables.reader import Table, read_table
from fuzzymote.tables.recording import Recording, build_recording

# The quantities that can fill each role (a column of daily weather), in order of preference.
_QUANTITIES_BY_ROLE = {
    "temp": ("temperature",),
    "rh": ("humidity", "dew_point"),
    "wind": ("wind_speed",),
    "rain": daily.RAIN_QUANTITIES,
}
# Columns with these words are not instantaneous outdoor air readings, and are used only as a fallback.
_FALLBACK_NAME_PATTERN = re.compile(
    r"\b(ptemp|wtmp|globe|soil|water|panel|road|grass|indoor|inside|min|max|24)\b"
)
# These columns are in km/h in fuzzymote's layout and in the Canadian Forest Service's.
_KMH_COLUMN_NAMES = ("wind", "ws")
_NOTE_SUFFIXES = {"dew_point": ", dew point", "rain_total": ", running total"}
_MAX_DEW_POINT_C = 35.0  # the highest on record


@dataclass
class WeatherFile:
    """The daily weather read from one or more files, with a description of how it was read."""

    weather: pd.DataFrame  # the input of `ratings.rate`
    usage: str  # from `Recording.format_usage`
    positions: pd.DataFrame  # lat and lon by station; NaN if unknown
    notes: list[str]


def read_weather(
    paths: Sequence[Path],
    options: TableOptions,
    columns: Mapping[str, str | None],
    rain_quantity: str | None = None,
    wind_height_m: float = 10,
    positions: pd.DataFrame | None = None,
) -> WeatherFile:
    """Read the daily or finer weather in `paths` with `options`.

    `columns` may name the columns for temp, rh, wind and rain. `rain_quantity`, one of
    `daily.RAIN_QUANTITIES`, overrides the inferred one. Wind is scaled from `wind_height_m`, and `positions`
    is from `read_stations`. Raise FuzzymoteError if a column, a unit or the local noon is ambiguous.
    """
    if options.wide:
        raise FuzzymoteError(
            f"a wide table has one channel, and fire weather needs four; omit --wide {options.wide}"
        )
    tables = [read_table(path, options) for path in paths]
    names = _select_columns(tables[0], columns)
    recording = build_recording(tables, list(names.values()), report_default_zone=False)
    inferred = {role: _infer_role_quantity(recording, role, name) for role, name in names.items()}
    locations = recording.merge_locations(positions)
    is_daily = _is_daily(recording.frame)
    if rain_quantity:
        unit = inferred["rain"].unit.removesuffix("/h") + ("/h" if rain_quantity == "rain_rate" else "")
        inferred["rain"] = QuantityUnit(rain_quantity, unit)
    elif (
        is_daily
        and inferred["rain"].quantity == "rain_total"
        and not quantities.is_running_total(recording.sort_by_station(names["rain"]))
    ):
        # In a daily file, a column named "total" is the day's amount.
        inferred["rain"] = inferred["rain"]._replace(quantity="rain")
    inferred_by_column = {name: inferred[role] for role, name in names.items()}
    notes = [
        f"Read {_describe_columns(inferred_by_column)}, with the wind at {wind_height_m:g} m.",
        *quantities.describe_assumed_units(inferred_by_column, recording.units),
    ]

    units = dict(inferred.values())
    readings = recording.frame.rename(columns={name: inferred[role].quantity for role, name in names.items()})
    # --zone UTC identifies the file's clock, but not the stations' local time.
    zone = parse_zone(options.zone) if options.zone and parse_utc_offset(options.zone) != 0 else None
    if is_daily:
        # The maximum offset keeps a midnight in summer time on its own date.
        readings = _shift_times(readings, readings["station"].map(locations["max_offset_h"]).fillna(0))
        notes.append("Each row is taken as noon's weather; daily means would understate the danger.")
        weather = _convert_daily_rows(readings, units, wind_height_m)
    else:
        readings = _to_standard_time(readings, zone, locations, notes)
        weather = daily.daily_from_readings(readings, units, dt.UTC, wind_height_m)
    temp_name = names["temp"]
    stated_unit = quantities.find_stated_unit("temperature", temp_name, recording.units.get(temp_name))
    if not stated_unit and _is_likely_fahrenheit(inferred["temp"].unit, weather):
        raise FuzzymoteError(
            f"column {temp_name!r} looks like °F; give --unit '{temp_name}=F' (or =C if it is), "
            "and the units of the wind and the rain"
        )
    return WeatherFile(weather, recording.format_usage(), locations[["lat", "lon"]], notes)


def _select_columns(table: Table, explicit_names: Mapping[str, str | None]) -> dict[str, str]:
    """Return the column of `table` for each role, from `explicit_names` or else by detection."""
    names = {
        role: table.resolve_column(explicit_names.get(role) or _detect_column(table, role))
        for role in WEATHER_QUANTITIES
    }
    for name in names.values():
        if len(roles := [role for role in names if names[role] == name]) > 1:
            raise FuzzymoteError(
                f"column {name!r} is selected for {' and '.join(roles)}; "
                "check --temp, --rh, --wind and --rain"
            )
    return names


def _detect_column(table: Table, role: str) -> str:
    measurement_columns = table.find_measurement_columns()
    if len(measurement_columns) == len(WEATHER_QUANTITIES) and not any(map(table.get_heading, table.names)):
        return measurement_columns[list(WEATHER_QUANTITIES).index(role)]
    quantities_by_name = {
        name: inferred.quantity
        for name in table.names
        if (inferred := quantities.infer_quantity(name, table.units.get(name)))
    }
    matches: list[str] = []
    for quantity in _QUANTITIES_BY_ROLE[role]:
        matches = matches or [name for name in quantities_by_name if quantities_by_name[name] == quantity]
    exact_matches = [
        name for name in table.names if normalise_words(name) in (role, WEATHER_QUANTITIES[role])
    ]
    preferred_matches = [name for name in matches if not _FALLBACK_NAME_PATTERN.search(normalise_words(name))]
    matches = exact_matches or preferred_matches or matches
    if not matches:
        explanation = "; it is never taken as zero" if role in ("wind", "rain") else ""
        raise FuzzymoteError(f"{table.path} has no column for {role}{explanation}; name it with --{role}")
    if len(matches) > 1:
        raise FuzzymoteError(f"{table.path}: {role} could be {' or '.join(matches)}; choose with --{role}")
    return matches[0]


def _infer_role_quantity(recording: Recording, role: str, column: str) -> QuantityUnit:
    """Return the quantity and unit of `column`, which fills `role`. The unit is never empty."""
    inferred = recording.infer_quantity(column)
    if not inferred or inferred.quantity not in _QUANTITIES_BY_ROLE[role]:
        inferred = recording.infer_quantity(column, alias=role)
    if not inferred:
        quantity, stated_unit = WEATHER_QUANTITIES[role], recording.units.get(column)
        reason = f"is in {stated_unit}" if stated_unit else f"has values that are implausible for {quantity}"
        units = ", ".join(QUANTITIES[quantity].units)
        raise FuzzymoteError(f"column {column!r} {reason}; give --unit '{column}=UNIT' with one of {units}")
    if not inferred.unit and normalise_words(column) not in _KMH_COLUMN_NAMES:
        raise FuzzymoteError(
            f"column {column!r} states no unit, and m/s read as km/h would understate the danger; "
            f"give --unit '{column}=km/h', or m/s, mph or kn"
        )
    return inferred._replace(unit=inferred.unit or "km/h")


def _is_daily(readings: pd.DataFrame) -> bool:
    intervals = readings.groupby("station")["time"].diff().dropna()
    return not len(intervals) or bool(intervals.median() > pd.Timedelta(hours=20))


def _describe_columns(inferred_by_column: Mapping[str, QuantityUnit]) -> str:
    return ", ".join(
        f"{name} ({inferred.unit}{_NOTE_SUFFIXES.get(inferred.quantity, '')})"
        for name, inferred in inferred_by_column.items()
    )


def _shift_times(readings: pd.DataFrame, offsets_h: pd.Series[float]) -> pd.DataFrame:
    return readings.assign(time=readings["time"] + (offsets_h.to_numpy(np.float64) * 3600).astype("m8[s]"))


def _to_standard_time(
    readings: pd.DataFrame, zone: dt.tzinfo | None, locations: pd.DataFrame, notes: list[str]
) -> pd.DataFrame:
    """Shift `readings` to the standard time of `zone`, or else to an inferred one, reported in `notes`."""
    if zone:
        offset = daily.get_standard_offset(zone, readings["time"].max().year)
        return _shift_times(readings, pd.Series(offset / dt.timedelta(hours=1), readings.index))
    offsets_h = noon.infer_standard_offsets(locations, readings["time"])
    if offsets_h.notna().any():
        # Adding 0 turns -0.0 into 0.0.
        offset_list = ", ".join(
            f"UTC{offset_h + 0:+g}" for offset_h in sorted(offsets_h.dropna().unique())[:4]
        )
        notes.append(f"Standard time is taken as {offset_list} (--zone names another).")
    else:
        notes.append("The file's clock is taken as local standard time (--zone names its zone).")
    readings = _shift_times(readings, readings["station"].map(offsets_h.fillna(0)))
    if noon.is_noon_cool(readings["time"], readings["temperature"]):
        raise FuzzymoteError(
            "12:00 on this file's clock is in the cool part of the day, which would understate the danger; "
            "write UTC times with a Z, and give the stations' own zone, as in --zone America/Denver"
        )
    return readings


def _convert_daily_rows(
    readings: pd.DataFrame, units: Mapping[str, str], wind_height_m: float
) -> pd.DataFrame:
    """Convert `readings` that already have one row of noon weather per day to the input of `ratings.rate`."""
    values = {
        quantity: quantities.to_standard_unit(readings[quantity].to_numpy(), quantity, unit)
        for quantity, unit in units.items()
    }
    if "rain_total" in values:
        previous_totals = pd.Series(values["rain_total"]).groupby(readings["station"].to_numpy()).shift()
        values["rain"] = compute_increments(np.asarray(previous_totals, np.float64), values["rain_total"])
    if "rain" not in values:
        raise FuzzymoteError(
            "one rain rate per day does not determine the day's rain; name an amount with --rain"
        )
    if "humidity" not in values:
        values["humidity"] = daily.compute_humidity(values["temperature"], values["dew_point"])
    values["wind_speed"] = daily.scale_wind_to_10_m(values["wind_speed"], wind_height_m)
    keys = {"station": readings["station"], "date": readings["time"].dt.tz_localize(None).dt.floor("D")}
    return pd.DataFrame(keys | {role: values[quantity] for role, quantity in WEATHER_QUANTITIES.items()})


def _is_likely_fahrenheit(inferred_unit: str, weather: pd.DataFrame) -> bool:
    """Return whether `inferred_unit` is °F, or `weather` often implies an impossible dew point.

    Winter temperatures in °F are plausible as summer ones in °C, but not together with winter humidity.
    """
    temp, rh = weather[["temp", "rh"]].dropna().to_numpy().T
    is_impossible = rh > daily.compute_humidity(temp, np.full(len(temp), _MAX_DEW_POINT_C))
    return inferred_unit == "°F" or bool(is_impossible[rh <= 100].sum() > max(4, len(temp) / 5))
