"""Detection of the columns that contain a table's time."""

import re

import pyarrow as pa

from fuzzymote.quantities import normalise_words
from fuzzymote.tables.columns import Columns

# Column names by role. A role is "timestamp" (a date with an optional time of day), "time_of_day", or a
# key of `TIME_PART_NAMES`.
type TimeColumns = dict[str, str]

TIME_PART_NAMES = {
    "year": ("year", "yr", "yy", "yyyy", "jaar", "jahr", "annee"),
    "month": ("month", "mon", "mth", "mo", "mm", "maand", "monat", "mois"),
    "day": ("day", "dy", "dd", "dag", "tag", "jour"),
    "day_of_year": ("doy", "yday", "jday"),
    "hour": ("hour", "hr", "hh", "uur", "stunde", "heure"),
    "minute": ("minute", "min", "mn", "mi", "minuut"),
    "second": ("second", "sec", "ss", "seconde", "sekunde"),
}

_TIME_NAME_PATTERN = re.compile(
    r"((utc|local|unix|epoch|obs|sample|measurement|elapsed) )?"
    r"(date ?time|time ?stamp|date|time|datum|(datum ?)?tijd|tijdstip|(uhr)?zeit|zeitstempel|horodatage|"
    r"created at|ts|epoch|unix ?time|yyyymmdd)( (utc|gmt|local|[a-z]{1,2}[sd]t|cet|s|ms|min|h|\d+))*"
)
_TIME_OF_DAY_PATTERN = re.compile(r"\d\d?([:h]\d\d|\.\d\d\.\d\d$)[\d:.,]*( ?[A-Za-z.+\-\d:]+)*")
_DATE_PATTERN = re.compile(
    r".*(\d{1,4}([-/.])\d\d?\2\d{2,4}|\d\d?[-/ ][^\W\d]{3,9}[-/ ]\d\d|[^\W\d]{3} \d\d?, \d{4}).*"
)


def find_sample_cell(columns: Columns, name: str) -> str:
    """Return the first cell that contains a digit in the first 200 rows of column `name`, or ""."""
    cells = columns.get_cells(name)[:200].cast(pa.string()).to_pylist()
    return next((cell.strip() for cell in cells if cell and re.search(r"\d", cell)), "")


def _find_part_columns(columns: Columns, names: list[str]) -> TimeColumns:
    """Return the columns among `names` whose heading denotes a part of the time, such as the month."""
    parts: TimeColumns = {}
    for name in names:
        words = normalise_words(columns.get_heading(name))
        part = next((part for part, part_names in TIME_PART_NAMES.items() if words in part_names), None)
        part = "minute" if words == "mm" and "month" in parts else part
        if part and not _TIME_OF_DAY_PATTERN.fullmatch(find_sample_cell(columns, name)):
            parts.setdefault(part, name)
    if "hour" not in parts:
        parts = {part: name for part, name in parts.items() if part not in ("minute", "second")}
    return parts


def find_time_columns(columns: Columns) -> TimeColumns:
    """Return the time columns among `columns` by role, from --time-column or from their names and cells."""
    option = columns.options.time_column
    if option:
        requested_names = [option] if columns.find_column(option) else option.split(",")
        names = [columns.resolve_column(name) for name in requested_names]
        if len(names) >= 3 and len(_find_part_columns(columns, names)) < len(names) - 1:
            return dict(zip(("year", "month", "day", "hour", "minute", "second"), names, strict=False))
    else:
        names = columns.names
    time_names = [name for name in names if option or _TIME_NAME_PATTERN.fullmatch(normalise_words(name))]
    samples = {
        name: find_sample_cell(columns, name) for name in names if name in time_names or columns.is_text(name)
    }
    candidates = sorted(samples, key=lambda name: name not in time_names)
    time_of_day_names = [name for name in candidates if _TIME_OF_DAY_PATTERN.fullmatch(samples[name])]
    time_of_day = next(iter(time_of_day_names), None)
    date_names = [
        name
        for name in candidates
        if name not in time_of_day_names and _DATE_PATTERN.fullmatch(samples[name])
    ]
    parts = _find_part_columns(columns, names)
    has_date_parts = {"year", "month", "day"} <= set(parts) or {"year", "day_of_year"} <= set(parts)
    if has_date_parts and set(date_names).isdisjoint(time_names):
        return parts | ({"time_of_day": time_of_day} if time_of_day and "hour" not in parts else {})
    date_names = date_names or [
        name for name in time_names if name not in time_of_day_names and (option or samples[name])
    ]
    if not date_names:
        return {"time_of_day": time_of_day} if time_of_day and time_of_day in time_names else {}

    timestamp = next(
        (name for name in date_names if ":" in samples[name] and name in time_names), date_names[0]
    )
    roles, sample = {"timestamp": timestamp}, samples[timestamp]
    # Spreadsheets append 00:00:00 to dates, so the time of day may still be in another column.
    if re.search(r"\d[ T]+\d\d?[:.]\d\d", sample) and not sample.endswith(" 00:00:00"):
        return roles
    if time_of_day and (
        time_of_day in time_names or not time_names or normalise_words(time_of_day) in TIME_PART_NAMES["hour"]
    ):
        return roles | {"time_of_day": time_of_day}
    if ":" in sample:
        return roles
    if "hour" in parts:
        return roles | {part: parts[part] for part in ("hour", "minute", "second") if part in parts}
    numeric_names = [
        name for name in time_names if name != timestamp and re.fullmatch(r"[\d.,]{1,18}", samples[name])
    ]
    if numeric_names and (_DATE_PATTERN.fullmatch(sample) or re.fullmatch(r"(19|20)\d{6}", sample)):
        return roles | {"time_of_day": numeric_names[0]}
    return roles
