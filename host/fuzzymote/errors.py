"""The exception for failures that a user can correct, and suggestions for its messages."""

from collections.abc import Iterable
lazy from difflib import get_close_matches

_MAX_LISTED_CHOICES = 12


class FuzzymoteError(Exception):
    """An expected failure. Its message is one line that names the cause and the remedy."""


def format_suggestion(name: str, valid_names: Iterable[str]) -> str:
    """Return the remedy for an unknown `name`: the closest of `valid_names`, or else a list of them."""
    choices = {choice.casefold(): choice for choice in valid_names}
    if matches := get_close_matches(name.casefold(), choices, n=1):
        return f"did you mean {choices[matches[0]]!r}?"
    if not choices:
        return "there are none to choose from"
    ellipsis = ", ..." if len(choices) > _MAX_LISTED_CHOICES else ""
    return f"choose from {', '.join(list(choices.values())[:_MAX_LISTED_CHOICES])}{ellipsis}"
