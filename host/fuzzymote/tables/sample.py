"""Detection of the header and the first data row in a sample of a table's first rows."""

from collections import Counter
from typing import NamedTuple

from fuzzymote.tables.cells import is_timestamp, is_unit_row, is_value
from fuzzymote.tables.numbers import MISSING_READING_TEXTS


class HeaderPosition(NamedTuple):
    """Row indices, within a sample, of the header (None if there is none) and of the first data row."""

    header_index: int | None
    data_index: int


# A TOA5 file has an environment row, names, units and processing types above its data.
_TOA5_POSITION = HeaderPosition(header_index=1, data_index=4)


class RowSample:
    """The first `rows` of a table, with statistics of its typical data rows."""

    def __init__(self, rows: list[list[str]]) -> None:
        self.rows = rows
        content_rows = [row for row in rows if any(row) and not row[0].startswith("# ")] or rows
        value_rows = [row for row in content_rows if any(map(is_value, row))] or content_rows
        # Titles and export metadata are narrow and come first, so wide and late rows have more weight.
        weights = Counter[int]()
        for row_number, row in enumerate(value_rows, 1):
            weights[len(row)] += row_number * len(row)
        self.column_count = max(weights, key=weights.__getitem__)
        regular_rows = [row for row in value_rows if len(row) == self.column_count]
        self.typical_rows = regular_rows[len(regular_rows) // 3 :]
        # The cells of the typical rows by column, without missing readings.
        self.columns = [
            [cell for cell in cells if cell.lower() not in MISSING_READING_TEXTS]
            for cells in zip(*self.typical_rows, strict=True)
        ]
        self._used_column_count = sum(map(bool, self.columns))
        value_counts = [sum(map(is_value, cells)) for cells in self.columns]
        self.value_indices = [
            index for index, cells in enumerate(self.columns) if value_counts[index] * 2 > len(cells)
        ]
        self.value_indices.sort(key=lambda index: -value_counts[index])
        self.timestamp_indices = [
            index for index in self.value_indices if is_timestamp(self.columns[index][-1])
        ]

    @property
    def is_toa5(self) -> bool:
        """Whether the table is in Campbell Scientific's TOA5 format."""
        return self.rows[0][:1] == ["TOA5"]

    def find_header(self, has_header: bool | None) -> HeaderPosition:
        """Locate the header and the first data row. `has_header` is --header, or None to detect it."""
        rows, row_count = self.rows, len(self.rows)
        first_index = next((index for index, row in enumerate(rows) if self._is_data_row(row)), row_count)
        if has_header is False:
            return HeaderPosition(None, first_index)
        if self.is_toa5 and row_count >= _TOA5_POSITION.data_index:
            return _TOA5_POSITION
        if not self.value_indices:
            first_index = next(
                (
                    index
                    for index, row in enumerate(rows)
                    if len(row) == self.column_count and self._is_full(row)
                ),
                0,
            )
            return HeaderPosition(first_index, first_index + 1)
        if position := self._find_text_header(first_index):
            return position
        if first_index < row_count and (has_header or self._is_numeric_header(rows[first_index])):
            return HeaderPosition(first_index, first_index + 1)
        if 0 < first_index < row_count:
            previous_row = rows[first_index - 1]
            # A header with too few names must be reported as an error, not skipped as a title.
            if len(previous_row) > 1 and all(previous_row) and not previous_row[0].startswith("#"):
                return HeaderPosition(first_index - 1, first_index)
        return HeaderPosition(None, first_index)

    def _find_text_header(self, first_data_index: int) -> HeaderPosition | None:
        """Locate a header that has text in the value columns, or return None if there is none."""
        rows, row_count = self.rows, len(self.rows)
        candidates = [index for index, row in enumerate(rows) if self._is_header_row(row)]
        if not candidates:
            return None
        first_index = candidates[0]
        # Metadata such as "Serial,1234" resembles data, but has far fewer rows than follow the header.
        if first_index >= first_data_index and (
            sum(map(self._is_data_row, rows[:first_index])) * 2 >= min(20, row_count - first_index)
        ):
            return None
        data_index = next(
            (index for index in range(first_index, row_count) if self._can_start_data(index)), row_count
        )
        candidates = [index for index in candidates if index < data_index]
        header_index = max(
            [index for index in candidates if not is_unit_row(rows[index])] or candidates,
            key=self._score_header,
        )
        later_indices = range(header_index + 1, row_count)
        data_index = next(
            (index for index in later_indices if self._can_follow_header(rows[index])), row_count
        )
        return HeaderPosition(header_index, data_index)

    def _count_text_cells(self, row: list[str]) -> int:
        """Count the value columns in which `row` has text other than a value or a missing reading."""
        cells = (row[index] for index in self.value_indices if index < len(row))
        return sum(not is_value(cell) and cell.lower() not in MISSING_READING_TEXTS for cell in cells)

    def _is_full(self, row: list[str]) -> bool:
        return (
            sum(map(bool, row)) > 0.6 * self._used_column_count - 0.1 and len(row) >= self.column_count * 0.6
        )

    def _is_header_row(self, row: list[str]) -> bool:
        if not self._is_full(row) or not self.value_indices:
            return self._is_full(row)
        time_cells = [row[index] for index in self.timestamp_indices if index < len(row)]
        if any(map(is_timestamp, time_cells)):
            return False
        # Columns may be named by station numbers, but a time column's name is still text.
        return self._count_text_cells(row) * 2 > len(self.value_indices) or any(time_cells)

    def _is_data_row(self, row: list[str]) -> bool:
        if not any(row) or row[0].startswith("#") or len(row) < min(self.column_count, 2):
            return False
        if not self.value_indices:
            return True
        return any(map(is_value, row)) and not self._is_header_row(row) and len(row) * 2 > self.column_count

    def _can_start_data(self, index: int) -> bool:
        """Return whether row `index` is data, and has the usual width or no header directly below it."""
        return self._is_data_row(self.rows[index]) and (
            len(self.rows[index]) == self.column_count
            or not any(map(self._is_header_row, self.rows[index + 1 : index + 3]))
        )

    def _score_header(self, index: int) -> tuple[int, int]:
        """Return a sort key that prefers more distinct names, then the later row."""
        return min(len(set(self.rows[index]) - {""}), self._used_column_count), index

    def _can_follow_header(self, row: list[str]) -> bool:
        """Return whether `row` is data, including a row whose readings are all missing."""
        is_complete = any(row) and (
            self._is_full(row) or (len(row) == self.column_count and not row[0].startswith("#"))
        )
        if is_complete and not self._count_text_cells(row) and not is_unit_row(row):
            return True
        return any(map(is_value, row)) and not self._is_header_row(row)

    def _is_numeric_header(self, row: list[str]) -> bool:
        """Return whether `row` is a header of mostly numbers, such as pandas' "0,1,2" or "id,101,102"."""
        numbers = [cell for cell in row if is_value(cell)]
        is_sequence = any(numbers == list(map(str, range(start, start + len(numbers)))) for start in (0, 1))
        has_fractions = any(
            not cell.isdigit() for index in self.value_indices for cell in self.columns[index]
        )
        if self._count_text_cells(row):
            return all(map(str.isdigit, numbers)) and (has_fractions or (is_sequence and len(numbers) > 1))
        return is_sequence and len(numbers) > 2 and has_fractions
