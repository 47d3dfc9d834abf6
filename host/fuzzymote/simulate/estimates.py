"""A simulation's estimates of delivery, delay, accuracy and battery life.

The field names of these classes are the keys under `plan` in `simulate --json`.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Self

from fuzzymote.clustering.deviation import compute_deviation
from fuzzymote.simulate.accuracy import iter_window_samples
from fuzzymote.simulate.energy import Charge, estimate_charge, estimate_tag_charge, estimate_unbatched_charge
from fuzzymote.simulate.medium import HOST
from fuzzymote.simulate.metrics import DeliveredReadings
from fuzzymote.simulate.radio_medium import TrafficCounters
from fuzzymote.simulate.replay import Replay, count_readings
from fuzzymote.simulate.timed_board import Activity, TimedBoard
from fuzzymote.site.config import Site
from fuzzymote.site.store import Store
from fuzzymote_math.protocol.readings import SAMPLE_TIME, URGENT, decode_samples, get_flags
from fuzzymote_math.protocol.records import READINGS

_MC_PER_MAH = 3600


@dataclass(frozen=True)
class PowerSupply:
    """Each device's battery, and the constant load on it."""

    battery_mah: float = 2500
    overhead_ma: float = 0  # the board and its sensors, excluding the chip


@dataclass(frozen=True)
class SummaryStats:
    """The mean, maximum and number of some values."""

    mean: float
    max: float
    count: int

    @classmethod
    def from_values(cls, values: Iterable[float]) -> Self | None:
        """Summarise `values`, or return None if there are none."""
        values = list(values)
        return cls(fmean(values), max(values), len(values)) if values else None


@dataclass(frozen=True)
class DeliveryStats:
    """The counts of frames from members to their parents. A frame that is not delivered is sent again."""

    ratio: float
    sent: int
    lost: int
    collided: int
    overflowed: int
    collisions: int  # including those that the radio's own retransmissions recovered

    @classmethod
    def from_traffic(cls, traffic: list[TrafficCounters]) -> Self | None:
        """Sum the counters in `traffic`, or return None if no frame was sent."""
        sent_count = sum(counters.sent_count for counters in traffic)
        if not sent_count:
            return None
        lost_count = sum(counters.lost_count for counters in traffic)
        collided_count = sum(counters.collided_count for counters in traffic)
        overflowed_count = sum(counters.overflowed_count for counters in traffic)
        return cls(
            ratio=1 - (lost_count + collided_count + overflowed_count) / sent_count,
            sent=sent_count,
            lost=lost_count,
            collided=collided_count,
            overflowed=overflowed_count,
            collisions=sum(counters.collision_count for counters in traffic),
        )


@dataclass(frozen=True)
class PowerEstimate:
    """A device's consumption, and the battery life that follows from it."""

    charge_mah: float
    mean_ma: float
    battery_days: float
    shares: dict[str, float]  # of the charge, by cause

    @classmethod
    def from_charge(cls, charge: Charge, duration_s: float, supply: PowerSupply) -> Self:
        """Add the overhead of `supply` to `charge`, which was drawn over `duration_s`."""
        charges_mc = vars(charge) | {"overhead": supply.overhead_ma * duration_s}
        total_mc = sum(charges_mc.values())
        return cls(
            charge_mah=total_mc / _MC_PER_MAH,
            mean_ma=total_mc / duration_s,
            battery_days=supply.battery_mah * duration_s / total_mc / 24,
            shares={cause: charge_mc / total_mc for cause, charge_mc in charges_mc.items()},
        )


@dataclass(frozen=True)
class DeviceEstimate:
    """One device's configuration, activity and consumption."""

    role: str
    board: str
    link: str
    sleep: str
    readings: int
    calls: int  # sessions with the parent
    load: float  # the share of the time spent computing, writing flash and sending
    power: PowerEstimate
    power_sending_every_reading: PowerEstimate


