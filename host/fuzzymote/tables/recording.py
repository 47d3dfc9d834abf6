"""Recordings, merged from any number of tables, and station position files."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fuzzymote import quantities
from fuzzymote.errors import FuzzymoteError
from fuzzymote.plurals import format_count
from fuzzymote.quantities import QuantityUnit, normalise_words
from fuzzymote.tables.names import POSSIBLE_STATION_COLUMN_NAMES, normalise_key
from fuzzymote.tables.options import DEFAULT_OPTIONS, TableOptions
from fuzzymote.tables.reader import read_table
from fuzzymote.tables.reshape import COORDINATE_PATTERNS, KEY_COLUMNS, require_times, reshape_table
from fuzzymote.tables.table import Table

# The columns of `Recording.locations`, and how each is aggregated over a station's rows.
_LOCATION_AGGREGATIONS = {"lat": "first", "lon": "first", "min_offset_h": "min", "max_offset_h": "max"}
_CHANNEL_SLICE = slice(len(KEY_COLUMNS), None)


@dataclass
class Recording:
    """The readings of any number of stations, with their stated units and the reader's notes."""

    frame: pd.DataFrame  # time (UTC), station, a float column per channel; sorted by time, then station
    units: dict[str, str]  # by channel
    notes: list[str]
    rows_read: int = 0
    rows_used: int = 0
    # By station: lat, lon, and the range of its UTC offset, min_offset_h and max_offset_h. NaN if not stated.
    locations: pd.DataFrame = field(
        default_factory=lambda: pd.DataFrame(columns=list(_LOCATION_AGGREGATIONS), dtype=float)
    )

    @property
    def channels(self) -> list[str]:
        """The names of the channel columns."""
        return list(self.frame.columns[_CHANNEL_SLICE])

    def sort_by_station(self, channel: str) -> NDArray[np.float64]:
        """Return the readings of `channel` ordered by station, then time, for running-total detection."""
        order = np.argsort(pd.factorize(self.frame["station"])[0], kind="stable")
        return self.frame[channel].to_numpy(np.float64)[order]

    def infer_quantity(self, channel: str, alias: str | None = None) -> QuantityUnit | None:
        """Infer the quantity and unit of `channel`, or return None. `alias` overrides its name."""
        return quantities.infer_quantity(
            alias or channel, self.units.get(channel), self.sort_by_station(channel)
        )

    def merge_locations(self, positions: pd.DataFrame | None) -> pd.DataFrame:
        """Return `locations`, overridden by lat and lon in `positions`, which is from `read_stations`."""
        locations = self.locations.copy()
        if positions is not None and "lat" in positions:
            overrides = positions.groupby(positions["station"].map(normalise_key))[["lat", "lon"]].first()
            locations.update(overrides.reindex(locations.index.map(normalise_key)).set_axis(locations.index))
        return locations

    def format_usage(self) -> str:
        """Return one line that reports how many rows were used, and why any were omitted."""
        return "; ".join([f"Used {self.rows_used:,} of {format_count(self.rows_read, 'row')}", *self.notes])


def read_recording(
    paths: Sequence[Path] | Path | str,
    columns: Sequence[str] | None = None,
    options: TableOptions = DEFAULT_OPTIONS,
) -> Recording:
    """Read the files at `paths` with `options`, and merge them into one recording.

    `columns` selects the channels, and defaults to all measurements. Raise FuzzymoteError if a file is
    invalid or ambiguous, or if files disagree on a unit.
    """
    paths = [Path(paths)] if isinstance(paths, Path | str) else paths
    return build_recording((read_table(path, options) for path in paths), columns)


