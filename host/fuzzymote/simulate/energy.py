"""The charge that a device draws, from its activity and its board's currents."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from fuzzymote.hardware.boards import PowerSpec
from fuzzymote.simulate.links import HOST_COMMIT_US, LINK_MODELS
from fuzzymote.simulate.processor import FLASH_BLOCK_US, FRAME_BYTECODE_COUNT, Processor
from fuzzymote.simulate.timed_board import Activity
from fuzzymote.site.config import Site
from fuzzymote.site.sensors import load_device_board, parse_device_sensors
from fuzzymote_firmware.board.limits import MIN_DEEP_SLEEP_MS, MIN_LIGHT_SLEEP_MS

# A frame with one reading of a few channels, and its reply.
_READING_FRAME_BYTES, _REPLY_FRAME_BYTES = 44, 29
_MAX_ATTEMPT_COUNT = 8
# Up to this period the DHT driver reads the chip's previous measurement, without waiting for a new one.
_DHT_MAX_CACHED_PERIOD_S = 10


@dataclass(frozen=True)
class Charge:
    """A charge in millicoulombs, by cause. Field names are the keys of `shares` in `simulate --json`."""

    resting: float  # asleep, or listening for a device that never sleeps
    waking: float = 0
    sensing: float = 0
    computing: float = 0
    radio: float = 0


class _SampleCost(NamedTuple):
    duration_s: float
    charge_mc: float
    is_radio_listening: bool  # a sensor keeps the radio on


def estimate_charge(
    site: Site, name: str, duration_s: float, sample_count: int, activity: Activity
) -> Charge:
    """Return the charge of the device `name` over `duration_s`, from `sample_count` and `activity`."""
    device, power = site.devices[name], load_device_board(site, name).power
    sample = _estimate_sample_cost(site, name, power)
    transmit_mc = activity.transmit_us / 1e6 * (power.transmit_ma - power.listen_ma)
    if device.sleep == "none":
        if sample.is_radio_listening or device.role == "head" or device.link != "serial":
            # The listening current includes the processor's.
            return Charge(duration_s * power.listen_ma, radio=transmit_mc)
        sensing_mc = sample_count * (sample.charge_mc - sample.duration_s * power.cpu_ma)
        return Charge(duration_s * power.cpu_ma, sensing=sensing_mc)
    link = LINK_MODELS[device.link]
    session_mc = {"espnow": power.espnow_mc, "wifi": power.wifi_join_mc}.get(device.link, 0)
    sessions_ms = activity.session_count * link.startup_ms + activity.listening_ms
    sleep_s = max(0, duration_s - sample_count * sample.duration_s - (activity.busy_ms + sessions_ms) / 1000)
    light_sleep_s = min(sleep_s, activity.light_sleep_ms / 1000) if device.sleep == "deep" else sleep_s
    return Charge(
        resting=light_sleep_s * power.light_sleep_ma + (sleep_s - light_sleep_s) * power.deep_sleep_ma,
        waking=activity.light_wakeup_count * power.light_wake_mc + activity.deep_wakeup_count * power.boot_mc,
        sensing=sample_count * sample.charge_mc,
        computing=activity.busy_ms / 1000 * power.cpu_ma,
        radio=activity.session_count * session_mc
        + activity.listening_ms / 1000 * (power.listen_ma if link.is_wireless else power.cpu_ma)
        + transmit_mc,
    )


def estimate_unbatched_charge(
    site: Site, name: str, duration_s: float, sample_count: int, loss: float
) -> Charge:
    """Return the charge of the device `name` if it sent each of `sample_count` readings in its own session.

    The estimate is analytic and optimistic: it sends while awake for the sample, to a parent that is never
    busy, and each frame is lost with the probability `loss`.
    """
    device = site.devices[name]
    link = LINK_MODELS[device.link]
    handling_us = FRAME_BYTECODE_COUNT * Processor(load_device_board(site, name).clock_mhz).bytecode_us
    parent_us = handling_us + FLASH_BLOCK_US if device.head else HOST_COMMIT_US
    request_us = link.compute_frame_us(_READING_FRAME_BYTES)
    round_trip_us = request_us + link.compute_frame_us(_REPLY_FRAME_BYTES) + 2 * link.latency_us
    success_probability = (1 - loss) ** 2
    mean_attempt_count = sum((1 - success_probability) ** index for index in range(_MAX_ATTEMPT_COUNT))
    # With its jitter, a failed attempt waits 1.5 timeouts on average.
    timeouts_ms = link.unacknowledged_timeout_ms + (1 - loss) * link.reply_timeout_ms
    retry_wait_ms = 1.5 * mean_attempt_count * loss * timeouts_ms
    session_ms = (handling_us + parent_us + round_trip_us) / 1000 + retry_wait_ms
    activity = Activity(session_count=sample_count, listening_ms=round(sample_count * session_ms))
    if link.is_wireless:
        activity.transmit_us = round(sample_count * mean_attempt_count * request_us)
    activity = _replace_wakeups(site, name, duration_s, sample_count, activity)
    return estimate_charge(site, name, duration_s, sample_count, activity)


def estimate_tag_charge(site: Site, name: str, duration_s: float, activity: Activity) -> Charge:
    """Return the charge of the tag `name` over `duration_s`: its `activity`, and a beacon every period."""
    sample_count = round(duration_s / site.get_sample_period_s(name))
    activity = _replace_wakeups(site, name, duration_s, sample_count, activity)
    return estimate_charge(site, name, duration_s, sample_count, activity)


def _replace_wakeups(
    site: Site, name: str, duration_s: float, wakeup_count: int, activity: Activity
) -> Activity:
    if site.devices[name].sleep == "deep" and 1000 * site.get_sample_period_s(name) >= MIN_DEEP_SLEEP_MS:
        return replace(activity, deep_wakeup_count=wakeup_count)
    return replace(
        activity,
        light_wakeup_count=wakeup_count,
        deep_wakeup_count=0,
        light_sleep_ms=round(1000 * duration_s),
    )


def _estimate_sample_cost(site: Site, name: str, power: PowerSpec) -> _SampleCost:
    period_s = site.get_sample_period_s(name)
    kinds = [sensor.kind for sensor in parse_device_sensors(site, name)]
    conversions_ms = [
        kind.takes_ms
        for kind in kinds
        if not kind.radio and (kind.driver != "dht" or period_s > _DHT_MAX_CACHED_PERIOD_S)
    ]
    duration_s = max(conversions_ms, default=0) / 1000
    radio_mc = sum({"scan": power.scan_mc, "send": power.espnow_mc}.get(kind.radio, 0) for kind in kinds)
    conversion_mc = duration_s * power.cpu_ma
    if site.devices[name].sleep != "none" and 1000 * duration_s >= MIN_LIGHT_SLEEP_MS:
        conversion_mc = duration_s * power.light_sleep_ma + power.light_wake_mc
    return _SampleCost(duration_s, conversion_mc + radio_mc, any(kind.radio == "listen" for kind in kinds))
