"""Classification of single text cells, for layout detection."""

import functools
import re

from fuzzymote.quantities import normalise_unit

# Layout detection samples about this many cells, and classifies each several times.
SAMPLE_CELL_COUNT = 5000

_NUMBER_PATTERN = re.compile(r"[-+−(]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?[-)]?( ?(%|°[CF]?))?")
_TIMESTAMP_PATTERN = re.compile(
    r"(\d{1,4}[-/. ](\d\d?|[^\W\d]{3,9}\.?)[-/. ]\d{1,4}|[^\W\d]{3,9} \d\d?,? \d{4}|\d\d?:\d\d)"
    r"([T ,:.]+\d[\d:.]*(,\d{3}\b)?)?( ?[AaPp][Mm])?( ?[A-Z]{1,4})?( ?[-+][\d:]+)?"
)
# Units that belong to no quantity in `QUANTITIES`.
_OTHER_UNITS = {"-", "s", "ms", "sec", "min", "h", "m", "ft", "mi", "nmi", "g"}
_OTHER_UNITS |= {"ppb", "db", "ma", "hz", "mhz"}


def is_timestamp(cell: str) -> bool:
    """Return whether `cell` is a date, a time of day or both."""
    return bool(_TIMESTAMP_PATTERN.fullmatch(cell))


@functools.lru_cache(SAMPLE_CELL_COUNT)
def is_value(cell: str) -> bool:
    """Return whether `cell` is a number or a timestamp."""
    return bool(_NUMBER_PATTERN.fullmatch(cell)) or is_timestamp(cell)


def is_unit(cell: str) -> bool:
    """Return whether `cell` is a known unit."""
    return bool(normalise_unit(cell)) or cell.casefold() in _OTHER_UNITS


def is_unit_row(row: list[str]) -> bool:
    """Return whether `row` has no values, and at least half of its non-empty cells are units or bracketed."""
    cells = [cell.lstrip("#") for cell in row if cell]
    unit_count = sum(is_unit(cell) or cell.startswith(("(", "[")) for cell in cells)
    return unit_count * 2 >= len(cells) > 0 and not any(map(is_value, cells))
