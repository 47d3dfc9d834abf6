"""Conversion of a table's time columns to UTC."""

import datetime as dt
import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fuzzymote.errors import FuzzymoteError
from fuzzymote.quantities import normalise_words
from fuzzymote.tables import dates
from fuzzymote.tables.columns import Columns
from fuzzymote.tables.dates import DAY_US, SECOND_US, LocalTimes
from fuzzymote.tables.time_columns import TIME_PART_NAMES, TimeColumns, find_sample_cell

_SECONDS_PER_UNIT = {
    "days": 86_400,
    "ms": 0.001,
    "s": 1,
    "second": 1,
    "min": 60,
    "minute": 60,
    "h": 3600,
    "hour": 3600,
}
_UNIX_EPOCH = np.datetime64(0, "us")
# The Unix epoch as a spreadsheet's serial date.
_UNIX_EPOCH_SERIAL_DAYS = 25_569


class RowTimes(NamedTuple):
    """The time of each row of a table, with NaT for missing times."""

    utc: NDArray[np.datetime64]
    local: NDArray[np.datetime64] | None  # as written in the file; None if their zone is unknown


class TimeParser:
    """A parser of the `time_columns` of `columns`. `first_row_index` is the batch's offset in its file."""

    def __init__(self, columns: Columns, time_columns: TimeColumns, first_row_index: int) -> None:
        self._columns, self._time_columns, self._first_row_index = columns, time_columns, first_row_index
        self._options, self._batch_state = columns.options, columns.batch_state

    def parse_times(self) -> RowTimes | None:
        """Return each row's time, or None if the table has no dates. Times without a zone are taken as UTC.

        Raise FuzzymoteError for an invalid or ambiguous time.
        """
        local = self._parse_local_times()
        if local is None:
            return None
        self._batch_state.date_order = self._batch_state.date_order or local.date_order
        columns, zone, offsets_s = self._columns, self._find_stated_zone(), local.offsets_s
        zone_column = next(
            (name for name in columns.names if normalise_words(name) in ("timezone", "utc offset")), None
        )
        if (offsets_s is None or np.isnan(offsets_s).all()) and zone is None and zone_column:
            if columns.is_numeric(zone_column):
                offsets_h = columns.parse_numbers(zone_column)
                offsets_s = np.where(abs(offsets_h) <= 14, offsets_h * 3600, np.nan)
            elif len(zone_names := columns.parse_names(zone_column).dropna().unique()) == 1:
                zone = dates.parse_zone(zone_names[0])
        offsets_s = np.full(len(columns), np.nan) if offsets_s is None else offsets_s
        is_naive = np.isnan(offsets_s) & ~np.isnat(local.times)
        utc = local.times
        if offsets_s.any():
            utc = utc - np.nan_to_num(offsets_s * SECOND_US).astype("m8[us]")
        if not is_naive.any():
            return RowTimes(utc, local.times)
        if zone:
            naive_times = np.where(is_naive, local.times, np.datetime64("NaT", "us"))
            converted = dates.to_utc(naive_times, zone, self._get_station_keys, self._format_row)
            return RowTimes(np.where(is_naive, converted, utc), local.times)
        if np.nan_to_num(offsets_s).any():
            raise FuzzymoteError(
                f"{self._format_row(int(is_naive.argmax()))} states no offset, unlike other rows; give --zone"
            )
        return RowTimes(utc, None)

    def _format_row(self, row: int) -> str:
        text = " ".join(
            str(self._columns.get_cells(name)[row].as_py()) for name in self._time_columns.values()
        )
        return f"{self._columns.format_location(row)}: {text[:60]!r}"

    def _get_station_keys(self) -> pd.Series[str]:
        """Return a key per row that separates stations, as far as is possible without the times."""
        columns = self._columns
        text_columns = (
            name
            for name in columns.names
            if name not in self._time_columns.values() and not columns.is_numeric(name)
        )
        if name := columns.station_column or next(text_columns, None):
            return columns.parse_names(name).fillna("")
        return pd.Series("", range(len(columns)), "str")

    def _find_stated_zone(self) -> dt.tzinfo | None:
        """Return the zone from --zone, or else from a time column's heading or unit."""
        if self._options.zone:
            return dates.parse_zone(self._options.zone)
        for name in self._time_columns.values():
            heading = f"{self._columns.get_heading(name)} {self._columns.units.get(name, '')}".replace(
                "_", " "
            )
            for text in re.findall(r"\b(?:(?i:UTC|GMT) ?[-+][\d:]+|(?i:UTC|GMT)|[A-Z]{1,3}T\b)", heading):
                if dates.parse_utc_offset(text) is not None:
                    return dates.parse_zone(text)
        return None

    def _parse_local_times(self) -> LocalTimes | None:
        columns, roles = self._columns, self._time_columns
        if period := self._options.period:
            if not self._options.start:
                raise FuzzymoteError(f"--period {period} needs --start, the time of the first row")
            row_indices = np.arange(len(columns), dtype=np.float64) + self._first_row_index
            return self._add_start_time(row_indices * float(dates.parse_period_us(period)))
        if "year" not in roles and "timestamp" not in roles:
            return None
        parts = {role: columns.parse_numbers(name) for role, name in roles.items() if role in TIME_PART_NAMES}
        local = (
            LocalTimes(dates.build_dates(parts, self._format_row))
            if "year" in roles
            else self._parse_timestamp_column(roles["timestamp"])
        )
        if local is None:
            return None
        if name := roles.get("time_of_day"):
            if not columns.is_numeric(name):
                return self._add_time_of_day_column(local, name)
            parts["hour"] = columns.parse_numbers(name)
        if "hour" in parts:
            local.times = local.times + self._build_times_of_day(parts)
        return local

    def _add_time_of_day_column(self, local: LocalTimes, name: str) -> LocalTimes:
        cells = pc.utf8_trim_whitespace(self._columns.get_cells(name).cast(pa.string()))
        texts = pc.if_else(pc.equal(cells, ""), "", pc.binary_join_element_wise("1970-01-01", cells, " "))
        on_epoch = dates.parse_timestamps(texts, None, self._format_row)
        return LocalTimes(local.times + (on_epoch.times - _UNIX_EPOCH), on_epoch.offsets_s, local.date_order)

    def _build_times_of_day(self, parts: dict[str, NDArray[np.float64]]) -> NDArray[np.timedelta64]:
        hour, minute = parts["hour"], parts.get("minute", 0.0)
        if "minute" not in parts and (hour > 24).any():
            hour, minute = np.divmod(hour, 100)  # 1330 is 13:30
        if "time_of_day" in self._time_columns and (is_fractional := hour % 1 > 0).any():
            raise FuzzymoteError(
                f"{self._format_row(int(is_fractional.argmax()))} could be minutes or a fraction of an hour; "
                "write clock times as 13:30"
            )
        seconds = hour * 3600 + minute * 60 + parts.get("second", 0.0)
        if (is_invalid := (seconds < 0) | (seconds > 86_400) | (minute > 59)).any():
            raise FuzzymoteError(
                f"{self._format_row(int(is_invalid.argmax()))} is not a time of day; "
                "fix that line, or give --time-column"
            )
        return _to_timedeltas(seconds * SECOND_US)

    def _parse_timestamp_column(self, name: str) -> LocalTimes | None:
        cells = self._columns.get_cells(name)
        if pa.types.is_timestamp(cells.type):
            times = cells.to_numpy().astype("M8[us]")
            return LocalTimes(times, np.zeros(len(times)) if cells.type.tz else None)
        sample = find_sample_cell(self._columns, name)
        is_compact_date = re.fullmatch(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\d{6}|\d{4})?", sample)
        if is_compact_date or not re.fullmatch(r"-?\d*[.,]?\d+([eE][-+]?\d+)?", sample):
            date_order = self._options.date_order or self._batch_state.date_order
            return dates.parse_timestamps(self._columns.get_texts(name), date_order, self._format_row)
        return self._parse_numeric_timestamps(name, float(sample.replace(",", ".")))

    def _parse_numeric_timestamps(self, name: str, first_value: float) -> LocalTimes | None:
        """Parse column `name` as elapsed time, Unix time or serial dates, or else return None."""
        numbers = self._columns.parse_numbers(name)
        stated_unit = self._columns.units.get(name)
        if self._options.start:
            unit = stated_unit or normalise_words(name).rpartition(" ")[-1]
            if self._batch_state.first_elapsed_time is None:
                self._batch_state.first_elapsed_time = first_value
            elapsed_s = (numbers - self._batch_state.first_elapsed_time) * _SECONDS_PER_UNIT.get(unit, 1)
            return self._add_start_time(elapsed_s * SECOND_US)
        for ticks_per_second in (1, 1e3, 1e6, 1e9):
            if 6e8 < first_value / ticks_per_second < 4.2e9:  # 1989 to 2103
                since_epoch = _to_timedeltas(numbers * (SECOND_US / ticks_per_second))
                return LocalTimes(_UNIX_EPOCH + since_epoch, np.zeros(len(numbers)))
        if stated_unit == "days" or (20_000 < first_value < 80_000 and re.search("dat|stamp", name.lower())):
            # A spreadsheet's serial date is accurate to about a second.
            since_epoch_s = np.rint((numbers - _UNIX_EPOCH_SERIAL_DAYS) * DAY_US / SECOND_US)
            return LocalTimes(_UNIX_EPOCH + _to_timedeltas(since_epoch_s * SECOND_US))
        return None

    def _add_start_time(self, elapsed_us: NDArray[np.float64]) -> LocalTimes:
        """Return the times `elapsed_us` after --start. All have its UTC offset, regardless of summer time."""
        options = self._options

        def format_option(_row: int) -> str:
            return f"--start {options.start!r}"

        start = dates.parse_timestamps(pa.chunked_array([[options.start]]), options.date_order, format_option)
        offset_s = np.nan if start.offsets_s is None else start.offsets_s[0]
        if np.isnan(offset_s) and options.zone:
            utc = dates.to_utc(
                start.times, dates.parse_zone(options.zone), lambda: pd.Series([0]), format_option
            )
            offset_s = (start.times - utc)[0] / np.timedelta64(1, "s")
        return LocalTimes(start.times[0] + _to_timedeltas(elapsed_us), np.full(len(elapsed_us), offset_s))


def _to_timedeltas(durations_us: NDArray[np.float64]) -> NDArray[np.timedelta64]:
    """Round `durations_us` to timedeltas, with NaT for those longer than about 8,000 years."""
    return np.rint(np.where(abs(durations_us) < 2.5e17, durations_us, np.nan)).astype("m8[us]")
