"""The parameters of the search. `--help` imports this module, so it must not import numpy."""

from dataclasses import dataclass

from fuzzymote.errors import FuzzymoteError, format_suggestion
from fuzzymote_math.protocol.settings import MAX_SLEEP_STATE_BYTES

SELECTION_METHODS = ("cfs", "info-gain", "pso", "genetic")
SELECTION_CHOICES = ("auto", *SELECTION_METHODS)
# Each parameter's minimum and maximum. The kernel bounds `window` and `max_features`.
_LIMITS = {
    "window": (2, 256),
    "max_features": (1, 16),
    "max_state_bytes": (16, 16_384),
    "particles": (2, 1000),
    "iterations": (1, 10_000),
    "seed": (0, 2**32 - 1),
}


@dataclass(frozen=True)
class TuneSettings:
    """The parameters of `tune`. Raises FuzzymoteError for a value that is out of range."""

    window: int | None = None  # W, in samples; None: searched for
    selection: str = "auto"  # "auto": CFS while searching, then all four for the finalists
    max_features: int = 16
    max_state_bytes: int = MAX_SLEEP_STATE_BYTES  # by default, a plan fits RTC memory and suits deep sleep
    particles: int = 16
    iterations: int = 15
    seed: int = 0

    def __post_init__(self) -> None:
        if self.selection not in SELECTION_CHOICES:
            suggestion = format_suggestion(self.selection, SELECTION_CHOICES)
            raise FuzzymoteError(f"no feature selection is called {self.selection!r}; {suggestion}")
        for name, (minimum, maximum) in _LIMITS.items():
            value = getattr(self, name)
            if value is not None and not minimum <= value <= maximum:
                raise FuzzymoteError(f"{name} must be from {minimum} to {maximum}, not {value}")
