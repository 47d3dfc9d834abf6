"""Descriptive names for clusters, such as "hot, dry, windy"."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from fuzzymote.quantities import QUANTITIES, get_conversion
from fuzzymote.site.config import Site


class _AdjectiveScale(NamedTuple):
    adjectives: tuple[str, ...]  # in ascending order; empty for a range that is left out of names
    thresholds: tuple[float, ...]  # between consecutive adjectives, in the standard unit; rain in mm/h


class _Term(NamedTuple):
    text: str  # empty if the value is left out of the name
    priority: float


_SCALES = {
    "temperature": _AdjectiveScale(("freezing", "cold", "cool", "mild", "warm", "hot"), (0, 8, 15, 21, 28)),
    "humidity": _AdjectiveScale(("very dry", "dry", "", "humid"), (25, 45, 75)),
    "wind_speed": _AdjectiveScale(("calm", "", "breezy", "windy"), (3, 12, 25)),
    "rain": _AdjectiveScale(("", "rainy"), (0.3,)),
    "rain_rate": _AdjectiveScale(("", "rainy"), (0.3,)),
    "dew_point": _AdjectiveScale(("dry", "", "muggy"), (-5, 18)),
    "particulates": _AdjectiveScale(("clear", "", "hazy", "smoky"), (15, 55, 150)),
    "co2": _AdjectiveScale(("fresh", "", "stuffy"), (600, 1200)),
    "wind_gust": _AdjectiveScale(("", "gusty"), (40,)),
}
_MAX_TERM_COUNT = 4


class ClusterNamer:
    """Names cluster centres that are in the units of the clustered channels of `site`."""

    def __init__(self, site: Site) -> None:
        self._channels = {name: site.channels[name] for name in site.clustered_channels}
        self._quantity_counts = Counter(channel.quantity for channel in self._channels.values())
        periods_s = sorted(site.get_sample_period_s(name) for name in site.devices) or [3600]
        self._samples_per_hour = 3600 / periods_s[len(periods_s) // 2]
        self._conversions = {
            name: get_conversion(channel.quantity, channel.unit) for name, channel in self._channels.items()
        }

    @property
    def has_adjective_names(self) -> bool:
        """Whether every name is a list of adjectives that can follow "it was"."""
        return all(quantity in _SCALES and count == 1 for quantity, count in self._quantity_counts.items())

    def name_centre(self, centre: Sequence[float]) -> str:
        """Return the name of `centre`: its highest-priority terms, in channel order."""
        terms = [
            self._select_term(channel_name, value)
            for channel_name, value in zip(self._channels, centre, strict=True)
            if not math.isnan(value)
        ]
        ranked_terms = sorted((term for term in terms if term.text), key=lambda term: -term.priority)
        selected_terms = ranked_terms[:_MAX_TERM_COUNT]
        return ", ".join(dict.fromkeys(term.text for term in terms if term in selected_terms)) or "mid-range"

    def find_qualifiers(self, centres: Sequence[Sequence[float]], names: Sequence[str]) -> list[str]:
        """Return a qualifier, such as "higher wind", for each of `centres` whose name in `names` repeats.

        The qualifier of a unique name is empty.
        """
        qualifiers = []
        for index, centre in enumerate(centres):
            peers = [
                peer
                for peer_index, peer in enumerate(centres)
                if peer_index != index and names[peer_index] == names[index]
            ]
            qualifiers.append(self._describe_difference(centre, peers) if peers else "")
        return qualifiers

    def _describe_difference(self, centre: Sequence[float], peers: Sequence[Sequence[float]]) -> str:
        """Name the channel in which `centre` is furthest from the mean of `peers`, relative to its range."""
        differences = {}
        for (name, channel), value, *peer_values in zip(self._channels.items(), centre, *peers, strict=True):
            if not math.isnan(value + sum(peer_values)):
                low, high = channel.range
                differences[name] = (value - sum(peer_values) / len(peer_values)) / (high - low)
        if not differences:
            return ""
        channel_name = max(differences, key=lambda name: abs(differences[name]))
        return f"{'higher' if differences[channel_name] > 0 else 'lower'} {channel_name}"

    def _select_term(self, channel_name: str, value: float) -> _Term:
        channel = self._channels[channel_name]
        quantity = channel.quantity
        suffix = "" if self._quantity_counts[quantity] == 1 else f" {channel_name}"
        if quantity in _SCALES:
            adjectives, thresholds = _SCALES[quantity]
            scale, offset = self._conversions[channel_name]
            standard_value = (value * scale + offset) * (self._samples_per_hour if quantity == "rain" else 1)
            adjective = adjectives[bisect_right(thresholds, standard_value)]
            return _Term(adjective and adjective + suffix, 1)
        # Without a scale, only the outer thirds of the channel's range get a term.
        low, high = channel.range
        deviation = (value - low) / (high - low) - 0.5
        if abs(deviation) < 1 / 6:
            return _Term("", 0)
        if quantity:
            definition = QUANTITIES[quantity]
            if adjective := definition.high_adjective if deviation > 0 else definition.low_adjective:
                return _Term(adjective + suffix, abs(deviation))
        return _Term(f"{'high' if deviation > 0 else 'low'} {channel_name}", abs(deviation))
