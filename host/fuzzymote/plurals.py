"""Counts with a singular or plural noun, for messages and reports."""


def format_count(count: int, noun: str) -> str:
    """Format `count` with `noun` in the singular or plural, as in "1,200 stations"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
