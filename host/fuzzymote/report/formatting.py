"""Formats the numbers, times and lists of the report."""

from collections.abc import Sequence

from fuzzymote.durations import format_approximate_duration
from fuzzymote.fire.ratings import FWI_CLASSES
from fuzzymote.site.config import Channel, Site


def format_list(items: Sequence[str], max_count: int = 4) -> str:
    """Join `items` as in "a, b and c". If there are over `max_count`, the last entry is "N more"."""
    if len(items) > max_count:
        items = [*items[: max_count - 1], f"{len(items) - max_count + 1:,} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def format_date(site: Site, time: int) -> str:
    """Format `time` in the zone of `site`, as in "7 Sep 2022"."""
    timestamp = site.to_datetime(time)
    return f"{timestamp.day} {timestamp:%b %Y}"


def format_time_of_day(site: Site, time: int) -> str:
    """Format `time` in the zone of `site`, with seconds unless the hop is a multiple of a minute."""
    return site.to_datetime(time).strftime("%H:%M:%S" if site.hop_s % 60 else "%H:%M")


def format_datetime(site: Site, time: int) -> str:
    """Format `time` in the zone of `site`, as in "7 Sep 2022, 13:00"."""
    return f"{format_date(site, time)}, {format_time_of_day(site, time)}"


def format_hop_interval(site: Site, end: int) -> str:
    """Format the hop of `site` that ends at `end`, as in "7 Sep 2022, 13:00–14:00 CEST"."""
    end_text = format_time_of_day(site, end) if site.hop_s < 86400 else format_datetime(site, end)
    return f"{format_datetime(site, end - site.hop_s)}–{end_text} {site.to_datetime(end):%Z}"


def format_hop_duration(site: Site) -> str:
    """Format the hop size of `site` to follow "per", as in "hour" or "15 min"."""
    return {60: "minute", 3600: "hour", 86400: "day"}.get(site.hop_s) or format_approximate_duration(
        site.hop_s
    )


def format_hop_unit(site: Site, channel: Channel) -> str:
    """Return the unit of the value of `channel` in one hop of `site`. Rain is the hop's total."""
    return f"{channel.unit} per {format_hop_duration(site)}" if channel.quantity == "rain" else channel.unit


def get_display_decimals(channel: Channel) -> int:
    """Return the fewest decimals that resolve 1% of the range of `channel`, limited to those of its step."""
    low, high = channel.range
    min_decimals = next(decimals for decimals in range(-9, 20) if (high - low) * 10.0**decimals >= 100)
    return max(0, min(channel.decimals, min_decimals))


def floor_to_tenth(value: float) -> float:
    """Round `value` down to one decimal, so that a danger index never rounds up into the next class."""
    return value * 10 // 1 / 10


def get_danger_class(fwi: float) -> str:
    """Return the name of the danger class that contains `fwi`."""
    return [name for name, min_fwi in FWI_CLASSES.items() if fwi >= min_fwi][-1]
