"""Detection of frozen, out-of-range and silent sensors from digests. This module imports no numpy."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, groupby
from typing import Literal, NamedTuple

from fuzzymote import quantities
from fuzzymote.site.config import Channel, Site

type FaultKind = Literal["frozen", "out of range", "silent"]

# The freeze timeout is the time for which a channel may be constant. It is shorter if the sensor resolves
# at least _FINE_LEVEL_COUNT levels in the channel's range.
_FINE_LEVEL_COUNT = 400
_FINE_FREEZE_TIMEOUT_S = 4 * 3600
_COARSE_FREEZE_TIMEOUT_S = 12 * 3600
# Multiplies the freeze timeout when only one of a station's channels is constant.
_SINGLE_CHANNEL_FACTOR = 1.5
MAX_FREEZE_TIMEOUT_S = round(_SINGLE_CHANNEL_FACTOR * _COARSE_FREEZE_TIMEOUT_S)
_MIN_FREEZE_S = 2 * 3600
_MIN_FREEZE_SAMPLE_COUNT = 12
# The number of digests on each side of a constant run from which the resolution is inferred.
_RESOLUTION_DIGEST_COUNT = 24

# These quantities may be constant at any value.
_SLOW_QUANTITIES = ("rain_total", "soil_moisture", "voltage", "wind_direction")
# A constant value up to these, in standard units, is normal: no rain, wind, light or pollution.
_MAX_IDLE_VALUES = {
    "rain": 0,
    "rain_rate": 0,
    "wind_speed": 2,
    "wind_gust": 2,
    "radiation": 5,
    "light": 500,
    "co2": 420,
    "particulates": 5,
}
_SATURATED_HUMIDITY_PERCENT = 95
# The constant value of a digest without readings. Unlike NaN it equals itself, so it forms runs.
_NO_READING = math.inf


class ChannelSeries(NamedTuple):
    """One channel's reading count and extremes, in its unit, by digest. Extremes need a count above 0."""

    counts: Sequence[float]
    lows: Sequence[float]
    highs: Sequence[float]


class StationSeries(NamedTuple):
    """One station's digests, in time order."""

    sample_period_s: int
    first_times: Sequence[int]
    last_times: Sequence[int]
    channels: dict[str, ChannelSeries]


class Fault(NamedTuple):
    """A time range in which a channel or a station was faulty."""

    kind: FaultKind
    channel: str  # empty for the entire station
    start: int
    end: int  # the time of the last sample affected


def get_stale_timeout_s(site: Site, sample_period_s: int) -> int:
    """Return the age at which a reading of `site` with `sample_period_s` is overdue, even via a head."""
    return 2 * site.hop_s + sample_period_s


def find_faults(site: Site, series: StationSeries) -> list[Fault]:
    """Return the faults in `series`, a station of `site`, ordered by start.

    Once a constant run has exceeded its timeout, it is a fault from its first sample.
    """
    faults = list(_find_station_freezes(site, series))
    get_overlap_s = _build_overlap_function(faults)
    for channel_name in series.channels:
        faults += _find_range_violations(site, series, channel_name)
        faults += _find_channel_silences(site, series, channel_name)
        # If a channel's freeze overlaps its station's, the remainder must exceed the timeout by itself.
        faults += (
            fault
            for fault in _find_channel_freezes(site, series, channel_name)
            if not (overlap_s := get_overlap_s(fault))
            or fault.end - fault.start - overlap_s >= _COARSE_FREEZE_TIMEOUT_S
        )
    period_s = series.sample_period_s
    stale_timeout_s = get_stale_timeout_s(site, period_s)
    faults += (
        Fault("silent", "", last_time + period_s, next_time - period_s)
        for last_time, next_time in zip(series.last_times, series.first_times[1:], strict=False)
        if next_time - last_time > stale_timeout_s
    )
    return sorted(faults, key=lambda fault: fault.start)


def has_constant_channel(site: Site, series: StationSeries) -> bool:
    """Return whether a channel of `site` has one non-idle value throughout `series`, so it may be frozen."""
    for channel_name, channel_series in series.channels.items():
        values = set(_get_constant_values(channel_series)) - {_NO_READING}
        if (
            len(values) == 1
            and (value := values.pop()) is not None
            and not _is_idle_value(site.channels[channel_name], value)
        ):
            return True
    return False


def _get_valid_range(channel: Channel) -> tuple[float, float]:
    """Return the quantity's plausible range; without one, the channel's, extended by its width each way."""
    low, high = channel.range
    if not channel.quantity:
        return 2 * low - high, 2 * high - low
    plausible_low, plausible_high = quantities.get_plausible_range(channel.quantity, channel.unit)
    return min(plausible_low, low), max(plausible_high, high)


def _build_overlap_function(faults: list[Fault]) -> Callable[[Fault], int]:
    """Return a function that sums the durations of the ordered `faults` that start within its argument."""
    starts = [fault.start for fault in faults]
    cumulative_s = [0, *accumulate(fault.end - fault.start for fault in faults)]
    return lambda outer: (
        cumulative_s[bisect_right(starts, outer.end)] - cumulative_s[bisect_left(starts, outer.start)]
    )


def _iter_runs[Key](keys: Iterable[Key]) -> Iterator[tuple[Key, slice]]:
    """Yield the key and the indices of each run of equal `keys`."""
    start_index = 0
    for key, run in groupby(keys):
        stop_index = start_index + len(list(run))
        yield key, slice(start_index, stop_index)
        start_index = stop_index


