"""Parsing of text chunks into columns: regular chunks with Arrow, the others row by row."""

import csv
import io
import re
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from fuzzymote.errors import FuzzymoteError
from fuzzymote.tables.cells import is_value
from fuzzymote.tables.layout import Layout, collapse_whitespace

_TOTAL_WORDS = {"total", "totals", "sum", "totaal", "summe", "gesamt"}
# These can also be class or station names, so they mark a summary row only in a column of numbers or times.
_SUMMARY_WORDS = _TOTAL_WORDS | {"mean", "average", "avg", "median", "min", "max", "count", "std", "stdev"}
_SUBCHUNK_BYTES = 1 << 15
_DATA_LINE_PATTERN = re.compile(rb"\n(?=[^\n]{0,60}\d[.,:]\d)")


class SkipReason(StrEnum):
    """The reason for which a row is not data. The value completes the note "left out 3 rows ..."."""

    MALFORMED = "with the wrong number of cells"
    HEADING = "of titles, comments or repeated names"
    SUMMARY = "of totals"


class SectionTitle(NamedTuple):
    """The title of one of several stacked tables, and the line number of the header below it."""

    line_number: int
    text: str


@dataclass
class Block:
    """Consecutive data rows of a table, stored by column."""

    columns: list[pa.ChunkedArray]  # strings, or typed values if the source needed no further parsing
    line_numbers: NDArray[np.int64]  # of each row in the file
    skipped_lines: dict[SkipReason, list[int]] = field(default_factory=dict)
    section_titles: list[SectionTitle] = field(default_factory=list)  # of sections that start in this block

    def __len__(self) -> int:
        return len(self.line_numbers)


def parse_chunks(chunks: Iterable[bytes], layout: Layout) -> Iterator[Block]:
    """Yield the data rows in `chunks`, which cover the file from its first line, according to `layout`."""
    line_number = 1
    for chunk in chunks:
        if line_number < layout.first_data_line:
            *preamble_lines, chunk = chunk.split(b"\n", layout.first_data_line - line_number)
            line_number += len(preamble_lines)
        if chunk:
            if layout.delimiter == " " and _has_padding(chunk):
                chunk = "".join(collapse_whitespace(chunk.decode().split("\n")[:-1])).encode()
            line_number = yield from _parse_chunk(chunk, layout, line_number)


def _parse_chunk(chunk: bytes, layout: Layout, first_line: int) -> Generator[Block, None, int]:
    """Yield the rows of `chunk`, then return the number of the line after it."""
    line_count = int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord("\n")))
    if (block := _parse_with_arrow(chunk, layout, first_line, line_count)) is not None:
        yield block
    elif len(chunk) > _SUBCHUNK_BYTES * 4 and len(subchunks := list(_split_chunk(chunk))) > 1:
        # Only the subchunks that contain an irregular line take the slow path.
        next_line = first_line
        for subchunk in subchunks:
            next_line = yield from _parse_chunk(subchunk, layout, next_line)
    else:
        yield _parse_row_by_row(chunk, layout, first_line)
    return first_line + line_count


def _split_chunk(chunk: bytes) -> Iterator[bytes]:
    """Split `chunk` before data lines and outside quotes, so never between a title and its header."""
    start = 0
    while match := _DATA_LINE_PATTERN.search(chunk, start + _SUBCHUNK_BYTES):
        if chunk.count(b'"', start, match.end()) % 2:
            break
        yield chunk[start : match.end()]
        start = match.end()
    yield chunk[start:]


def _has_padding(chunk: bytes) -> bool:
    return chunk.startswith(b" ") or any(padding in chunk for padding in (b"\t", b"  ", b" \n", b"\n "))


def _parse_with_arrow(chunk: bytes, layout: Layout, first_line: int, line_count: int) -> Block | None:
    """Parse `chunk` if each of its lines is certainly one data row, else return None."""
    if b'"' in chunk and layout.delimiter != " " and layout.delimiter.encode() + b' "' in chunk:
        return None  # Arrow does not recognise a quote that follows a space
    names = [str(index) for index in range(layout.column_count)]
    for float_indices in (set(layout.float_indices), set()):
        types = {name: pa.float64() if int(name) in float_indices else pa.string() for name in names}
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(chunk),
                pyarrow.csv.ReadOptions(column_names=names, block_size=1 << 20),
                pyarrow.csv.ParseOptions(delimiter=layout.delimiter, newlines_in_values=b'"' in chunk),
                pyarrow.csv.ConvertOptions(
                    column_types=types, decimal_point=layout.decimal_mark or ".", check_utf8=False
                ),
            )
        except pa.ArrowInvalid:
            continue
        if len(table) == line_count and _has_only_data_rows(table, layout):
            return Block(table.columns, np.arange(first_line, first_line + line_count))
        break
    return None