@dataclass(frozen=True)
class NetworkEstimate:
    """The estimates for an entire network."""

    seconds: int
    keeps_up: bool
    readings_missed: int  # not taken, as their device was busy
    readings_late: int  # reached their head after their window had closed; the host adds them
    readings_undelivered: int
    node_to_head: DeliveryStats | None
    to_host: DeliveryStats | None
    grace_s: int
    window_delay_s: SummaryStats | None  # from a hop's end until the host has all of it
    jump_delay_s: SummaryStats | None  # from an urgent reading until the host has it
    deviation: SummaryStats | None  # from central fuzzy c-means, as a share of the radius, over windows
    supply: PowerSupply
    devices: dict[str, DeviceEstimate]


def estimate_network(
    site: Site,
    store: Store,
    replay: Replay,
    activities: Mapping[TimedBoard, Activity],
    delivered: DeliveredReadings,
    duration_s: int,
    supply: PowerSupply,
) -> NetworkEstimate:
    """Evaluate a finished run of `site` on `replay`, which lasted `duration_s` and filled `store`.

    `activities` and `delivered` are its counts, and `supply` is every device's battery.
    """
    devices = {
        board.name: _estimate_device(site, board, activity, duration_s, supply)
        for board, activity in activities.items()
    }
    taken_count = sum(device.readings for device in devices.values())
    missed_count = count_readings(replay) - taken_count
    undelivered_count = taken_count - delivered.total_count
    traffic = next(iter(activities)).radio_medium.traffic
    window_delay_s = SummaryStats.from_values(
        max(0, arrival.received_time - arrival.hop_end) for arrival in store.get_hop_arrivals(site.hop_s)
    )
    # If a head is still processing one window when the next is due, its backlog grows without bound.
    is_on_time = window_delay_s is not None and window_delay_s.max <= site.grace_s + site.hop_s
    clustering = site.clustering
    return NetworkEstimate(
        seconds=duration_s,
        keeps_up=is_on_time and not (missed_count or delivered.late_count or undelivered_count),
        readings_missed=missed_count,
        readings_late=delivered.late_count,
        readings_undelivered=undelivered_count,
        node_to_head=DeliveryStats.from_traffic(
            [traffic[name] for name, device in site.devices.items() if device.head]
        ),
        to_host=DeliveryStats.from_traffic([traffic[name] for name in site.get_members(HOST)]),
        grace_s=site.grace_s,
        window_delay_s=window_delay_s,
        jump_delay_s=SummaryStats.from_values(_iter_jump_delays_s(store)),
        deviation=SummaryStats.from_values(
            compute_deviation(window.readings, window.centres, clustering.radius, clustering.exponent)
            for window in iter_window_samples(site, store, replay)
        ),
        supply=supply,
        devices=devices,
    )


def _estimate_device(
    site: Site, board: TimedBoard, activity: Activity, duration_s: int, supply: PowerSupply
) -> DeviceEstimate:
    name = board.name
    device = site.devices[name]
    sample_count = board.device.sampler.sample_count if board.device else 0
    if device.sensors and not sample_count:
        charge = estimate_tag_charge(site, name, duration_s, activity)
    else:
        charge = estimate_charge(site, name, duration_s, sample_count, activity)
    # A head always listens, so batching does not change its charge.
    unbatched_charge = charge
    if sample_count and device.role == "node":
        unbatched_charge = estimate_unbatched_charge(site, name, duration_s, sample_count, board.medium.loss)
    return DeviceEstimate(
        role=device.role,
        board=device.board,
        link=device.link,
        sleep=device.sleep,
        readings=sample_count,
        calls=activity.session_count,
        load=activity.busy_ms / 1000 / duration_s,
        power=PowerEstimate.from_charge(charge, duration_s, supply),
        power_sending_every_reading=PowerEstimate.from_charge(unbatched_charge, duration_s, supply),
    )


def _iter_jump_delays_s(store: Store) -> Iterator[float]:
    for record in store.iter_stored_records((READINGS,)):
        if get_flags(record.data) & URGENT:
            yield record.received_time - decode_samples(record.data)[-1][SAMPLE_TIME]
