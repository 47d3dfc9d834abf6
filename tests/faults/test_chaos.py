"""The guarantees of docs/reliability.md, under seeded faults."""

from collections import Counter

import numpy as np
import pytest

from fuzzymote.clustering.deviation import compute_deviation
from fuzzymote.deploy.models import find_outdated_devices
from fuzzymote.site.frames import clusters_frame, readings_frame
from fuzzymote.site.history.losses import count_restart_losses
from fuzzymote.site.history.records import History
from fuzzymote.site.history.status import sum_health_counters
from tests.faults.chaos import DEVICES, SAMPLING_DEVICES, FaultScenario
from tests.sites import START_S, make_site

QUICK_SEED_COUNT = 24
SEEDS = [
    *range(QUICK_SEED_COUNT),
    *(pytest.param(seed, marks=pytest.mark.long) for seed in range(QUICK_SEED_COUNT, 1000)),
]


@pytest.mark.parametrize("seed", SEEDS)
def test_acknowledged_samples_are_counted_exactly_once_under_faults(tmp_path, seed):
    has_power_cuts, has_clock_steps, is_sliding = seed % 4 > 0, seed % 4 == 3, seed % 3 == 0
    site = make_site(
        tmp_path,
        DEVICES,
        {"drift": 0.1 * (seed % 2)},
        forward_readings=True,
        window="20m" if is_sliding else "10m",
        hop="10m",
    )
    scenario = FaultScenario(site, seed, has_power_cuts, has_clock_steps)
    scenario.run_fault_scenario()

    readings = readings_frame(site, scenario.store)
    readings["time_s"] = readings["time"].map(site.to_site_time)
    device_ids = readings["station"].map(lambda name: site.devices[name].id)
    stored_samples = Counter(zip(device_ids, readings["serial"].astype(int), strict=True))
    assert max(stored_samples.values()) == 1
    assert scenario.acknowledged_samples <= set(stored_samples)

    history = History(site, scenario.store)
    segments, restart_losses = history.read_segments(), count_restart_losses(history)
    health_counters = sum_health_counters(scenario.store)
    for name in SAMPLING_DEVICES:
        device_id, sample_log = site.devices[name].id, scenario.weather[name].sample_log
        cut_count = len(scenario.sample_counts_at_cuts[name])
        digested_count = sum(
            segment.digest.sample_count for segment in segments if segment.device_id == device_id
        )
        losable_serials = find_losable_serials(scenario, name, has_clock_steps)
        assert len(sample_log) - len(losable_serials) <= digested_count <= len(sample_log), name
        # `status` infers losses from gaps. The sample at power-on can fill one, and clock error another.
        reported_loss_count = restart_losses[device_id] + health_counters[device_id].unsynchronised_loss_count
        assert has_clock_steps or reported_loss_count >= len(sample_log) - digested_count - 2 * cut_count, (
            name
        )
        assert cut_count or not reported_loss_count
        if name != "fast":
            lost_serials = {
                serial for serial in range(len(sample_log)) if (device_id, serial) not in stored_samples
            }
            assert lost_serials <= losable_serials
            assert digested_count == len(sample_log) - len(lost_serials)
        if name != "fast" and not has_power_cuts:
            device_readings = readings[readings["station"] == name]
            times_s = device_readings["time_s"].tolist()
            assert times_s == list(range(START_S, max(times_s) + 1, 60))
            expected_counts = [scenario.weather[name].compute_counts(time_s) for time_s in times_s]
            assert (device_readings["t"] * 100).round().tolist() == [
                temperature for temperature, _ in expected_counts
            ]

    assert_clusters_match_samples(scenario, segments)
    assert not find_outdated_devices(site, scenario.store, scenario.target_model_ids, 0)
    assert not any(counters.dropped_record_count for counters in health_counters.values())
    assert scenario.store.count_unreadable_records() == 0


def find_losable_serials(scenario, name, has_clock_steps):
    """Return the serial numbers of the samples of the device `name` that its power cuts may have lost.

    They are those of the hop in progress, and those taken before the clock was synchronised.
    """
    timestamps = [timestamp for _, timestamp in scenario.weather[name].sample_log]
    serials = set()
    for sample_count in scenario.sample_counts_at_cuts[name]:
        if not sample_count:
            continue
        # A step of the clock can put the last sample several hops after the one that was being closed.
        earliest_s = (timestamps[max(0, sample_count - 1 - has_clock_steps)] or 0) - scenario.site.hop_s
        serials |= {
            serial
            for serial, timestamp in enumerate(timestamps[:sample_count])
            if timestamp is None or timestamp >= earliest_s
        }
    return serials


def assert_clusters_match_samples(scenario, segments):
    """Assert that each window's clusters have the weight of its `segments`, and are near the true ones."""
    site, weather = scenario.site, scenario.weather
    deviations = []
    for end, clusters in clusters_frame(site, scenario.store).groupby("end"):
        end_s = site.to_site_time(end)
        start_s = end_s - site.window_s
        sample_counts = Counter()
        for segment in segments:
            if start_s <= segment.time < end_s:
                sample_counts[segment.device_id] += segment.digest.sample_count
        assert abs(clusters["weight"].sum() - sample_counts.total()) <= (32 if site.clustering.drift else 0)
        # The true values follow from the timestamps, which the log lacks for samples that were backfilled.
        timestamps = {
            name: [time_s for _, time_s in weather[name].sample_log if time_s and start_s <= time_s < end_s]
            for name in SAMPLING_DEVICES
        }
        if all(len(timestamps[name]) == sample_counts[site.devices[name].id] for name in SAMPLING_DEVICES):
            true_counts = np.array(
                [
                    weather[name].compute_counts(time_s)
                    for name in SAMPLING_DEVICES
                    for time_s in timestamps[name]
                ]
            )
            points = np.where(true_counts < 0, np.nan, true_counts) / [4000, 1000]
            # The reference clustering omits readings that lack a channel, and so any cluster of them.
            centres = clusters[["t", "rh"]].dropna().to_numpy() / [40, 100]
            deviations.append(compute_deviation(points, centres, 0.15))
    assert np.mean(deviations) <= (0.05 if site.clustering.drift else 0.007)
