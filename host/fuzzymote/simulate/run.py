"""The simulation of a site in virtual time, on its recording or else on synthetic weather."""

import gc
from dataclasses import dataclass

from fuzzymote.collect.lock import lock_site
from fuzzymote.durations import format_approximate_duration
from fuzzymote.simulate.estimates import NetworkEstimate, PowerSupply, estimate_network
from fuzzymote.simulate.medium import Medium
from fuzzymote.simulate.metrics import DeliveredReadings, RunMetrics, count_delivered_readings
from fuzzymote.simulate.network import COMMISSIONING_S, SimulatedNetwork
from fuzzymote.simulate.radio_medium import RadioMedium
from fuzzymote.simulate.replay import Replay, ReplaySensors, StationSamples, load_replay
from fuzzymote.simulate.summary import format_estimate
from fuzzymote.simulate.timed_board import Activity, TimedBoard
from fuzzymote.simulate.timeline import Timeline
from fuzzymote.simulate.weather import choose_default_duration_s, generate_replay
from fuzzymote.site.config import Site
from fuzzymote.site.history.window_models import refresh_window_models
from fuzzymote.site.store import MetadataKey, Store

_DEFAULT_SUPPLY = PowerSupply()


@dataclass(frozen=True)
class Simulation(RunMetrics):
    """The result of `simulate_site`. The inherited totals describe site.db, and `plan` the timed network."""

    synthetic: bool
    idealised: bool  # the timed network fell behind without loss, so site.db holds an untimed run
    plan: NetworkEstimate

    def format_summary(self) -> list[str]:
        """Return the totals and the estimates as lines of text."""
        source = "synthetic weather, as the site has no recording" if self.synthetic else "the recording"
        lines = [
            f"Simulated {format_approximate_duration(self.plan.seconds)} of {source}.",
            *self.format_lines(),
            *format_estimate(self.plan),
        ]
        if self.idealised:
            lines.append(
                "site.db and the counts of readings come from a second run, in which nothing is late."
            )
        return lines


def simulate_site(
    site: Site,
    loss: float = 0,
    seed: int = 0,
    duration_s: int | None = None,
    supply: PowerSupply = _DEFAULT_SUPPLY,
) -> Simulation:
    """Simulate `site` for `duration_s` from its first reading, replacing any earlier simulation atomically.

    `loss` is the probability that a frame is lost, and `supply` is every device's battery. The same `seed`
    gives the same run.
    """
    replay = load_or_generate_replay(site, seed, duration_s)
    is_synthetic = not site.recording_path.is_file()
    with lock_site(site), Store(site) as store, store.open_transaction():
        metrics, estimate = run_timed_network(site, store, replay, loss, seed, supply)
        # Without loss, the stored models must equal those of the emulator, whose boards are faster.
        is_behind = estimate.readings_missed or estimate.readings_late or estimate.readings_undelivered
        if is_idealised := bool(is_behind and not loss):
            metrics = _run_untimed_network(site, store, replay, seed)
        store.set_metadata(MetadataKey.SYNTHETIC, int(is_synthetic))
    return Simulation(**vars(metrics), synthetic=is_synthetic, idealised=is_idealised, plan=estimate)


def load_or_generate_replay(site: Site, seed: int, duration_s: int | None) -> Replay:
    """Return the first `duration_s` of the recording of `site`, or else synthetic weather from `seed`."""
    if not site.recording_path.is_file():
        return generate_replay(site, duration_s or choose_default_duration_s(site), seed)
    replay = load_replay(site)
    if not duration_s:
        return replay
    end_s = _get_first_time_s(replay) + duration_s
    return {
        name: StationSamples(times[times < end_s], counts[times < end_s])
        for name, (times, counts) in replay.items()
        if times[0] < end_s
    }


