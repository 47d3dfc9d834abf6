"""The table that the reader returns."""

import datetime as dt
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from fuzzymote.errors import FuzzymoteError
from fuzzymote.plurals import format_count
from fuzzymote.quantities import normalise_words
from fuzzymote.tables.columns import BatchState, Columns
from fuzzymote.tables.layout import Layout
from fuzzymote.tables.names import normalise_text
from fuzzymote.tables.options import TableOptions
from fuzzymote.tables.rows import Block, SectionTitle, SkipReason
from fuzzymote.tables.time_columns import TimeColumns, find_time_columns
from fuzzymote.tables.time_parser import RowTimes, TimeParser

_ROW_COUNTER_NAMES = ("", "no", "nr", "index", "record", "entry id", "row", "id", "unnamed 0")
_MAX_LISTED_LINE_COUNT = 5


class Table(Columns):
    """A table, or one batch of it: its columns, times and measurements.

    `preceding_row_count` counts the rows of earlier batches. `excluded_row_count` counts the malformed and
    summary rows, and `malformed_lines` has the line numbers of the former. `Columns` describes the other
    attributes.
    """

    def __init__(
        self,
        path: Path,
        options: TableOptions,
        layout: Layout,
        blocks: Sequence[Block],
        batch_state: BatchState,
        preceding_row_count: int = 0,
    ) -> None:
        super().__init__(path, options, layout, blocks, batch_state)
        self.preceding_row_count = preceding_row_count
        if layout.skipped_line_count and not preceding_row_count:
            self.notes.append(f"passed over {format_count(layout.skipped_line_count, 'line')} above the data")
        if (
            layout.header
            and all(map(str.isdecimal, layout.header))
            and not (preceding_row_count or options.header)
        ):
            self.notes.append("took the first row's numbers for names (--no-header makes them readings)")
        skipped_lines: dict[SkipReason, list[int]] = {}
        for block in blocks:
            for reason, lines in block.skipped_lines.items():
                skipped_lines.setdefault(reason, []).extend(lines)
        self.malformed_lines = skipped_lines.get(SkipReason.MALFORMED, [])
        self.excluded_row_count = len(self.malformed_lines) + len(skipped_lines.get(SkipReason.SUMMARY, []))
        for reason, lines in skipped_lines.items():
            line_list = ", ".join(map(str, lines[:_MAX_LISTED_LINE_COUNT]))
            line_list += ", ..." if len(lines) > _MAX_LISTED_LINE_COUNT else ""
            self.notes.append(f"left out {format_count(len(lines), 'row')} {reason} (line {line_list})")

    def usage(self, rows_used: int) -> str:
        """Return one line that reports `rows_used`, the total row count, and why any rows were omitted."""
        total = format_count(len(self) + self.excluded_row_count, "row")
        clauses = [f"{self.path.name}: used {rows_used:,} of {total}"]
        if (unused_count := len(self) - rows_used) > 0:
            clauses.append(f"left out {format_count(unused_count, 'row')} without the values needed")
        return "; ".join([*clauses, *self.notes])

    def find_measurement_columns(self) -> list[str]:
        """Return the numeric columns other than times, stations and row counters."""
        if self.batch_state.measurement_columns is None:
            key_columns = {*self.time_columns.values(), self.station_column}
            self.batch_state.measurement_columns = [
                name
                for name in self.names
                if name not in key_columns and self.is_numeric(name) and not self._is_row_counter(name)
            ]
        return self.batch_state.measurement_columns

    def _is_row_counter(self, name: str) -> bool:
        heading = self.get_heading(name)
        if (
            not self._layout.header
            or heading.isdecimal()
            or normalise_words(heading) not in _ROW_COUNTER_NAMES
        ):
            return False
        values = self._parse_column(name).values
        return bool(len(values) > 1 and (values % 1 == 0).all() and (np.diff(values) > 0).mean() > 0.9)

    def numeric(
        self, columns: Sequence[str] | None = None, exclude: Iterable[str | None] = ()
    ) -> pd.DataFrame:
        """Return `columns` as floats or, by default, all measurement columns except those in `exclude`.

        Raise FuzzymoteError for an unknown column, for a cell that is not a number, or if no column remains.
        """
        if columns:
            names = [self.resolve_column(name) for name in columns]
        else:
            excluded = {self.find_column(name) for name in exclude if name}
            names = [name for name in self.find_measurement_columns() if name not in excluded]
            self._report_mixed_columns({*names, *excluded, *self.time_columns.values(), self.station_column})
            if not names:
                raise FuzzymoteError(
                    f"{self.path} has no columns of readings; check --delimiter and --columns"
                )
        return pd.DataFrame({name: self.parse_numbers(name) for name in names})

    def _report_mixed_columns(self, ignored_names: set[str | None]) -> None:
        """Add a note for each parsed column, except `ignored_names`, that has both numbers and text."""
        for name in sorted(self._parsed_columns.keys() - ignored_names):
            parsed = self._parsed_columns[name]
            note = f"column {name} is not used: it holds more words than numbers (--missing names them)"
            if len(parsed.invalid_rows) and not np.isnan(parsed.values).all() and note not in self.notes:
                self.notes.append(note)

    @cached_property
    def frame(self) -> pd.DataFrame:
        """All columns: floats if every cell is a number or missing, else text."""
        columns: dict[str, object] = {}
        for name in self.names:
            if pa.types.is_timestamp(self._get_segments(name)[0].type):
                columns[name] = self.get_cells(name).to_pandas()
            elif self._has_only_numbers(name):
                columns[name] = self.parse_numbers(name)
            elif name in self.time_columns.values():
                columns[name] = pd.Series(self.get_texts(name), dtype="str")
            else:
                columns[name] = self.parse_names(name)
        return pd.DataFrame(columns)

    def _has_only_numbers(self, name: str) -> bool:
        is_candidate = self.is_numeric(name) or self._is_blank(name) or not self.is_text(name)
        return is_candidate and not len(self._parse_column(name).invalid_rows)

    @cached_property
    def time_columns(self) -> TimeColumns:
        """The names of the columns that contain the time, by role."""
        return find_time_columns(self)

    @cached_property
    def _row_times(self) -> RowTimes | None:
        return TimeParser(self, self.time_columns, self.preceding_row_count).parse_times()

    def times(self) -> pd.Series[pd.Timestamp] | None:
        """Return each row's time in UTC, or None if the table has no dates. The default zone is UTC."""
        if self._row_times is None:
            return None
        times: pd.Series[pd.Timestamp] = pd.Series(self._row_times.utc, name="time")
        return times.dt.tz_localize(dt.UTC)

    def get_local_times(self) -> NDArray[np.datetime64] | None:
        """Return the wall-clock times as written, or None unless the file or --zone states their zone."""
        return None if self._row_times is None else self._row_times.local

    def get_section_titles(self) -> pd.Series[str] | None:
        """Return the title above each row, or None unless the file is several stacked tables with titles."""
        later_titles = [title for block in self._blocks for title in block.section_titles]
        if not later_titles or not self._layout.title:
            return None
        titles = [SectionTitle(0, self._layout.title), *later_titles]
        indices = np.searchsorted([title.line_number for title in titles], self.lines) - 1
        return pd.Series(np.array([normalise_text(title.text) for title in titles])[indices], dtype="str")
