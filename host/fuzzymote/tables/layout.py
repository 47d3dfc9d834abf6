"""Detection of a text table's delimiter, header and column types from its first lines."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from fuzzymote.errors import FuzzymoteError
from fuzzymote.quantities import normalise_words
from fuzzymote.tables.cells import SAMPLE_CELL_COUNT, is_unit_row, is_value
from fuzzymote.tables.markers import CAMPBELL_MARKERS
from fuzzymote.tables.names import STATION_COLUMN_NAMES
from fuzzymote.tables.numbers import DECIMAL_COMMA_PATTERN, DECIMAL_POINT_PATTERN
from fuzzymote.tables.options import TableOptions
from fuzzymote.tables.sample import RowSample
from fuzzymote.tables.source import MAX_LINE_BYTES, check_column_count

_MAX_SAMPLE_LINE_COUNT = 200
_MIN_SAMPLE_LINE_COUNT = 40
# In order of increasing frequency inside cells, which is the order of preference for similar scores.
_DELIMITERS = "\t;|, "
_NON_TABLE_PREFIXES = ("{", "[{", "<?xml", "<!DOCTYPE", "<html", "%PDF")

csv.field_size_limit(MAX_LINE_BYTES)


@dataclass
class Layout:
    """The structure of a table's file, as needed to split its lines into columns."""

    delimiter: str  # a space matches any run of spaces and tabs
    column_count: int
    header: list[str] = field(default_factory=list)  # empty if there is none
    unit_row: list[str] = field(default_factory=list)
    first_data_line: int = 1
    preamble_rows: list[list[str]] = field(default_factory=list)  # above the data; they may recur within it
    title: str = ""
    decimal_mark: str | None = None  # None if the sample does not determine it
    value_indices: list[int] = field(default_factory=list)  # columns of numbers or times, fullest first
    float_indices: list[int] = field(default_factory=list)  # measurement columns, whose text is not kept
    min_cell_count: int = 0  # rows may omit the cells after this many
    markers: tuple[float, ...] = ()  # missing-value markers that the file format defines

    @property
    def skipped_line_count(self) -> int:
        """The number of preamble rows other than the header and the unit row."""
        return max(0, len(self.preamble_rows) - bool(self.header) - bool(self.unit_row))


def collapse_whitespace(lines: Iterable[str]) -> Iterator[str]:
    """Yield `lines` stripped, with single spaces between words and a final line feed."""
    return (" ".join(line.split()) + "\n" for line in lines)


def detect_layout(chunk: bytes, options: TableOptions) -> Layout:
    """Detect the layout of the table whose first chunk is `chunk`. Fields set in `options` take priority.

    Raise FuzzymoteError if the file is empty or not a table, or if its header does not match its rows.
    """
    line_offset = max(0, options.skip_lines)
    lines = _read_sample_lines(chunk, line_offset)
    # Excel's "sep=;" directive.
    if directive := re.fullmatch(r'"?sep=(?P<delimiter>.)"?', lines[0]):
        lines[0] = ""
    explicit_delimiter = options.delimiter or (directive and directive["delimiter"])
    delimiter = _parse_delimiter(explicit_delimiter) if explicit_delimiter else _detect_delimiter(lines)
    sample = RowSample(_split_lines(lines, delimiter))
    header_index, data_index = sample.find_header(options.header)
    if (
        header_index is None
        and not explicit_delimiter
        and delimiter == ","
        and _is_single_decimal_comma_column(sample.rows, data_index)
    ):
        delimiter = ";"
        sample = RowSample(_split_lines(lines, delimiter))
        header_index, data_index = sample.find_header(options.header)
    layout = Layout(
        delimiter,
        sample.column_count,
        first_data_line=line_offset + data_index + 1,
        preamble_rows=[row for row in sample.rows[:data_index] if any(row)],
        decimal_mark=options.decimal or _detect_decimal_mark(sample.rows[data_index:]),
        value_indices=sample.value_indices,
        min_cell_count=sample.column_count if delimiter == " " else _count_required_cells(sample),
    )
    if header_index is not None:
        _apply_header(layout, sample, header_index, data_index)
    layout.float_indices = _find_float_columns(layout, sample, options.station_column)
    return layout


