"""Parsing of numeric cells with any decimal mark and thousands separator."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fuzzymote.quantities import normalise_unit

MISSING_LABEL_TEXTS = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "?"})
MISSING_READING_TEXTS = MISSING_LABEL_TEXTS | {
    *("-", "--", "---", "–", "—", ".", "none", "nil", "<na>", "-nan", "n.a.", "missing"),
    *("inf", "+inf", "-inf", "infinity", "-infinity"),
    *("#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
}

# M is the decimal mark and G the group separator. The patterns are valid in both Python and Arrow.
# "1,234" and "1.234" are ambiguous, and match neither pattern.
_DECIMAL_TEMPLATE = (
    r"[-+]?(?:(?:0?|\d{4,})M\d+|\d+M(?:\d\d?|\d{4,})|\d+M\d+[eE][-+]?\d+|\d{1,3}(?:G\d{3})+M\d+)"
)
DECIMAL_COMMA_PATTERN = _DECIMAL_TEMPLATE.replace("M", ",").replace("G", r"\.")
DECIMAL_POINT_PATTERN = _DECIMAL_TEMPLATE.replace("M", r"\.").replace("G", ",")
_FLOAT_PATTERN = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_NUMBER_WITH_UNIT_PATTERN = re.compile(r"(?P<number>[-+]?[\d.,]*\d) ?(?P<unit>[^\d\s.,].{0,7})")


@dataclass
class ParsedNumbers:
    """The result of parsing a column as numbers."""

    values: NDArray[np.float64]  # NaN for missing and invalid cells
    invalid_rows: NDArray[np.intp]  # indices of the cells that are neither numbers nor missing
    is_ambiguous: bool = False  # a comma could be the decimal mark or the thousands separator
    unit: str = ""  # the suffix of the cells, if any


def _match_cells(texts: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(texts, f"^(?:{pattern})$")


def to_floats(column: pa.Array | pa.ChunkedArray) -> NDArray[np.float64]:
    """Cast `column` to floats, with NaN for nulls and infinities. Raise ArrowInvalid for other text."""
    values: NDArray[np.float64] = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return np.where(np.isinf(values), np.nan, values) if np.isinf(values).any() else values


def parse_numbers(
    column: pa.ChunkedArray, decimal_mark: str | None, missing_texts: frozenset[str]
) -> ParsedNumbers:
    """Parse `column`, using the file's `decimal_mark` for ambiguous cells.

    `missing_texts` extends `MISSING_READING_TEXTS`, and is in lower case.
    """
    no_rows = np.empty(0, np.intp)
    if column.type != pa.string():
        return ParsedNumbers(to_floats(column), no_rows)
    if decimal_mark != ",":
        try:
            to_floats(column[:64])  # Arrow is slow to reject a long column of text
            return ParsedNumbers(to_floats(column), no_rows)
        except pa.ArrowInvalid:
            pass
    encoded = pc.dictionary_encode(column.fill_null("").combine_chunks())
    texts = pc.utf8_trim_whitespace(encoded.dictionary)
    is_missing = pc.is_in(pc.utf8_lower(texts), pa.array(MISSING_READING_TEXTS | missing_texts))
    texts, unit = _strip_unit(pc.replace_substring(pc.utf8_normalize(texts, "NFKC"), "−", "-"), is_missing)
    texts = pc.replace_substring_regex(texts, r"^\(([\d.,]+)\)$|^([\d.,]+)-$", r"-\1\2")  # (5) and 5- are -5
    texts, is_ambiguous = _normalise_separators(texts, decimal_mark)
    is_number = _match_cells(texts, _FLOAT_PATTERN)
    values = to_floats(pc.if_else(is_number, texts, None))
    codes = encoded.indices.to_numpy()
    is_invalid = pc.invert(pc.or_(is_number, is_missing)).to_numpy(zero_copy_only=False)
    return ParsedNumbers(values[codes], np.flatnonzero(is_invalid[codes]), is_ambiguous, unit)


def _strip_unit(texts: pa.Array, is_missing: pa.Array) -> tuple[pa.Array, str]:
    """Return `texts` without the first cell's unit ("21.5 °C"), and that unit. Other units stay invalid."""
    present = texts.filter(pc.invert(is_missing))
    match = _NUMBER_WITH_UNIT_PATTERN.fullmatch(present[0].as_py()) if len(present) else None
    if not match or not (unit := normalise_unit(match["unit"])):
        return texts, ""
    suffix = match["unit"]
    if len(suffix) == 1 and suffix.isalpha() and " " not in match.string and match["number"].isdigit():
        return texts, ""  # "1C" is an identifier, such as a room number
    return pc.replace_substring_regex(texts, rf" ?\Q{suffix}\E$", ""), unit


def _normalise_separators(texts: pa.Array, decimal_mark: str | None) -> tuple[pa.Array, bool]:
    """Return `texts` with decimal points and no thousands separators, and whether a comma stays ambiguous."""
    has_spaced_groups = _match_cells(texts, r"[-+]?\d{1,3}(?:[ '’]\d{3})+(?:[.,]\d+)?")
    texts = pc.if_else(has_spaced_groups, pc.replace_substring_regex(texts, "[ '’]", ""), texts)
    is_comma_style = pc.or_(
        _match_cells(texts, DECIMAL_COMMA_PATTERN), _match_cells(texts, r"[-+]?\d{1,3}(?:\.\d{3}){2,}")
    )
    is_point_style = pc.or_(
        _match_cells(texts, DECIMAL_POINT_PATTERN), _match_cells(texts, r"[-+]?\d{1,3}(?:,\d{3}){2,}")
    )
    is_ambiguous = _match_cells(texts, r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
    column_marks = {
        mark for mark, mask in ((",", is_comma_style), (".", is_point_style)) if pc.any(mask).as_py()
    }
    mark = column_marks.pop() if len(column_marks) == 1 else decimal_mark
    if mark == ",":
        is_comma_style = pc.or_(is_comma_style, is_ambiguous)
    elif mark == ".":
        is_point_style = pc.or_(is_point_style, is_ambiguous)
    from_comma_style = pc.replace_substring(pc.replace_substring(texts, ".", ""), ",", ".")
    from_point_style = pc.replace_substring(texts, ",", "")
    texts = pc.if_else(is_comma_style, from_comma_style, pc.if_else(is_point_style, from_point_style, texts))
    return texts, bool(pc.any(pc.and_(is_ambiguous, pc.match_substring(texts, ","))).as_py())