def _has_only_data_rows(table: pa.Table, layout: Layout) -> bool:
    """Return False if a row of `table` might be empty, a title, a summary or a repeated header."""
    first_column = table.column(0)
    if first_column.type == pa.string():
        last_cell = first_column[-1].as_py().strip(" :").casefold()
        if last_cell in _SUMMARY_WORDS or pc.any(pc.starts_with(first_column, "#")).as_py():
            return False
    # A repeated header of numeric names would also parse as floats.
    if not any(map(is_value, layout.header)):
        columns = (table.column(index) for index in layout.float_indices)
        if any(column.type == pa.float64() and column.null_count == 0 for column in columns):
            return True  # every row has a measurement
    for index in layout.value_indices[:3]:
        column = table.column(index)
        if column.type == pa.string() and not _has_value_in_preamble(layout, index):
            first_characters = pc.utf8_slice_codeunits(pc.ascii_ltrim(column, " -+"), 0, 1)
            if pc.all(pc.ascii_is_decimal(first_characters)).as_py():
                return True
    return False


def _has_value_in_preamble(layout: Layout, column_index: int) -> bool:
    return any(column_index < len(row) and is_value(row[column_index]) for row in layout.preamble_rows)


def _normalise_row(row: list[str]) -> tuple[str, ...]:
    """Return the non-empty cells of `row`, stripped and case-folded."""
    return tuple(cell.strip().casefold() for cell in row if cell.strip(" \t,;"))


def _parse_row_by_row(chunk: bytes, layout: Layout, first_line: int) -> Block:
    reader = csv.reader(io.StringIO(chunk.decode()), delimiter=layout.delimiter, skipinitialspace=True)
    preamble = {_normalise_row(row) for row in layout.preamble_rows}
    column_count, value_index = layout.column_count, (layout.value_indices or [0])[0]
    # Unless the preamble has a value there too, a leading digit in this column identifies a data row.
    has_fast_path = not _has_value_in_preamble(layout, value_index)
    skipped_lines: dict[SkipReason, list[int]] = {}
    section_titles: list[SectionTitle] = []
    rows, line_numbers, title, next_line = [], [], "", first_line
    try:
        for row in reader:
            line_number, next_line = next_line, first_line + reader.line_num
            # A multi-line cell that contains a row's worth of delimiters results from an unclosed quote.
            if next_line - line_number > 1 and any(
                cell.count(layout.delimiter) >= column_count - 1 > 0 for cell in row if "\n" in cell
            ):
                raise csv.Error
            if not (
                has_fast_path
                and len(row) == column_count
                and row[value_index][:1].isdigit()
                and row[0][:1].isdigit()
            ):
                cells = _normalise_row(row)
                if not cells:
                    continue
                if reason := _find_skip_reason(row, cells, preamble, layout):
                    skipped_lines.setdefault(reason, []).append(line_number)
                    if title and cells in preamble and len(cells) > 1:
                        section_titles.append(SectionTitle(line_number, title))
                    title = "".join(row).strip() if len(cells) == 1 else ""
                    continue
                row = row[:column_count] + [""] * (column_count - len(row))
            rows.append(row)
            line_numbers.append(line_number)
    except csv.Error:
        quote_line = line_number if reader.line_num + first_line == next_line else next_line
        raise FuzzymoteError(
            f"line {quote_line} opens a quote that it does not close; fix that line"
        ) from None
    if _has_final_total_row(rows):
        rows.pop()
        skipped_lines.setdefault(SkipReason.SUMMARY, []).append(line_numbers.pop())
    columns = zip(*rows, strict=True) if rows else [()] * column_count
    return Block(
        [pa.chunked_array([pa.array(column, pa.string())]) for column in columns],
        np.array(line_numbers, np.int64),
        skipped_lines,
        section_titles,
    )


def _has_final_total_row(rows: list[list[str]]) -> bool:
    """Return whether only the last of `rows` has a word such as "Total" in a column of repeated names."""
    if len(rows) <= 2 or rows[-1][0].strip(" :").casefold() not in _TOTAL_WORDS:
        return False
    names = {row[0] for row in rows[:-1]}
    return rows[-1][0] not in names and len(names) * 2 <= len(rows)


def _find_skip_reason(
    row: list[str], cells: tuple[str, ...], preamble: set[tuple[str, ...]], layout: Layout
) -> SkipReason | None:
    """Return why `row` is not data, or None if it is. `cells` and `preamble` are from `_normalise_row`."""
    if (
        cells in preamble
        or cells[0].startswith("```")
        or (row[0].startswith("#") and len(row) != layout.column_count)
    ):
        return SkipReason.HEADING
    first_filled_index = next(index for index, cell in enumerate(row) if cell.strip(" \t,;"))
    if cells[0].rstrip(":") in _SUMMARY_WORDS and first_filled_index in layout.value_indices:
        return SkipReason.SUMMARY
    if 0 in layout.value_indices or len(cells) < layout.min_cell_count:
        is_single_text = len(cells) == 1 and layout.min_cell_count > 1 and not is_value(row[0].strip())
        if row[0].strip() and ((is_single_text and not row[0][0].isdigit()) or row[0].startswith("# ")):
            return SkipReason.HEADING
    if len(row) < layout.min_cell_count or _normalise_row(row[layout.column_count :]):
        return SkipReason.MALFORMED
    return None