def run_timed_network(
    site: Site, store: Store, replay: Replay, loss: float, seed: int, supply: PowerSupply = _DEFAULT_SUPPLY
) -> tuple[RunMetrics, NetworkEstimate]:
    """Run `site` on `replay` into `store`, with the models of radio and processor.

    `loss`, `seed` and `supply` are as for `simulate_site`. Commissioning is not timed: it happens once, and
    would distort the estimates of a short run.
    """
    store.clear_simulated_records()
    medium = RadioMedium(_create_timeline(replay), seed, site)
    network = SimulatedNetwork(site, store, medium, _create_sensors(replay), seed, TimedBoard)
    network.commission_devices()
    medium.is_timed, medium.loss = True, loss
    first_time_s, last_time_s = _get_first_time_s(replay), _get_last_time_s(replay)
    activities = _start_timing(network, first_time_s, last_time_s)
    delivered = _run_replay(network, replay)
    duration_s = last_time_s - first_time_s + min(map(site.get_sample_period_s, replay))
    metrics = _get_run_metrics(network, delivered)
    estimate = estimate_network(site, store, replay, activities, delivered, duration_s, supply)
    network.store_device_models()
    return metrics, estimate


def _start_timing(
    network: SimulatedNetwork, first_time_s: int, last_time_s: int
) -> dict[TimedBoard, Activity]:
    """Time every board. Return a dict that receives their activity once `last_time_s` has been reported."""
    site, timeline = network.site, network.timeline
    boards = [board for board in network.boards.values() if isinstance(board, TimedBoard)]
    activities: dict[TimedBoard, Activity] = {}
    first_hop_start_s = first_time_s // site.hop_s * site.hop_s
    for board in boards:
        board.start_timing()
        # A run that starts at a hop boundary starts with the reports of the previous hop: exclude them.
        if 1000 * first_hop_start_s > timeline.now_ms:
            timeline.call_at(1000 * (first_hop_start_s + site.grace_s), board.reset_session_counters)
    timeline.call_at(
        network.compute_idle_time_ms(1000 * last_time_s),
        lambda: activities.update((board, board.snapshot_activity()) for board in boards),
    )
    return activities


def _run_untimed_network(site: Site, store: Store, replay: Replay, seed: int) -> RunMetrics:
    store.clear_simulated_records()
    medium = Medium(_create_timeline(replay), seed)
    network = SimulatedNetwork(site, store, medium, _create_sensors(replay), seed)
    network.commission_devices()
    metrics = _get_run_metrics(network, _run_replay(network, replay))
    network.store_device_models()
    return metrics


def _run_replay(network: SimulatedNetwork, replay: Replay) -> DeliveredReadings:
    site, store = network.site, network.collector.store
    # A run creates almost no reference cycles, and collecting at the default rate takes a fifth of its time.
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        network.timeline.run_until(1000 * _get_last_time_s(replay) + 999)
        network.drain_outboxes()
        refresh_window_models(site, store)
        return count_delivered_readings(site, store)
    finally:
        gc.set_threshold(*thresholds)


def _get_run_metrics(network: SimulatedNetwork, delivered: DeliveredReadings) -> RunMetrics:
    devices = {name: board.device for name, board in network.boards.items() if board.device}
    nodes = [device for name, device in devices.items() if network.site.devices[name].role == "node"]
    return RunMetrics(
        readings_taken=sum(device.sampler.sample_count for device in devices.values()),
        readings_counted=delivered.total_count,
        readings_stored=delivered.individual_count,
        radio_wakeups=sum(node.count_radio_wakeups() for node in nodes),
    )


def _get_first_time_s(replay: Replay) -> int:
    return min(int(samples.times[0]) for samples in replay.values())


def _get_last_time_s(replay: Replay) -> int:
    return max(int(samples.times[-1]) for samples in replay.values())


def _create_timeline(replay: Replay) -> Timeline:
    return Timeline(1000 * (_get_first_time_s(replay) - COMMISSIONING_S - 1))


def _create_sensors(replay: Replay) -> dict[str, ReplaySensors]:
    return {name: ReplaySensors(times, counts) for name, (times, counts) in replay.items()}
