"""The experiments of section 3 of the SUBFCM paper, each a run of the real firmware.

Channels and drift are varied on the site itself. No recording has a hundred stations sampling each
second, so period and density are varied on a network like the paper's, in synthetic weather.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import numpy as np
from msgspec import structs
from numpy.typing import NDArray
from scipy.cluster.vq import vq

from fuzzymote.quantities import QUANTITIES
from fuzzymote.simulate.accuracy import iter_window_samples
from fuzzymote.simulate.estimates import PowerSupply
from fuzzymote.simulate.replay import Replay, StationSamples
from fuzzymote.simulate.run import load_or_generate_replay, run_timed_network
from fuzzymote.simulate.weather import generate_replay
from fuzzymote.site.config import MAX_WINDOW_S, Channel, DeviceSection, NetworkSection, Site
from fuzzymote.site.history.record_decoding import decode_window_centres
from fuzzymote.site.history.records import History
from fuzzymote.site.store import Store
from fuzzymote_math.protocol.records import CENTRES

PERIODS_S = (1, 5, 10, 20)
DENSITIES = (8, 20, 40, 70, 100)  # nodes per head
DRIFTS = (0.0, 0.05, 0.1, 0.2, 0.4)
LAYOUTS = ((20, 20, 20), (4, 12, 44))  # nodes of each head
_LAYOUT_PERIODS_S = (5, 20)
_PAPER_CHANNELS = ("temperature", "humidity", "wind_speed", "rain")
# Short enough for many runs, but with the grace period that a hundred nodes need to report.
_WINDOW_S, _GRACE_S = 120, 60
# Centres are sent in full every 12 hops regardless of drift, so a threshold only shows in a longer run.
_DRIFT_HOP_COUNT = 13
_SITE_READING_COUNT = 30_000
_MAX_SITE_HOP_COUNT = 200
_MAX_KMEANS_ITERATION_COUNT = 300


@dataclass(frozen=True)
class SweepCase:
    """One network of a study, with its readings."""

    study: str
    site: Site
    replay: Replay
    is_synthetic: bool


@dataclass(frozen=True)
class SweepRow:
    """The result of one case. Field names are the columns of sweep.csv, and keys of `--json` output.

    Deviations are shares of the radius. A metric is None if the run has no data for it.
    """

    study: str
    weather: str
    channels: int
    period_s: int
    heads: int
    nodes_per_head: int  # the maximum over heads
    uniform: bool
    drift: float
    readings: int
    keeps_up: bool
    clusters: float | None  # per window; with only one, any method finds the mean
    deviation_fcm: float | None
    deviation_kmeans: float | None
    centres_sent: float | None  # the share of heads' windows that were sent in full
    delivery_to_head: float | None
    delivery_to_host: float | None
    delay_s: float | None  # of a window, beyond the grace period
    head_load: float | None
    node_ma: float | None
    node_ma_sending_every_reading: float | None
    head_ma: float | None


def build_cases(site: Site, seed: int, duration_s: int | None = None) -> list[SweepCase]:
    """Build the cases of every study, with weather from `seed`. `duration_s` limits those on `site`."""
    return [*_iter_site_cases(site, seed, duration_s), *_iter_paper_cases(site, seed)]


def run_case(case: SweepCase, loss: float, seed: int, supply: PowerSupply) -> SweepRow:
    """Simulate `case` in memory, with `loss`, `seed` and `supply` as for `simulate_site`."""
    with TemporaryDirectory() as temporary_directory:
        site = replace(case.site, directory=Path(temporary_directory))
        with Store(site, ":memory:") as store, store.open_transaction():
            metrics, estimate = run_timed_network(site, store, case.replay, loss, seed, supply)
            windows = list(iter_window_samples(site, store, case.replay))
            centres_records = History(site, store).iter_records((CENTRES,))
            ages_hops = [decode_window_centres(record.body).age_hops for record in centres_records]
    nodes = [device for device in estimate.devices.values() if device.role == "node"]
    heads = {name: device for name, device in estimate.devices.items() if device.role == "head"}
    member_counts = [len(site.get_members(name)) for name in heads] or [0]
    window_delay_s, radius = estimate.window_delay_s, site.clustering.radius
    return SweepRow(
        study=case.study,
        weather="synthetic" if case.is_synthetic else "recorded",
        channels=len(site.clustered_channels),
        period_s=min(map(site.get_sample_period_s, case.replay)),
        heads=len(heads),
        nodes_per_head=max(member_counts),
        uniform=max(member_counts) - min(member_counts) <= 1,
        drift=site.clustering.drift,
        readings=metrics.readings_taken,
        keeps_up=estimate.keeps_up,
        clusters=_compute_mean([len(window.centres) for window in windows]),
        deviation_fcm=estimate.deviation.mean if estimate.deviation else None,
        deviation_kmeans=_compute_mean(
            [compute_kmeans_deviation(window.readings, window.centres, radius) for window in windows]
        ),
        centres_sent=_compute_mean([age_hops == 0 for age_hops in ages_hops]),
        delivery_to_head=estimate.node_to_head.ratio if estimate.node_to_head else None,
        delivery_to_host=estimate.to_host.ratio if estimate.to_host else None,
        delay_s=window_delay_s.mean - site.grace_s * bool(heads) if window_delay_s else None,
        head_load=max((head.load for head in heads.values()), default=None),
        node_ma=_compute_mean([node.power.mean_ma for node in nodes]),
        node_ma_sending_every_reading=_compute_mean(
            [node.power_sending_every_reading.mean_ma for node in nodes]
        ),
        head_ma=_compute_mean([head.power.mean_ma for head in heads.values()]),
    )


def compute_kmeans_deviation(
    readings: NDArray[np.float64], centres: NDArray[np.float64], radius: float
) -> float:
    """Return how far Lloyd's k-means on `readings` moves `centres` on average, as a share of `radius`."""
    means, previous_assignments = centres.copy(), None
    for _ in range(_MAX_KMEANS_ITERATION_COUNT):
        assignments, _ = vq(readings, means, check_finite=False)
        if previous_assignments is not None and (assignments == previous_assignments).all():
            break
        for cluster in np.unique(assignments):
            means[cluster] = readings[assignments == cluster].mean(axis=0)
        previous_assignments = assignments
    return float(np.linalg.norm(means - centres, axis=1).mean() / radius)