def build_recording(
    tables: Iterable[Table], columns: Sequence[str] | None, report_default_zone: bool = True
) -> Recording:
    """Merge the channels `columns` of `tables`, as `read_recording` does.

    With `report_default_zone`, add a note if times without a zone were taken as UTC.
    """
    recording = Recording(pd.DataFrame(), {}, [])
    frames, locations = [], []
    spellings: dict[str, str] = {}
    file_names_by_note: dict[str, list[str]] = {}
    for table in tables:
        frame = reshape_table(table, list(columns) if columns else None)
        locations.append(_read_locations(table, frame["station"]))
        if report_default_zone and table.get_local_times() is None:
            table.notes.append("times state no zone and are taken as UTC (--zone names another)")
        channels = {
            name: spellings.setdefault(normalise_key(name), name) for name in frame.columns[_CHANNEL_SLICE]
        }
        for name, channel in channels.items():
            if (unit := table.units.get(name)) and recording.units.setdefault(channel, unit) != unit:
                raise FuzzymoteError(
                    f"{table.path}: {name} is in {unit}, but earlier in {recording.units[channel]}; "
                    "convert one of the files"
                )
        has_keys = (frame["time"].notna() & frame["station"].notna()).to_numpy()
        if len(keyless_rows := np.flatnonzero(~has_keys[: len(table)])):
            table.notes.append(
                f"left out {format_count(len(keyless_rows), 'row')} without a time or station, "
                f"first on line {table.lines[keyless_rows[0]]}"
            )
            frame = frame[has_keys]
        frames.append(frame.rename(columns=channels))
        recording.rows_read += len(table) + table.excluded_row_count
        recording.rows_used += len(table) - len(keyless_rows)
        for note in table.notes:
            file_names_by_note.setdefault(note, []).append(table.path.name)
    recording.notes = [
        note if len(file_names) == len(frames) else f"{', '.join(file_names)}: {note}"
        for note, file_names in file_names_by_note.items()
    ]
    if not recording.rows_used:
        raise FuzzymoteError(
            f"no row has both a time and a station ({recording.rows_read:,} read); "
            "check --time-column and --station-column"
        )
    recording.frame = _sort_and_merge_rows(pd.concat(frames, ignore_index=True), recording)
    recording.locations = pd.concat(locations).groupby(level=0).agg(_LOCATION_AGGREGATIONS)
    return recording


def _find_coordinate_columns(table: Table) -> dict[str, str]:
    """Return the first column of `table` for each of the axes lat, lon, x and y that it has."""
    return {
        axis: name
        for axis, pattern in COORDINATE_PATTERNS.items()
        for name in reversed(table.names)
        if re.fullmatch(pattern, normalise_words(name))
    }


def _read_locations(table: Table, stations: pd.Series[str]) -> pd.DataFrame:
    """Return the part of `Recording.locations` in `table`. For a wide table, `stations` repeats its rows."""
    local_times, coordinate_columns = table.get_local_times(), _find_coordinate_columns(table)
    offsets_h = np.full(len(table), np.nan)
    if local_times is not None:
        offsets_h = (local_times - require_times(table).to_numpy("M8[us]")) / np.timedelta64(1, "h")
    coordinates = {}
    for axis in {"lat", "lon"} & set(coordinate_columns):
        with suppress(FuzzymoteError):
            coordinates[axis] = table.parse_numbers(coordinate_columns[axis])
    if not coordinates and (local_times is None or (offsets_h == offsets_h[0]).all()):
        stations = stations.drop_duplicates()  # all rows are equal, so one per station is sufficient
    columns = {"min_offset_h": offsets_h, "max_offset_h": offsets_h} | coordinates
    resized = {name: np.resize(values, len(stations)) for name, values in columns.items()}
    frame = pd.DataFrame(resized, pd.Index(stations), list(_LOCATION_AGGREGATIONS), float)
    return frame.groupby(level=0).agg(_LOCATION_AGGREGATIONS)


def _sort_and_merge_rows(frame: pd.DataFrame, recording: Recording) -> pd.DataFrame:
    """Return `frame` sorted, with one row per time and station. Merges are reported in `recording`."""
    codes, names = pd.factorize(frame["station"], sort=True)
    codes_by_key: dict[str, int] = {}
    canonical_codes = np.array(
        [codes_by_key.setdefault(normalise_key(name), code) for code, name in enumerate(names)]
    )
    if len(codes_by_key) < len(names):
        codes = canonical_codes[codes]
        frame["station"] = names[codes]
    times_us = frame["time"].to_numpy("M8[us]").view(np.int64)
    intervals_us = np.diff(times_us)
    if ((intervals_us > 0) | ((intervals_us == 0) & (np.diff(codes) > 0))).all():
        return frame
    order = np.lexsort((codes, times_us))
    frame = frame.take(order).reset_index(drop=True)
    is_duplicate = np.append(False, (np.diff(times_us[order]) == 0) & (np.diff(codes[order]) == 0))
    return _merge_duplicates(frame, is_duplicate, recording) if is_duplicate.any() else frame


