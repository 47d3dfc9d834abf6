"""Synthetic weather, for planning a site that has no recording yet. It imitates no real location."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fuzzymote.durations import format_duration
from fuzzymote.errors import FuzzymoteError
from fuzzymote.simulate.positions import Position, compute_positions
from fuzzymote.simulate.replay import Replay, StationSamples
from fuzzymote.site.config import Site
from fuzzymote.site.sensors import parse_device_sensors
from fuzzymote_math.counts import MISSING

_MAX_READING_COUNT = 20_000_000
_DEFAULT_READING_COUNT = 400_000
_DAY_S = 86_400
_MAX_DURATION_S = 3650 * _DAY_S
# Woodland, open ground and a valley floor, from west to east: each one's warmth relative to the mean.
_TERRAIN_OFFSETS = (-1.0, 1.0, 0.0)
_SHOWER_PERIOD_S, _SHOWER_DURATION_S, _SHOWER_CROSSING_S = 17 * 3600, 2400, 1800
_EDDY_PERIODS_S = np.array([700, 2300, 9000, 31_000])
_RAIN_SHARE_PER_HOUR = 0.5


class _Response(NamedTuple):
    """A quantity's mean and its gain for each influence, as shares of the channel's range."""

    mean: float
    sun: float
    terrain: float
    shower: float
    eddies: float


_RESPONSES = {
    "temperature": _Response(0.55, 0.09, 0.06, -0.05, 0.010),
    "humidity": _Response(0.62, -0.16, -0.13, 0.18, 0.015),
    "wind_speed": _Response(0.20, 0.05, 0.10, 0.15, 0.025),
    "wind_gust": _Response(0.20, 0.05, 0.10, 0.20, 0.030),
    "pressure": _Response(0.63, 0.01, 0.01, -0.03, 0.002),
    "radiation": _Response(0.10, 0.55, 0.05, -0.30, 0.020),
    "light": _Response(0.10, 0.55, 0.05, -0.30, 0.020),
    "voltage": _Response(0.78, 0.00, 0.00, 0.00, 0.001),
}
_DEFAULT_RESPONSE = _Response(0.5, 0.1, 0.1, 0.1, 0.015)


def choose_default_duration_s(site: Site) -> int:
    """Return a day, or as many complete windows of `site` as hold 400,000 readings, but at least one."""
    readings_per_s = sum(1 / site.get_sample_period_s(name) for name in _find_measured_channels(site)) or 1
    min_duration_s = max(site.window_s, *map(site.get_sample_period_s, site.devices))
    max_duration_s = int(min(_DAY_S, _DEFAULT_READING_COUNT / readings_per_s))
    return max(min_duration_s, max_duration_s // site.window_s * site.window_s)


def generate_replay(site: Site, duration_s: int, seed: int, starts_in_shower: bool = False) -> Replay:
    """Generate `duration_s` of weather for `site` from `seed`, starting at midnight.

    Each device fills the channels of its sensors, and a node without sensors fills all. With
    `starts_in_shower` a shower is crossing the site, so that even a run of minutes has rain and change.
    """
    measured_channels = _find_measured_channels(site)
    if not measured_channels:
        raise FuzzymoteError(
            f"no device of {site.directory} measures anything; add a node to site.toml, or give one sensors"
        )
    readings_per_s = sum(1 / site.get_sample_period_s(name) for name in measured_channels)
    max_duration_s = min(int(_MAX_READING_COUNT / readings_per_s), _MAX_DURATION_S)
    if duration_s > max_duration_s:
        raise FuzzymoteError(
            f"a synthetic run is limited to {_MAX_READING_COUNT:,} readings and ten years; for this site, "
            f"use --for {format_duration(max_duration_s // 3600 * 3600 or max_duration_s)} or less"
        )
    start_s = -(-_DAY_S // site.window_s) * site.window_s
    entropy = abs(seed), int(seed < 0)
    first_shower_s = np.random.default_rng(entropy).uniform(0, _SHOWER_PERIOD_S)
    if starts_in_shower:
        first_shower_s = start_s - _SHOWER_CROSSING_S / 3
    eastings = _rank_eastings(site, measured_channels)
    replay: Replay = {}
    for name, channel_names in measured_channels.items():
        period_s = site.get_sample_period_s(name)
        times = np.arange(-(-start_s // period_s) * period_s, start_s + duration_s, period_s, dtype=np.int64)
        if len(times):
            random = np.random.default_rng((*entropy, site.devices[name].id))
            shower_phase_s = (times - first_shower_s - _SHOWER_CROSSING_S * eastings[name]) % _SHOWER_PERIOD_S
            shower = np.sqrt(np.sin(np.pi * np.minimum(shower_phase_s / _SHOWER_DURATION_S, 1)))
            terrain = _TERRAIN_OFFSETS[int(eastings[name] * len(_TERRAIN_OFFSETS))] + random.normal(0, 0.2)
            counts = np.full((len(times), len(site.channels)), MISSING, np.int32)
            for column, (channel_name, channel) in enumerate(site.channels.items()):
                if channel_name in channel_names:
                    shares = _generate_shares(channel.quantity, times, period_s, terrain, shower, random)
                    low, high = channel.range
                    counts[:, column] = np.rint((low + shares * (high - low)) / channel.step)
            replay[name] = StationSamples(times, counts)
    if not replay:
        raise FuzzymoteError(f"no device samples within {format_duration(duration_s)}; make --for longer")
    return replay


def _generate_shares(
    quantity: str,
    times: NDArray[np.int64],
    period_s: int,
    terrain: float,
    shower: NDArray[np.float64],
    random: np.random.Generator,
) -> NDArray[np.float64]:
    """Return the values of `quantity` at `times`, as shares of its channel's range."""
    if quantity.startswith("rain"):
        rate = _RAIN_SHARE_PER_HOUR * shower * random.uniform(0.5, 1.5)
        amounts = rate * min(period_s, _SHOWER_DURATION_S) / 3600
        return {"rain": amounts, "rain_total": np.cumsum(amounts / 10) % 1}.get(quantity, rate)
    response = _RESPONSES.get(quantity, _DEFAULT_RESPONSE)
    sun = np.cos(2 * np.pi * (times / _DAY_S - 14 / 24))
    eddy_cycles = times[:, None] / (_EDDY_PERIODS_S * random.uniform(0.7, 1.4, len(_EDDY_PERIODS_S)))
    eddies = np.sin(2 * np.pi * (eddy_cycles + random.random(len(_EDDY_PERIODS_S)))).sum(axis=1) / 2
    eddies += random.normal(0, 0.3, len(times))
    shares: NDArray[np.float64] = (
        response.mean
        + response.sun * sun
        + response.terrain * terrain
        + response.shower * shower
        + response.eddies * eddies
    )
    return shares.clip(0, 1)


def _find_measured_channels(site: Site) -> dict[str, set[str]]:
    """Return the channel names of each device that measures any."""
    measured_channels = {}
    for name, device in site.devices.items():
        sensors = parse_device_sensors(site, name)
        channel_names = {mapping.channel for sensor in sensors for mapping in sensor.mappings} - {""}
        if channel_names or (device.role == "node" and not device.sensors):
            measured_channels[name] = channel_names or set(site.channels)
    return measured_channels


def _rank_eastings(site: Site, names: Iterable[str]) -> dict[str, float]:
    """Return the rank of each of `names` from west to east, in 0..1. Ties keep the order of `names`."""
    positions = compute_positions(site)
    west_first = sorted(names, key=lambda name: positions.get(name, Position(0, 0)).x)
    return {name: (rank + 0.5) / len(west_first) for rank, name in enumerate(west_first)}
