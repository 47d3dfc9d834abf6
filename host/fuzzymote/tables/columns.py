"""A table's columns. Each is parsed on first use, so an error in an unused column has no effect."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fuzzymote.errors import FuzzymoteError, format_suggestion
from fuzzymote.plurals import format_count
from fuzzymote.quantities import normalise_words
from fuzzymote.tables.layout import Layout
from fuzzymote.tables.markers import find_markers
from fuzzymote.tables.names import (
    STATION_COLUMN_NAMES,
    build_column_names,
    normalise_key,
    normalise_label,
    normalise_text,
    parse_names_option,
)
from fuzzymote.tables.numbers import MISSING_LABEL_TEXTS, ParsedNumbers, parse_numbers
from fuzzymote.tables.options import TableOptions
from fuzzymote.tables.rows import Block

# `is_numeric` rejects a column without parsing the rest if this many leading cells are all invalid.
_PROBE_ROW_COUNT = 500


@dataclass
class BatchState:
    """Inferences that the batches of one file share, so that all are parsed consistently."""

    markers: dict[str, set[float]] = field(default_factory=dict)  # by column
    spellings: dict[str, dict[str, str]] = field(default_factory=dict)  # by column, then case-folded name
    measurement_columns: list[str] | None = None
    date_order: str | None = None
    first_elapsed_time: float | None = None  # in the time column's unit


class Columns:
    """The named columns in `blocks`, as raw cells, numbers or labels. `Table` adds times and row statistics.

    `names` lists the columns, `units` has their stated units, `lines` has each row's line number in `path`,
    and `notes` describes what was omitted and why.
    """

    def __init__(
        self,
        path: Path,
        options: TableOptions,
        layout: Layout,
        blocks: Sequence[Block],
        batch_state: BatchState,
    ) -> None:
        self.path, self.options, self.batch_state = path, options, batch_state
        self._layout, self._blocks = layout, blocks
        self._parsed_columns: dict[str, ParsedNumbers] = {}
        self._validated_columns: dict[str, NDArray[np.float64]] = {}
        self.notes: list[str] = []
        self.lines = np.concatenate([block.line_numbers for block in blocks])
        headings = [normalise_text(name) for name in layout.header] or [""] * layout.column_count
        self._headings = parse_names_option(options.names, layout.column_count) if options.names else headings
        names, self.units = build_column_names(self._headings, layout.unit_row)
        self._indices = {name: index for index, name in enumerate(names)}
        self.names = [name for name in names if self.get_heading(name) or not self._is_blank(name)]
        for assignment in options.unit:
            name, _, unit = assignment.rpartition("=")
            if not name:
                raise FuzzymoteError(f"--unit takes COLUMN=UNIT, such as wind=m/s, not {assignment!r}")
            self.units[name if name == options.wide else self.resolve_column(name)] = unit.strip()

    def __len__(self) -> int:
        return len(self.lines)

    def format_location(self, row: int) -> str:
        """Return the path and line number of the row at index `row`, for an error message."""
        return f"{self.path}, line {self.lines[row]}"

    def get_heading(self, name: str) -> str:
        """Return the header cell of column `name`, including any unit. It is empty without a header."""
        return self._headings[self._indices[name]]

    def find_column(self, name_or_number: str | int) -> str | None:
        """Return the column that `name_or_number` denotes, or None.

        A name matches regardless of case and spacing, and has priority over a 1-based column number.
        """
        requested_name = str(name_or_number)
        if requested_name in self._indices:
            return requested_name
        key = normalise_key(requested_name).replace(" ", "")
        for get_spelling in (str, self.get_heading):
            for name in self._indices:
                if key and normalise_key(get_spelling(name)).replace(" ", "") == key:
                    return name
        if key.isdecimal() and 0 < int(key) <= len(self._indices):
            return list(self._indices)[int(key) - 1]
        return None

    def resolve_column(self, name_or_number: str | int) -> str:
        """Return the column that `name_or_number` denotes. Raise FuzzymoteError if there is none."""
        if (name := self.find_column(name_or_number)) is None:
            hint = format_suggestion(str(name_or_number), self.names)
            raise FuzzymoteError(f"{self.path} has no column {str(name_or_number)!r}; {hint}")
        return name

    @cached_property
    def station_column(self) -> str | None:
        """The column that --station-column or its own name identifies as the station."""
        if self.options.station_column:
            return self.resolve_column(self.options.station_column)
        names_by_words = {normalise_words(name): name for name in reversed(self.names)}
        return next(
            (names_by_words[words] for words in STATION_COLUMN_NAMES if words in names_by_words), None
        )

    def _get_segments(self, name: str) -> list[pa.ChunkedArray]:
        """Return column `name` of each block. The types can differ between blocks."""
        return [block.columns[self._indices[name]] for block in self._blocks]

    def get_cells(self, name: str) -> pa.ChunkedArray:
        """Return the raw cells of column `name`."""
        segments = self._get_segments(name)
        if len({segment.type for segment in segments}) > 1:
            segments = [segment.cast(pa.string()) for segment in segments]
        return pa.chunked_array([chunk for segment in segments for chunk in segment.chunks], segments[0].type)

    def get_texts(self, name: str) -> pa.ChunkedArray:
        """Return column `name` as strings, with the values of --missing replaced by ""."""
        texts = self.get_cells(name).cast(pa.string())
        if missing_texts := self._select_option_texts(self.options.missing, name):
            is_missing = pc.is_in(pc.utf8_lower(pc.utf8_trim_whitespace(texts)), pa.array(missing_texts))
            texts = pc.if_else(is_missing, "", texts)
        return texts

    def is_text(self, name: str) -> bool:
        """Return whether column `name` was read as any type other than floats."""
        return not pa.types.is_floating(self._get_segments(name)[0].type)

    def _is_blank(self, name: str) -> bool:
        # Testing a prefix first avoids a pass over most columns.
        return all(
            segment.type == pa.string()
            and not any(
                pc.any(pc.not_equal(pc.utf8_trim(cells, " \t,;"), "")).as_py()
                for cells in (segment[:9], segment)
            )
            for segment in self._get_segments(name)
        )

    def _select_option_texts(self, assignments: Iterable[str], name: str) -> frozenset[str]:
        """Return the values of the VALUE or COLUMN=VALUE `assignments` that apply to column `name`."""
        pairs = (assignment.rpartition("=") for assignment in assignments)
        return frozenset(
            value.strip().lower()
            for column, _, value in pairs
            if not column or self.resolve_column(column) == name
        )

    def _select_option_numbers(self, assignments: Iterable[str], name: str) -> set[float]:
        if not (texts := self._select_option_texts(assignments, name)):
            return set()
        return set(
            parse_numbers(pa.chunked_array([list(texts)]), self._layout.decimal_mark, frozenset()).values
        )

    def _parse_column(self, name: str) -> ParsedNumbers:
        """Parse column `name` as numbers, without validation or marker removal, and cache the result."""
        if name not in self._parsed_columns:
            segments = self._get_segments(name)
            missing_texts = self._select_option_texts(self.options.missing, name)
            if pa.types.is_temporal(segments[0].type):
                segments = [self.get_texts(name)]
            elif len({segment.type for segment in segments}) == 1:
                segments = [self.get_cells(name)]
            parts = [parse_numbers(segment, self._layout.decimal_mark, missing_texts) for segment in segments]
            offsets = np.cumsum([0, *map(len, segments)])
            self._parsed_columns[name] = ParsedNumbers(
                np.concatenate([part.values for part in parts]) if len(parts) > 1 else parts[0].values,
                np.concatenate(
                    [part.invalid_rows + offset for part, offset in zip(parts, offsets, strict=False)]
                ),
                any(part.is_ambiguous for part in parts),
            )
            if unit := max(part.unit for part in parts):
                self.units.setdefault(name, unit)
        return self._parsed_columns[name]

    def is_numeric(self, name: str) -> bool:
        """Return whether column `name` has numbers, and at least as many of them as invalid cells."""
        prefix = self._get_segments(name)[0][:_PROBE_ROW_COUNT]
        if pa.types.is_temporal(prefix.type):
            return False
        if prefix.type == pa.string() and len(prefix) == _PROBE_ROW_COUNT:
            missing_texts = self._select_option_texts(self.options.missing, name)
            probe = parse_numbers(prefix, self._layout.decimal_mark, missing_texts)
            if len(probe.invalid_rows) == len(prefix) and not probe.is_ambiguous and len(prefix.unique()) > 1:
                return False
        parsed = self._parse_column(name)
        number_count = len(self) - np.count_nonzero(np.isnan(parsed.values))
        return bool(parsed.is_ambiguous or number_count >= max(1, len(parsed.invalid_rows)))

    def parse_numbers(self, column: str | int) -> NDArray[np.float64]:
        """Return `column` as floats, with NaN for blanks and markers. Raise FuzzymoteError for other text."""
        name = self.resolve_column(column)
        if name not in self._validated_columns:
            parsed = self._parse_column(name)
            if len(parsed.invalid_rows):
                row = int(parsed.invalid_rows[0])
                text = str(self.get_cells(name)[row].as_py()).strip()[:40]
                reason = f"is not a number; fix it, or give --missing={text!r} if it means no reading"
                if parsed.is_ambiguous:
                    reason = "has a comma for decimals or for thousands; give --decimal , or --decimal ."
                elif not self.is_numeric(name):
                    reason = "is not a number; choose columns of numbers"
                raise FuzzymoteError(f"{self.format_location(row)}: {text!r} in column {name!r} {reason}")
            self._validated_columns[name] = self._mask_markers(name, parsed.values)
        return self._validated_columns[name]

    def _mask_markers(self, name: str, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return `values` with NaN for the markers of column `name`, and add a note per detected marker."""

        def is_marker_elsewhere(value: float) -> bool:
            return any(
                value in find_markers(self._parse_column(other).values, other, "", lambda _: False)
                for other in self.names
                if other != name and self.is_numeric(other)
            )

        if explicit_markers := self._select_option_numbers(self.options.missing, name):
            values = np.where(np.isin(values, list(explicit_markers)), np.nan, values)
        markers = self.batch_state.markers.setdefault(name, set(self._layout.markers))
        markers.update(
            find_markers(values, self.options.wide or name, self.units.get(name, ""), is_marker_elsewhere)
        )
        for marker in sorted(markers - self._select_option_numbers(self.options.keep_value, name)):
            if len(rows := np.flatnonzero(values == marker)):
                values = np.where(values == marker, np.nan, values)
                self.notes.append(
                    f"{marker:g} in {name} taken as no reading {format_count(len(rows), 'time')}, "
                    f"first on line {self.lines[rows[0]]} (--keep-value={marker:g} keeps it)"
                )
        return values

    def parse_labels(self, column: str | int) -> pd.Series[str]:
        """Return `column` as class names, as `parse_names` does, with null also for texts such as "NA"."""
        return self.parse_names(column, MISSING_LABEL_TEXTS)

    def parse_names(
        self, column: str | int, missing_texts: frozenset[str] = frozenset({""})
    ) -> pd.Series[str]:
        """Return `column` as strings, with null for `missing_texts`.

        Spellings that differ only in case or spacing are replaced by the most frequent one.
        """
        name = self.resolve_column(column)
        encoded = pc.dictionary_encode(self.get_texts(name).fill_null("").combine_chunks())
        texts = [normalise_label(text) for text in encoded.dictionary.to_pylist()]
        spellings = self.batch_state.spellings.setdefault(name, {})
        counts = np.bincount(encoded.indices.to_numpy(), minlength=len(texts))
        for index in np.argsort(-counts, kind="stable"):
            spellings.setdefault(texts[index].casefold(), texts[index])
        merged = [None if text.casefold() in missing_texts else spellings[text.casefold()] for text in texts]
        return pd.Series(pa.array(merged, pa.large_string()).take(encoded.indices), dtype="str", name=name)