def _read_sample_lines(chunk: bytes, line_offset: int) -> list[str]:
    lines = [
        line.decode() for line in chunk.split(b"\n", line_offset + _MAX_SAMPLE_LINE_COUNT)[line_offset:-1]
    ]
    if not any(line.strip() for line in lines):
        raise FuzzymoteError("the file is empty; export it again")
    if (first_line := lines[0].lstrip()).startswith(_NON_TABLE_PREFIXES):
        raise FuzzymoteError(
            f"the file starts with {first_line[:20]!r} and is not a table; export it as CSV, Parquet or xlsx"
        )
    estimated_column_count = max(sum(map(line.count, ",;\t")) or len(line.split()) for line in lines[-3:]) + 1
    check_column_count(estimated_column_count)
    return lines[: max(_MIN_SAMPLE_LINE_COUNT, SAMPLE_CELL_COUNT // estimated_column_count)]


def _split_lines(lines: list[str], delimiter: str) -> list[list[str]]:
    lines = list(collapse_whitespace(lines)) if delimiter == " " else lines
    rows = (next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []) for line in lines)
    return [[cell.strip() for cell in row] for row in rows]


def _parse_delimiter(text: str) -> str:
    delimiter = {"tab": "\t", "\\t": "\t", "space": " "}.get(text.casefold(), text)
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n':
        raise FuzzymoteError(f"--delimiter takes one character, tab or space, not {text!r}")
    return delimiter


def _detect_delimiter(lines: list[str]) -> str:
    """Return the first of `_DELIMITERS` that splits nearly as many `lines` into values as the best one."""
    lines = [line for line in lines if line.strip() and not line.startswith("#")]
    first_lines, lines = lines[:1], lines[-30:]
    splits = {candidate: _split_lines(lines, candidate) for candidate in _DELIMITERS}
    scores = {
        candidate: sum(len(row) > 1 and any(map(is_value, row)) for row in rows)
        for candidate, rows in splits.items()
    }
    if not any(scores.values()):
        scores = {
            candidate: sum(len(row) > 1 for row in rows)
            for candidate, rows in splits.items()
            if candidate != " "
        }
    max_score = max(scores.values())
    single_value_count = sum(
        len(row) == 1 and is_value(row[0]) and "," not in line
        for row, line in zip(splits[" "], lines, strict=True)
    )
    if max_score == 0 or single_value_count > max_score:
        return ";"  # the table has a single column
    threshold = 0.8 * max_score
    delimiter = next(candidate for candidate, score in scores.items() if score >= threshold)
    if delimiter in ";|" and scores[","] >= threshold and len(_split_lines(first_lines, delimiter)[0]) == 1:
        # The header contains only commas, so `delimiter` may be inside a text column, as in "3;4".
        header, last_row = _split_lines(first_lines, ",")[0], splits[","][-1]
        if len(header) == len(last_row) and sum(map(is_value, last_row)) * 2 > len(last_row):
            return ","
    if delimiter == ",":
        # The commas may be decimal marks in space-separated values.
        space_score = sum(
            len(row) > 1 and all(map(is_value, row)) and not row[0].endswith(",") for row in splits[" "]
        )
        if space_score >= threshold and not any(all(map(is_value, row)) for row in splits[","][-3:]):
            return " "
    return delimiter


def _is_single_decimal_comma_column(rows: list[list[str]], data_index: int) -> bool:
    """Return whether `rows` have a single name above lines such as "21,5"."""
    has_single_name = data_index > 0 and len(rows[data_index - 1]) == 1
    return has_single_name and all(
        re.fullmatch(r"(-?\d+(,\d+)?)?", ",".join(row)) for row in rows[data_index:]
    )


def _detect_decimal_mark(rows: list[list[str]]) -> str | None:
    cells = {cell for row in rows for cell in row if "," in cell or "." in cell}
    comma_count, point_count = (
        sum(map(bool, map(re.compile(pattern).fullmatch, cells)))
        for pattern in (DECIMAL_COMMA_PATTERN, DECIMAL_POINT_PATTERN)
    )
    return "," if comma_count > point_count else "." if point_count else None


def _count_required_cells(sample: RowSample) -> int:
    """Count the columns up to and including the last one that most rows fill."""
    filled = [
        index for index, cells in enumerate(sample.columns) if len(cells) * 2 > len(sample.typical_rows)
    ]
    return max(filled, default=0) + 1


def _find_float_columns(layout: Layout, sample: RowSample, station_column: str | None) -> list[int]:
    fraction_pattern = re.compile(rf"-?\d+[{layout.decimal_mark or '.'}]\d+")
    # "1.1" and "1.10" are different stations, so a station column must remain text.
    station_keys = {normalise_words(name) for name in (*STATION_COLUMN_NAMES, station_column or "")} - {""}
    station_indices = {
        index for index, name in enumerate(layout.header) if normalise_words(name) in station_keys
    }
    return [
        index
        for index in sample.value_indices
        if index not in station_indices and any(map(fraction_pattern.fullmatch, sample.columns[index]))
    ]


def _align_header(header: list[str], sample: RowSample, delimiter: str) -> list[str]:
    """Return the names in `header`, adjusted where possible to one per column of `sample`."""
    names, column_count = list(header), sample.column_count
    if names[0] == "#" and len(names) > column_count:
        del names[0]
    names[0] = names[0].lstrip("# ") or names[0]
    if delimiter == " ":
        if len(names) > column_count:
            # Join each bracketed unit to the name before it.
            names = re.findall(r"[^\0]+(?:\0[(\[][^\0]+)?", "\0".join(names))
        names = [name.replace("\0", " ") for name in names]
        if len(names) == column_count - 1 and len(sample.timestamp_indices) == 2:
            date_index = min(sample.timestamp_indices)
            names[date_index : date_index + 1] = ["date", "time"]  # one name above "2024-05-01 12:00"
    while len(names) > column_count and not names[-1].strip(",;"):
        names.pop()
    if len(names) > column_count == sum(map(bool, names)):
        names = [name for name in names if name]  # repeated tabs that align the names with their columns
    return names


def _apply_header(layout: Layout, sample: RowSample, header_index: int, data_index: int) -> None:
    """Set the fields of `layout` that depend on the header: names, units, markers and title."""
    rows = sample.rows
    names = _align_header(rows[header_index], sample, layout.delimiter)
    last_used_index = max(
        (index for index, cells in enumerate(sample.columns) if "".join(cells).strip(",;")), default=0
    )
    if last_used_index >= len(names) or (layout.delimiter == " " and len(names) != sample.column_count):
        raise FuzzymoteError(
            f"line {layout.first_data_line - data_index + header_index} has {len(names)} names, "
            f"but rows have {sample.column_count} cells; quote any decimal commas, or give --delimiter, "
            "or --no-header and --names"
        )
    layout.column_count = max(layout.column_count, len(names))
    layout.header = [name if name.strip(",;") else "" for name in names]
    layout.header += [""] * (layout.column_count - len(names))
    layout.unit_row = next(
        (row for row in rows[header_index + 1 : data_index] if sample.is_toa5 or is_unit_row(row)), []
    )
    layout.markers = CAMPBELL_MARKERS if sample.is_toa5 else ()
    if header_index and sum(map(bool, rows[header_index - 1])) == 1:
        layout.title = "".join(rows[header_index - 1])
