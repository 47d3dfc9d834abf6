"""Conversion of one table, whether long, wide or one reading per row, to time, station and channels."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from fuzzymote.errors import FuzzymoteError, format_suggestion
from fuzzymote.quantities import normalise_unit, normalise_words
from fuzzymote.tables.names import POSSIBLE_STATION_COLUMN_NAMES, normalise_key
from fuzzymote.tables.table import Table

KEY_COLUMNS = ("time", "station")
COORDINATE_PATTERNS = {
    "lat": "lat|latitude|breedte(graad)?|breite(ngrad)?",
    "lon": "lon|long|lng|longitude|lengte(graad)?|lange(ngrad)?",
    "x": "x|x m|easting",
    "y": "y|y m|northing",
}

# Numeric columns that describe the station, and are therefore not channels.
_METADATA_PATTERN = re.compile(
    "|".join(
        [COORDINATE_PATTERNS["lat"], COORDINATE_PATTERNS["lon"], "timezone|utc offset|elevation|altitude"]
    )
)
# Names of the column that gives the channel, in a table of one reading per row.
_CHANNEL_COLUMN_NAMES = (
    "variable",
    "channel",
    "parameter",
    "quantity",
    "measurement",
    "metric",
    "field",
    "obstype",
)
_MAX_PIVOT_CHANNEL_COUNT = 200


def require_times(table: Table) -> pd.Series[pd.Timestamp]:
    """Return the times of `table`. Raise FuzzymoteError, which names the flags to use, if it has none."""
    if (times := table.times()) is None:
        if (name := table.time_columns.get("timestamp")) and not table.options.start:
            raise FuzzymoteError(
                f"{table.path}: column {name!r} contains numbers, not dates; give --start if they are "
                f"elapsed seconds, or --unit '{name}=days' if they are a spreadsheet's dates"
            )
        raise FuzzymoteError(
            f"{table.path} has no dates; name them with --time-column, or give --start "
            "(and --period, unless a column contains elapsed seconds)"
        )
    return times


def reshape_table(table: Table, channels: Sequence[str] | None) -> pd.DataFrame:
    """Return `table` as `KEY_COLUMNS` followed by `channels`, which default to all measurements.

    Rows keep the table's order; a wide table repeats them once per station. `table.units` gains the units
    of channels that are not columns.
    """
    options, times = table.options, require_times(table)
    if options.wide:
        readings = table.numeric(None if channels == [options.wide] else channels)
        if options.wide in (*KEY_COLUMNS, *readings):
            raise FuzzymoteError(
                f"{table.path}: --wide {options.wide!r} is already the name of a column; give the channel "
                "another name, or omit --wide if the columns are not stations"
            )
        if len(units := {table.units[name] for name in readings if name in table.units}) == 1:
            table.units.setdefault(options.wide, units.pop())
        return (
            readings.set_index(times)
            .melt(var_name="station", value_name=options.wide, ignore_index=False)
            .reset_index()
        )
    stations = _find_stations(table, times)
    default_station = options.station_name or _strip_suffixes(table.path)
    keys = pd.DataFrame({"time": times, "station": default_station if stations is None else stations})
    channel_column = next(
        (name for name in table.names if normalise_words(name) in _CHANNEL_COLUMN_NAMES), None
    )
    if (
        channel_column
        and (value_column := table.find_column("value"))
        and not table.is_numeric(channel_column)
    ):
        return _pivot_readings(table, keys, channel_column, value_column, channels)
    metadata_columns = [name for name in table.names if _METADATA_PATTERN.fullmatch(normalise_words(name))]
    readings = table.numeric(channels, [*metadata_columns, None if stations is None else str(stations.name)])
    if reserved_names := set(KEY_COLUMNS) & set(readings):
        raise FuzzymoteError(
            f"{table.path}: {reserved_names.pop()!r} cannot be a channel; omit it from --columns"
        )
    return pd.concat([keys, readings], axis=1)


def _find_stations(table: Table, times: pd.Series[pd.Timestamp]) -> pd.Series[str] | None:
    """Return each row's station, or None if `table` does not identify stations."""
    if table.station_column:
        return table.parse_names(table.station_column)
    names = [name for name in table.names if name not in table.time_columns.values()]
    likely_columns = [name for name in names if normalise_words(name) in POSSIBLE_STATION_COLUMN_NAMES]
    duplicate_count = times.dropna().duplicated().sum()
    if duplicate_count * 5 < len(table):
        candidates = (table.parse_names(name) for name in likely_columns if not table.is_numeric(name))
        return next((stations for stations in candidates if stations.nunique() == 1), None)
    # Many times are duplicated, so search for a column that makes the rows unique.
    text_columns = [name for name in names if name not in likely_columns and not table.is_numeric(name)]
    for stations in (table.get_section_titles(), *map(table.parse_names, likely_columns + text_columns)):
        if (
            stations is None
            or stations.nunique() * 2 > len(table) > 100
            or normalise_words(str(stations.name)) in _CHANNEL_COLUMN_NAMES
        ):
            continue
        if pd.DataFrame({"time": times, "station": stations}).duplicated().sum() * 5 < duplicate_count:
            source = f"column {stations.name}" if stations.name else "the titles"
            table.notes.append(f"stations taken from {source} (--station-column names another)")
            return stations
    return None


def _strip_suffixes(path: Path) -> str:
    return re.sub(r"(?i)(\.(csv|tsv|txt|dat|log|xlsx?|ods|parquet))?(\.(gz|bz2|zst))?$", "", path.name)


def _pivot_readings(
    table: Table, keys: pd.DataFrame, channel_column: str, value_column: str, channels: Sequence[str] | None
) -> pd.DataFrame:
    """Add a column per channel to `keys`. Each row has one reading; rows with equal keys are merged later."""
    row_channels, values = table.parse_names(channel_column), table.parse_numbers(value_column)
    names_by_key = {normalise_key(name): name for name in row_channels.dropna().unique()}
    row_units = table.parse_names(unit_column) if (unit_column := table.find_column("unit")) else None
    if len(names_by_key) > _MAX_PIVOT_CHANNEL_COUNT and not channels:
        raise FuzzymoteError(f"{table.path} has {len(names_by_key):,} channels; choose some with --columns")
    for requested_name in channels or names_by_key:
        name = names_by_key.get(normalise_key(requested_name))
        if name is None:
            hint = format_suggestion(requested_name, names_by_key.values())
            raise FuzzymoteError(f"{table.path} has no channel {requested_name!r}; {hint}")
        keys[name] = np.where(row_channels == name, values, np.nan)
        if row_units is not None and len(units := row_units[row_channels == name].dropna().unique()):
            if len(units) > 1:
                raise FuzzymoteError(
                    f"{table.path}: {name} is in {' and '.join(units)}; convert it to one unit"
                )
            table.units[name] = normalise_unit(units[0]) or units[0]
    return keys