def _get_constant_values(series: ChannelSeries) -> list[float | None]:
    """Return each digest's only value; None if it has several, and _NO_READING if it has none."""
    return [
        (low if low == high else None) if count else _NO_READING
        for count, low, high in zip(*series, strict=True)
    ]


def _is_idle_value(channel: Channel, value: float) -> bool:
    """Return whether a working sensor may report `value` indefinitely."""
    if value == _NO_READING or channel.quantity in _SLOW_QUANTITIES:
        return True
    if not channel.quantity:
        return value == 0 or value in channel.range
    standard_value = quantities.to_standard_unit(value, channel.quantity, channel.unit)
    if channel.quantity == "humidity":
        return standard_value >= _SATURATED_HUMIDITY_PERCENT
    return standard_value <= _MAX_IDLE_VALUES.get(channel.quantity, -math.inf)


def _get_freeze_timeout_s(channel: Channel, series: ChannelSeries, run: slice) -> int:
    """Return the timeout for the sensor's effective resolution, inferred from the values around `run`."""
    indices = range(
        max(run.start - _RESOLUTION_DIGEST_COUNT, 0),
        min(run.stop + _RESOLUTION_DIGEST_COUNT, len(series.counts)),
    )
    values = [
        extremes[index]
        for index in indices
        if series.counts[index]
        for extremes in (series.lows, series.highs)
    ]
    steps_per_unit = max(round(1 / channel.step), 1)
    resolution = channel.step * math.gcd(steps_per_unit, *(round(value / channel.step) for value in values))
    low, high = channel.range
    is_fine = resolution * _FINE_LEVEL_COUNT <= high - low
    return _FINE_FREEZE_TIMEOUT_S if is_fine else _COARSE_FREEZE_TIMEOUT_S


def _get_duration_s(site: Site, series: StationSeries, run: slice) -> int:
    """Return the duration of the digests in `run`, excluding gaps."""
    start_index: int = run.start
    stop_index: int = run.stop
    elapsed_s = series.last_times[stop_index - 1] - series.first_times[start_index] + series.sample_period_s
    return min(elapsed_s, (stop_index - start_index) * max(site.hop_s, series.sample_period_s))


def _build_fault(kind: FaultKind, channel_name: str, series: StationSeries, run: slice) -> Fault:
    return Fault(kind, channel_name, series.first_times[run.start], series.last_times[run.stop - 1])


def _is_frozen(
    site: Site, series: StationSeries, constant_values: dict[str, float], run: slice, timeout_factor: float
) -> bool:
    """Return whether `run` is a freeze. Each constant, non-idle channel adds the inverse of its timeout."""
    channel_names = [
        name for name, value in constant_values.items() if not _is_idle_value(site.channels[name], value)
    ]
    min_sample_count = timeout_factor * _MIN_FREEZE_SAMPLE_COUNT
    if not any(sum(series.channels[name].counts[run]) >= min_sample_count for name in channel_names):
        return False
    evidence_per_s = sum(
        1 / _get_freeze_timeout_s(site.channels[name], series.channels[name], run) for name in channel_names
    )
    return round(evidence_per_s * _get_duration_s(site, series, run), 6) >= timeout_factor


def _find_station_freezes(site: Site, series: StationSeries) -> Iterator[Fault]:
    # The battery voltage keeps falling while the sensors are frozen.
    channel_names = [name for name in series.channels if site.channels[name].quantity != "voltage"]
    rows = zip(*(_get_constant_values(series.channels[name]) for name in channel_names), strict=True)
    for values, run in _iter_runs(rows):
        if (
            None not in values
            and _get_duration_s(site, series, run) >= _MIN_FREEZE_S
            and _is_frozen(site, series, dict(zip(channel_names, values, strict=True)), run, 1)
        ):
            yield _build_fault("frozen", "", series, run)


def _find_channel_freezes(site: Site, series: StationSeries, channel_name: str) -> Iterator[Fault]:
    for value, run in _iter_runs(_get_constant_values(series.channels[channel_name])):
        if (
            value is not None
            and _get_duration_s(site, series, run) >= _SINGLE_CHANNEL_FACTOR * _FINE_FREEZE_TIMEOUT_S
            and _is_frozen(site, series, {channel_name: value}, run, _SINGLE_CHANNEL_FACTOR)
        ):
            yield _build_fault("frozen", channel_name, series, run)


def _find_range_violations(site: Site, series: StationSeries, channel_name: str) -> Iterator[Fault]:
    min_value, max_value = _get_valid_range(site.channels[channel_name])
    violations = (
        count > 0 and (low < min_value or high > max_value)
        for count, low, high in zip(*series.channels[channel_name], strict=True)
    )
    for is_violation, run in _iter_runs(violations):
        if is_violation:
            yield _build_fault("out of range", channel_name, series, run)


def _find_channel_silences(site: Site, series: StationSeries, channel_name: str) -> Iterator[Fault]:
    # A missing signal strength means that the transmitter is out of range, which is no sensor fault.
    if site.channels[channel_name].quantity == "rssi":
        return
    stale_timeout_s = get_stale_timeout_s(site, series.sample_period_s)
    for has_readings, run in _iter_runs(map(bool, series.channels[channel_name].counts)):
        if run.start and not has_readings and _get_duration_s(site, series, run) > stale_timeout_s:
            yield _build_fault("silent", channel_name, series, run)
