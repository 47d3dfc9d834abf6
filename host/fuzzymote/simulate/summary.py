"""A network estimate as lines of text."""

from statistics import fmean, median
from typing import NamedTuple

from fuzzymote.plurals import format_count
from fuzzymote.simulate.estimates import DeviceEstimate, NetworkEstimate

_CAUSE_PHRASES = {
    "resting": "asleep",
    "waking": "on waking",
    "sensing": "on its sensors",
    "computing": "computing",
    "radio": "on the radio",
    "overhead": "on the board's overhead",
}


class _DeviceGroup(NamedTuple):
    role: str
    board: str
    link: str
    sleep: str


def format_estimate(estimate: NetworkEstimate) -> list[str]:
    """Return the load, delivery, delay, deviation and battery life of `estimate` as lines of text."""
    lines = [_format_load(estimate)]
    deliveries = {"from nodes to heads": estimate.node_to_head, "to the host": estimate.to_host}
    if ratios := {route: delivery.ratio for route, delivery in deliveries.items() if delivery}:
        phrases = [f"{_round_ratio_down(ratio):.1%} of frames {route}" for route, ratio in ratios.items()]
        retry_note = "; the rest are sent again" if min(ratios.values()) < 1 else ""
        lines.append(f"Delivery: {', '.join(phrases)}{retry_note}.")
    if window_delay_s := estimate.window_delay_s:
        jump_delay_s = estimate.jump_delay_s
        grace = f", of which heads wait {estimate.grace_s} s for late nodes" if estimate.node_to_head else ""
        jump = f"; a jump takes {_format_seconds(jump_delay_s.mean)}" if jump_delay_s else ""
        lines.append(
            f"Delay: the host has a window {_format_seconds(window_delay_s.mean)} after it ends{grace}{jump}."
        )
    if deviation := estimate.deviation:
        lines.append(
            f"Deviation from central clustering: {deviation.mean:.1%} of the radius, "
            f"at worst {deviation.max:.1%}, over {format_count(deviation.count, 'window')}."
        )
    return lines + _format_battery_life(estimate)


def _format_load(estimate: NetworkEstimate) -> str:
    head_loads = {name: device.load for name, device in estimate.devices.items() if device.role == "head"}
    load_text = ""
    if head_loads:
        name = max(head_loads, key=head_loads.__getitem__)
        load = head_loads[name]
        load_text = f" The busiest head, {name}, works {load:.{2 if load < 0.01 else 0}%} of the time."
    if estimate.keeps_up:
        return f"The network keeps up.{load_text}"
    fault_counts = {
        "not taken": estimate.readings_missed,
        "late for their head": estimate.readings_late,
        "never delivered": estimate.readings_undelivered,
    }
    faults = [f"{count:,} readings {fault}" for fault, count in fault_counts.items() if count]
    if estimate.window_delay_s and not faults:
        faults.append(f"windows up to {_format_seconds(estimate.window_delay_s.max)} late")
    remedy = "more heads, or a longer window or grace" if head_loads else "a longer window"
    if any(delivery and delivery.lost for delivery in (estimate.node_to_head, estimate.to_host)):
        remedy = f"less loss, {remedy}"
    return f"The network does not keep up: {', '.join(faults)}.{load_text} Try {remedy}."


def _format_battery_life(estimate: NetworkEstimate) -> list[str]:
    supply = estimate.supply
    basis = f"with {supply.overhead_ma:g} mA beside the chip" if supply.overhead_ma else "for the chip alone"
    devices_by_group: dict[_DeviceGroup, list[DeviceEstimate]] = {}
    for device in estimate.devices.values():
        group = _DeviceGroup(device.role, device.board, device.link, device.sleep)
        devices_by_group.setdefault(group, []).append(device)
    nodes_first = sorted(devices_by_group, key=lambda group: group.role == "head")
    return [
        f"Battery life, estimated on {supply.battery_mah:,g} mAh {basis}:",
        *(_format_group_battery_life(group, devices_by_group[group]) for group in nodes_first),
    ]


def _format_group_battery_life(group: _DeviceGroup, devices: list[DeviceEstimate]) -> str:
    days = [device.power.battery_days for device in devices]
    current_ma = median(device.power.mean_ma for device in devices)
    sleep = "no" if group.sleep == "none" else group.sleep
    line = (
        f"  {format_count(len(devices), group.role)} ({group.board}, {group.link}, {sleep} sleep): "
        f"{_format_days(median(days))} at {current_ma:.3g} mA"
    )
    if group.sleep == "none":
        reason = "a head always listens" if group.role == "head" else "it never sleeps"
        return f"{line}; {reason}, so plan on mains or solar power."
    if min(days) < 0.9 * median(days):
        line += f" (the worst {_format_days(min(days))})"
    if any(device.readings for device in devices):
        unbatched_days = median(device.power_sending_every_reading.battery_days for device in devices)
        line += f", against {_format_days(unbatched_days)} sending every reading"
    shares = {cause: fmean(device.power.shares[cause] for device in devices) for cause in _CAUSE_PHRASES}
    main_cause = max(shares, key=shares.__getitem__)
    return f"{line}; {shares[main_cause]:.0%} is spent {_CAUSE_PHRASES[main_cause]}."


def _round_ratio_down(ratio: float) -> float:
    """Round `ratio` down to 0.1%, so that 100% means every frame."""
    return int(ratio * 1000) / 1000


def _format_seconds(seconds: float) -> str:
    return f"{seconds:,.{1 if seconds < 1000 else 0}f} s"


def _format_days(days: float) -> str:
    if days >= 730:
        return f"{days / 365:.1f} years"
    return f"{days:.0f} days" if days >= 3 else f"{24 * days:.0f} hours"
