"""A reading is an integer count of its channel's step, 10 ** -decimals, or MISSING."""

# Counts and their differences are small ints on a board, and take at most four bytes in a record.
MAX_COUNT = (1 << 27) - 1
MISSING = -(1 << 27)


def to_count(value: "float | None", decimals: int) -> int:
    """Round the physical `value` to a count with `decimals`. Return MISSING for None, NaN or an overflow."""
    if value is None:
        return MISSING
    scaled: float = value * 10**decimals
    return round(scaled) if -MAX_COUNT <= scaled <= MAX_COUNT else MISSING


def shift_decimals(count: int, decimal_shift: int) -> int:
    """Convert `count` to `decimal_shift` more decimals, or fewer if it is negative. Halves round up."""
    if count == MISSING or decimal_shift == 0:
        return count
    factor: int = 10 ** abs(decimal_shift)
    if decimal_shift < 0:
        return (count + factor // 2) // factor
    return max(-MAX_COUNT, min(MAX_COUNT, count * factor))