def _iter_site_cases(site: Site, seed: int, duration_s: int | None) -> Iterator[SweepCase]:
    node_names = [name for name, device in site.devices.items() if device.role == "node"]
    readings_per_s = sum(1 / site.get_sample_period_s(name) for name in node_names) or 1
    hop_count = min(int(_SITE_READING_COUNT / readings_per_s / site.hop_s), _MAX_SITE_HOP_COUNT)
    duration_s = duration_s or max(_DRIFT_HOP_COUNT, hop_count) * site.hop_s
    # A site with a very high sample rate is downsampled, so that its runs too take seconds.
    stride = max(1, int(readings_per_s * duration_s / _SITE_READING_COUNT / 2))
    downsampled_devices = {
        name: structs.replace(
            device, sample_period=f"{min(site.get_sample_period_s(name) * stride, MAX_WINDOW_S)}s"
        )
        for name, device in site.devices.items()
    }
    site = replace(site, devices=downsampled_devices)
    replay, is_synthetic = load_or_generate_replay(site, seed, duration_s), not site.recording_path.is_file()
    if not is_synthetic:
        replay = {
            name: StationSamples(times[::stride], counts[::stride])
            for name, (times, counts) in replay.items()
        }
    for channel_count in range(1, len(site.clustered_channels) + 1):
        clustered_names = site.clustered_channels[:channel_count]
        channels = {
            name: structs.replace(channel, clustered=name in clustered_names)
            for name, channel in site.channels.items()
        }
        yield SweepCase("channels", _replace_drift(replace(site, channels=channels), 0), replay, is_synthetic)
    for drift in DRIFTS:
        yield SweepCase("drift", _replace_drift(site, drift), replay, is_synthetic)


def _iter_paper_cases(site: Site, seed: int) -> Iterator[SweepCase]:
    def build_case(
        study: str, layout: Sequence[int], period_s: int, channel_count: int, drift: float, window_count: int
    ) -> SweepCase:
        paper_site = _replace_drift(_build_paper_site(site, layout, period_s, channel_count), drift)
        replay = generate_replay(paper_site, window_count * _WINDOW_S, seed, starts_in_shower=True)
        return SweepCase(study, paper_site, replay, is_synthetic=True)

    for channel_count, period_s in product(range(1, len(_PAPER_CHANNELS) + 1), PERIODS_S):
        yield build_case("period", (8, 8, 8), period_s, channel_count, drift=0, window_count=10)
    for period_s, node_count in product(PERIODS_S, DENSITIES):
        yield build_case("density", (node_count,) * 3, period_s, channel_count=3, drift=0, window_count=3)
    for layout, period_s, drift in product(LAYOUTS, _LAYOUT_PERIODS_S, DRIFTS):
        yield build_case(
            "layout", layout, period_s, channel_count=3, drift=drift, window_count=_DRIFT_HOP_COUNT
        )


def _build_paper_site(site: Site, layout: Sequence[int], period_s: int, channel_count: int) -> Site:
    """Build heads with the node counts in `layout`, on a 10 m grid.

    Boards, links and clustering parameters are those of `site`.
    """
    member_nodes = (device for device in site.devices.values() if device.head)
    node = next(member_nodes, DeviceSection(0, link="espnow", sleep="light"))
    head = site.devices.get(node.head) or DeviceSection(0, link="serial")
    devices = {
        f"head{head_id}": DeviceSection(head_id, "head", board=head.board, link=head.link, sleep="none")
        for head_id in range(1, len(layout) + 1)
    }
    parents = [name for name, node_count in zip(devices, layout, strict=True) for _ in range(node_count)]
    grid_size = math.ceil(math.sqrt(len(parents)))
    for index, parent in enumerate(parents):
        devices[f"node{index + 1}"] = DeviceSection(
            len(devices) + 1,
            head=parent,
            x=10 * (index // grid_size),
            y=10 * (index % grid_size),
            board=node.board,
            link=node.link,
            sleep=node.sleep,
        )
    quantities = [QUANTITIES[name] for name in _PAPER_CHANNELS[:channel_count]]
    channels = {
        quantity.name: Channel(
            quantity.name, quantity.unit, 10.0**-quantity.decimals, quantity.clustering_range
        )
        for quantity in quantities
    }
    network = NetworkSection(f"{period_s}s", f"{_WINDOW_S}s", grace=f"{_GRACE_S}s")
    return replace(site, devices=devices, channels=channels, network=network)


def _replace_drift(site: Site, drift: float) -> Site:
    return replace(site, clustering=structs.replace(site.clustering, drift=float(drift)))


def _compute_mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None
