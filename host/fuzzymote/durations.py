"""Parsing and formatting of durations such as 30s, 5m, 1h30m and 2d."""

import re

from fuzzymote.errors import FuzzymoteError

_UNIT_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_TERM_PATTERN = r"\s*(\d{1,9}(?:\.\d+)?)\s*(d|h|m|s)(?:ays?|ours?|in(?:ute)?s?|ec(?:ond)?s?)?\s*"


def parse_duration(text: str, name: str) -> int:
    """Parse `text` as a positive integer number of seconds. `name` is the flag or key, for the error."""
    if re.fullmatch(f"(?:{_TERM_PATTERN})+", text.lower()):
        terms = re.findall(_TERM_PATTERN, text.lower())
        seconds = sum(float(number) * _UNIT_SECONDS[unit] for number, unit in terms)
        if seconds >= 1 and abs(seconds - round(seconds)) < 1e-6:
            return round(seconds)
    raise FuzzymoteError(f"{name} is {text!r}; write a whole number of seconds, such as 30s, 5m, 1h or 2d")


def format_duration(seconds: int) -> str:
    """Format `seconds` exactly, in the largest unit that divides it."""
    unit = next(unit for unit, unit_s in _UNIT_SECONDS.items() if seconds % unit_s == 0)
    return f"{seconds // _UNIT_SECONDS[unit]}{unit}"


def format_approximate_duration(seconds: float) -> str:
    """Format `seconds` rounded to the largest unit of which it holds at least two."""
    for unit, unit_s in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * unit_s:
            return f"{seconds / unit_s:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"
