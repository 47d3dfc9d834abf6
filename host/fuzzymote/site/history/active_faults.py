"""The sensor faults that are still active, determined from as few records as possible."""

from fuzzymote.durations import format_approximate_duration
from fuzzymote.site.config import END_OF_TIME, Site
from fuzzymote.site.history.faults import (
    MAX_FREEZE_TIMEOUT_S,
    ChannelSeries,
    Fault,
    StationSeries,
    find_faults,
    get_stale_timeout_s,
    has_constant_channel,
)
from fuzzymote.site.history.records import History, SampleSegment
from fuzzymote_math.protocol.digest import STAT_COUNT, STAT_MAX, STAT_MIN

# While a channel is constant, earlier records are read in ranges that grow geometrically.
_FIRST_LOOKBACK_HOP_COUNT = 24
_LOOKBACK_GROWTH_FACTOR = 3


def describe_active_faults(
    history: History, device_name: str, segments: list[SampleSegment], start: int, now: int
) -> list[str]:
    """Return a phrase for each fault of `device_name` in `history` that is active at the time `now`.

    `segments` holds the device's segments from `start` on.
    """
    site = history.site
    device_id = site.devices[device_name].id
    if not (time_range := history.store.get_device_sample_time_range(device_id, END_OF_TIME)):
        return []
    first_record_time, last_record_time = time_range
    age_s = now - (segments[-1].digest.last_time_s if segments else last_record_time)
    if age_s > get_stale_timeout_s(site, site.get_sample_period_s(device_name)):
        return [f"in touch, but its sensors have been silent for {format_approximate_duration(age_s)}"]
    if not segments:
        return []
    series = _build_station_series(history, device_name, segments)
    min_start = segments[-1].time - MAX_FREEZE_TIMEOUT_S - site.hop_s
    lookback_s = _FIRST_LOOKBACK_HOP_COUNT * site.hop_s
    while start > min_start and has_constant_channel(site, series):
        segments = history.read_segments(start - lookback_s, start, device_id) + segments
        series = _build_station_series(history, device_name, segments)
        start -= lookback_s
        lookback_s *= _LOOKBACK_GROWTH_FACTOR
    active_faults = [fault for fault in find_faults(site, series) if fault.end == series.last_times[-1]]
    return [
        *(_describe_fault(site, fault, series) for fault in active_faults),
        *_describe_long_silences(history, device_name, series, first_record_time),
    ]


def _build_station_series(history: History, device_name: str, segments: list[SampleSegment]) -> StationSeries:
    site = history.site
    segment_conversions = [history.get_conversions(segment.scheme) for segment in segments]
    channels = {}
    for channel_index, channel_name in enumerate(site.channels):
        counts, lows, highs = ([0.0] * len(segments) for _ in range(3))
        for index, (segment, conversions) in enumerate(zip(segments, segment_conversions, strict=True)):
            if conversion := conversions[channel_index]:
                stats = segment.digest.channel_stats[conversion.channel_index]
                counts[index] = stats[STAT_COUNT]
                lows[index] = conversion.convert_counts(stats[STAT_MIN])
                highs[index] = conversion.convert_counts(stats[STAT_MAX])
        channels[channel_name] = ChannelSeries(counts, lows, highs)
    return StationSeries(
        sample_period_s=site.get_sample_period_s(device_name),
        first_times=[segment.time for segment in segments],
        last_times=[segment.digest.last_time_s for segment in segments],
        channels=channels,
    )


def _describe_fault(site: Site, fault: Fault, series: StationSeries) -> str:
    if fault.kind != "out of range":
        qualifier = "at least " if fault.start == series.first_times[0] else ""
        duration = format_approximate_duration(fault.end - fault.start + series.sample_period_s)
        return f"{fault.channel or 'all sensors'} {fault.kind} for {qualifier}{duration}"
    channel_series, channel = series.channels[fault.channel], site.channels[fault.channel]
    midpoint = sum(channel.range) / 2
    extreme = max(channel_series.lows[-1], channel_series.highs[-1], key=lambda value: abs(value - midpoint))
    return f"{fault.channel} out of range ({f'{extreme:.10g} {channel.unit}'.strip()})"


def _describe_long_silences(
    history: History, device_name: str, series: StationSeries, first_record_time: int
) -> list[str]:
    """Describe the channels that have no reading in `series`, but had one in the device's first hop."""
    site = history.site
    duration_s = series.last_times[-1] - series.first_times[0]
    silent_channels = [
        name
        for name, channel_series in series.channels.items()
        if not any(channel_series.counts) and site.channels[name].quantity != "rssi"
    ]
    if not silent_channels or duration_s <= get_stale_timeout_s(site, series.sample_period_s):
        return []
    duration = format_approximate_duration(duration_s)
    if len(silent_channels) == len(site.channels):
        return [f"all sensors silent for at least {duration}"]
    first_segments = history.read_segments(
        first_record_time, first_record_time + site.hop_s, site.devices[device_name].id
    )
    first_series = _build_station_series(history, device_name, first_segments)
    return [
        f"{name} silent for at least {duration}"
        for name in silent_channels
        if any(first_series.channels[name].counts)
    ]
