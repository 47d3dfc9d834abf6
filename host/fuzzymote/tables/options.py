"""Options that override the reader's detection, for irregular or ambiguous files."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class TableOptions:
    """The reader's options, one field per command-line flag. Unset fields are inferred from the file."""

    time_column: str | None = None  # one name, or several joined by commas: "date,clock"
    station_column: str | None = None
    station_name: str | None = None  # for single-station files without a station column
    wide: str | None = None  # the channel of a table that has one column per station
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    zone: str | None = None  # of times without a UTC offset: "Europe/Brussels" or "-05:00"
    start: str | None = None  # the first row's time, for a table with no times or only elapsed seconds
    period: str | None = None  # the interval between rows, such as "30s"
    missing: tuple[str, ...] = ()  # missing-value markers, as "VALUE" or "COLUMN=VALUE"
    keep_value: tuple[str, ...] = ()  # valid readings that equal a common marker, in the same syntax
    unit: tuple[str, ...] = ()  # "COLUMN=UNIT"
    header: bool | None = None
    names: str | None = None  # column names joined by commas; "1-4" expands to 1,2,3,4
    skip_lines: int = 0
    sheet: str | None = None
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None


DEFAULT_OPTIONS = TableOptions()