def _merge_duplicates(
    frame: pd.DataFrame, is_duplicate: NDArray[np.bool_], recording: Recording
) -> pd.DataFrame:
    """Merge each row marked in `is_duplicate` into its predecessor, keeping each channel's first reading."""
    groups = frame.iloc[:, _CHANNEL_SLICE].groupby(np.cumsum(~is_duplicate) - 1)
    has_conflict = (groups.max() > groups.min()).any(axis=1).to_numpy()
    keys = frame.loc[~is_duplicate, list(KEY_COLUMNS)].reset_index(drop=True)
    if conflict_count := int(has_conflict.sum()):
        time, station = keys.iloc[int(has_conflict.argmax())]
        description = (
            f"different readings share a time and station {format_count(conflict_count, 'time')}, "
            f"first {station} at {time:%Y-%m-%d %H:%M:%S}"
        )
        if conflict_count > max(2, len(keys) / 5):
            raise FuzzymoteError(
                f"{description}; name the stations with --station-column or the clock with --time-column"
            )
        recording.notes.append(f"{description}: kept the first (if summer time ended then, give --zone)")
    reading_counts = groups.count().max(axis=1).to_numpy()
    if dropped_count := int((reading_counts[reading_counts > 1] - 1).sum()):
        recording.rows_used -= dropped_count
        recording.notes.append(f"left out {format_count(dropped_count, 'repeated row')}")
    return pd.concat([keys, groups.first()], axis=1)


def read_stations(path: Path | str, options: TableOptions = DEFAULT_OPTIONS) -> pd.DataFrame:
    """Read the file at `path` as columns station, lat and lon, or station, x and y.

    Three columns without a header are station, x and y. `options` may be the recording's: only its encoding,
    decimal mark and station column are used. Raise FuzzymoteError for a missing or invalid position.
    """
    table = read_table(path, TableOptions(encoding=options.encoding, decimal=options.decimal))
    coordinate_columns = _find_coordinate_columns(table)
    axes = next((pair for pair in (("lat", "lon"), ("x", "y")) if set(pair) <= set(coordinate_columns)), None)
    if axes is None:
        if len(table.names) != 3 or table.get_heading(table.names[1]):
            raise FuzzymoteError(
                f"{path} needs columns named lat and lon, or x and y; it has {', '.join(table.names[:12])}"
            )
        axes, coordinate_columns = ("x", "y"), dict(zip("xy", table.names[1:], strict=True))
    candidates = [name for name in table.names if name not in coordinate_columns.values()]
    candidates.sort(
        key=lambda name: (
            normalise_words(name) not in POSSIBLE_STATION_COLUMN_NAMES,
            not table.get_heading(name),
        )
    )
    station_column = (
        table.find_column(options.station_column or "")
        or table.station_column
        or next(iter(candidates), None)
    )
    if station_column is None or station_column in coordinate_columns.values():
        raise FuzzymoteError(f"{path} has no column of station names; add one called station")
    positions = pd.DataFrame(
        {"station": table.parse_names(station_column)}
        | {axis: table.parse_numbers(coordinate_columns[axis]) for axis in axes}
    )
    _check_positions(table, positions)
    return positions.drop_duplicates(ignore_index=True)


def _check_positions(table: Table, positions: pd.DataFrame) -> None:
    """Raise FuzzymoteError if a row of `positions`, which was read from `table`, is incomplete or invalid."""

    def check_rows(is_invalid: pd.Series[bool], message_template: str) -> None:
        if is_invalid.any():
            row = int(is_invalid.to_numpy().argmax())
            message = message_template.format_map(positions.iloc[row].to_dict())
            raise FuzzymoteError(f"{table.format_location(row)}: {message}")

    check_rows(positions.isna().any(axis=1), "a name or coordinate is missing; fill it in or remove the line")
    if "lat" in positions:
        check_rows(
            (positions["lat"].abs() > 90) | (positions["lon"].abs() > 360),
            "latitude {lat:g} or longitude {lon:g} is out of range; name columns in metres x and y",
        )
    check_rows(
        positions["station"].duplicated() & ~positions.duplicated(),
        "station {station!r} has a second position; remove one",
    )
