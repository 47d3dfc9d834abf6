"""The --range and --columns flags."""

import math
from collections.abc import Sequence

from fuzzymote.errors import FuzzymoteError


def parse_ranges(texts: Sequence[str] | None) -> dict[str, tuple[float, float]]:
    """Parse `texts` of the form COL=LOW:HIGH into (low, high) by column name."""
    ranges = {}
    for text in texts or ():
        name, _, bounds = text.rpartition("=")
        try:
            low, high = map(float, bounds.split(":"))
        except ValueError:
            low = high = 0
        if not (name and low < high and math.isfinite(high - low)):
            raise FuzzymoteError(f"--range {text} is not COL=LOW:HIGH with LOW below HIGH, as in temp=-10:40")
        ranges[name] = (low, high)
    return ranges


def split_names(text: str | None) -> list[str]:
    """Split the comma-separated `text` into non-empty column names."""
    return [name.strip() for name in (text or "").split(",") if name.strip()]
