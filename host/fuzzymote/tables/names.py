"""Normalisation of column names and labels, so that spacing and letter case are insignificant."""

import re
import unicodedata
from collections.abc import Sequence

from fuzzymote.errors import FuzzymoteError
from fuzzymote.quantities import normalise_unit
from fuzzymote.tables.cells import is_unit
from fuzzymote.tables.source import MAX_COLUMN_COUNT
from fuzzymote.tables.writer import FORMULA_START

# Names of a station column, as `normalise_words` returns them, in order of priority.
STATION_COLUMN_NAMES = (
    *("station", "station id", "station name", "stations id", "stn", "site", "node", "mote", "device"),
    *("site id", "node id", "mote id", "moteid", "device id", "sensor id", "meetstation"),
)
# Names that denote a station only if the column's values support that.
POSSIBLE_STATION_COLUMN_NAMES = ("id", "name", "location", "sensor", "logger", "naam", "locatie", "standort")

_FORMULA_ESCAPE_PATTERN = re.compile(f"^'(?={FORMULA_START})")
_CONTROL_CODE_PATTERN = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1b\x7f\u200b\ufeff]")
_INTEGRAL_FLOAT_PATTERN = re.compile(r"(?P<integer>-?\d+)[.,]0+")
_NAME_WITH_UNIT_PATTERN = re.compile(
    r"(?P<name>.+?)(?: ?[(\[](?P<bracketed>[^()\[\]]+)[)\]]|, ?(?P<after_comma>\S+)| (?P<symbol>°\w|%))"
)


def normalise_text(text: str) -> str:
    """Return `text` in NFC without redundant spaces, control codes or a formula-escaping apostrophe."""
    unescaped = _FORMULA_ESCAPE_PATTERN.sub("", unicodedata.normalize("NFC", text))
    return " ".join(_CONTROL_CODE_PATTERN.sub("", unescaped).split())


def normalise_label(text: str) -> str:
    """Normalise `text` as `normalise_text` does, and reduce an integral float such as "1.0" to "1"."""
    text = normalise_text(text)
    return match["integer"] if (match := _INTEGRAL_FLOAT_PATTERN.fullmatch(text)) else text


def normalise_key(text: str) -> str:
    """Return the case-folded comparison key of the name or label `text`."""
    return normalise_label(text).casefold()


def _split_name_and_unit(heading: str) -> tuple[str, str]:
    name = re.sub(r" \(LGR S/N.*", "", heading)  # HOBOware appends serial numbers
    match = _NAME_WITH_UNIT_PATTERN.fullmatch(name)
    unit = (match["bracketed"] or match["after_comma"] or match["symbol"]) if match else ""
    return (match["name"], unit) if match and is_unit(unit) else (name, "")


def build_column_names(headings: Sequence[str], unit_row: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Return unique names for `headings`, and the units by name that they or `unit_row` state.

    A column with an empty heading is named by its 1-based number.
    """
    names_and_units = [_split_name_and_unit(heading) for heading in headings]
    keys = [name.casefold() for name, _ in names_and_units]
    names, units, used_names = [], {}, set()
    for index, (name, unit) in enumerate(names_and_units):
        if unit and keys.count(keys[index]) > 1:
            name = f"{name} ({unit})"
        name = name or str(index + 1)
        while name in used_names:
            name = f"{name}_{index + 1}"
        used_names.add(name)
        names.append(name)
        unit = unit or (unit_row[index].strip("#()[] ") if index < len(unit_row) else "")
        if unit.strip("-"):
            units[name] = normalise_unit(unit) or unit
    return names, units


def parse_names_option(text: str, column_count: int) -> list[str]:
    """Parse `text`, the value of --names. Raise FuzzymoteError unless it has `column_count` names."""
    names: list[str] = []
    for part in map(normalise_text, text.split(",")):
        if match := re.fullmatch(r"(?P<first>\d{1,9})-(?P<last>\d{1,9})", part):
            names += map(str, range(int(match["first"]), int(match["last"]) + 1)[:MAX_COLUMN_COUNT])
        else:
            names.append(part)
    if len(names) != column_count:
        raise FuzzymoteError(f"--names gives {len(names)} names, but there are {column_count} columns")
    return names
