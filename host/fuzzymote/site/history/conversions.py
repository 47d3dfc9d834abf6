"""Conversion of counts recorded under any scheme to the channels and units of the current site.toml."""

from typing import Any, NamedTuple

from fuzzymote.quantities import get_conversion
from fuzzymote.site.config import Site
from fuzzymote.site.scheme import Scheme


class ChannelConversion(NamedTuple):
    """A channel's index and decimals under a scheme, and the scale and offset to its current unit."""

    channel_index: int
    decimals: int
    scale: float
    offset: float

    def convert_counts(self, counts: Any) -> Any:
        """Return `counts`, a number or an array, as values in the current unit."""
        decimals = self.decimals
        # Dividing by an integer power of ten gives 18.8, where multiplying by 0.1 gives 18.800000000000001.
        values = counts / 10**decimals if decimals >= 0 else counts * 10.0**-decimals
        return values * self.scale + self.offset


def build_conversions(site: Site, scheme: Scheme) -> list[ChannelConversion | None]:
    """Return the conversion from `scheme` for each channel of `site`; None if `scheme` lacks the channel."""
    conversions: list[ChannelConversion | None] = []
    for name, channel in site.channels.items():
        if name not in scheme.channels:
            conversions.append(None)
            continue
        channel_index = scheme.channels.index(name)
        # After a change of quantity the units are unrelated, and the values are left as they are.
        quantity = channel.quantity if channel.quantity == scheme.quantities[channel_index] else ""
        scale, offset = get_conversion(quantity, scheme.units[channel_index], channel.unit)
        conversions.append(ChannelConversion(channel_index, scheme.decimals[channel_index], scale, offset))
    return conversions
