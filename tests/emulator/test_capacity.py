"""Heads with many nodes, and heap limits."""

import numpy as np
import pandas as pd
import pytest

from fuzzymote.deploy.models import push_model, read_pulled_model, request_pull
from fuzzymote.learn.dataset import Dataset
from fuzzymote.learn.training import train
from fuzzymote.simulate.metrics import compute_run_metrics
from tests.emulator.networks import HEAD, EmulatedNetwork, make_nodes, train_trend_model
from tests.sites import START_S, make_site, train_climate_model

# Counters and file names gain digits, and the conservative GC retains some unreachable objects.
HEAP_TOLERANCE_BYTES = 1500


def test_head_serves_40_nodes_for_10_000_samples_in_128_kb(tmp_path):
    site = make_site(tmp_path, {"h": HEAD} | make_nodes(40), sample_period="2s", window="1m", grace="20s")
    with EmulatedNetwork(site) as network:
        head = network.boards["h"]
        head.heap_bytes = 128_000
        push_model(site, network.store, train_climate_model(), "climate")
        network.run_to(START_S + 112)
        initial_heap_bytes = head.heap_used()
        network.run_for(540)
        assert head.heap_used() <= initial_heap_bytes + HEAP_TOLERANCE_BYTES
        network.stop_sampling_and_drain()
        network.assert_no_crash()
        metrics = compute_run_metrics(site, network.store)
        sample_count = sum(len(weather.sample_log) for weather in network.weather.values())
        assert metrics.readings_counted == sample_count > 12_000
        assert all(network.read_status(name).model for name in ("n2", "n41"))
        assert not network.air.limits_hit["peers"]


@pytest.mark.parametrize(
    ("send", "has_model", "heap_bytes", "sample_count"),
    [
        ("centres", False, 96_000, 10_200),
        ("readings", True, 96_000, 10_200),
        ("centres", True, 112_000, 1200),
    ],
)
def test_node_heap_use_does_not_grow(tmp_path, send, has_model, heap_bytes, sample_count):
    site = make_site(
        tmp_path, {"n": {"id": 1, "link": "wifi", "send": send}}, sample_period="1s", window="10m"
    )
    with EmulatedNetwork(site) as network:
        node = network.boards["n"]
        node.heap_bytes = heap_bytes
        if has_model:
            push_model(site, network.store, train_trend_model(), "trend")
        network.run_to(START_S + 700.5)
        initial_heap_bytes = node.heap_used()
        network.run_for(sample_count)
        assert node.heap_used() <= initial_heap_bytes + HEAP_TOLERANCE_BYTES
        network.stop_sampling_and_drain()
        network.assert_no_crash()
        assert bool(network.read_status("n").model) == has_model
        metrics = compute_run_metrics(site, network.store)
        assert metrics.readings_counted == len(network.weather["n"].sample_log) > sample_count


def test_head_heap_fits_32_centres_of_8_channels_from_40_nodes(tmp_path, fuzzymote, monkeypatch):
    monkeypatch.setattr("fuzzymote.emulate.board_pool._CLUSTERING_EXTRA_HEAP_BYTES", 0)
    rng = np.random.default_rng(0)
    times = pd.date_range("2026-01-01", periods=60, freq="4s", tz="UTC")
    readings = rng.normal(rng.integers(20, 36, (40, 1, 8)), 0.2, (40, len(times), 8)).round(2)
    index = pd.MultiIndex.from_product(
        [[f"s{number}" for number in range(40)], times], names=["station", "time"]
    )
    pd.DataFrame(readings.reshape(-1, 8), index).add_prefix("c").to_csv(tmp_path / "wide.csv")
    fuzzymote("init", tmp_path / "site", "--replay", tmp_path / "wide.csv", "--heads", 1, "--window", "2m")
    assert fuzzymote("emulate", tmp_path / "site", "--json").json["readings_counted"] == 2400


def test_head_classifies_joint_readings_of_8_nodes_and_uploads_model(tmp_path):
    site = make_site(
        tmp_path, {"h": HEAD} | make_nodes(8), sample_period="2s", window="1m", forward_readings=True
    )
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({f"n{device_id}.t": rng.uniform(10, 30, 300).round(2) for device_id in range(2, 10)})
    labelled_frame = frame.assign(label=np.where(frame["n2.t"] > 27, "warm", "cool"))
    model = train(Dataset.from_frame(labelled_frame, "label"), score=False).model
    with EmulatedNetwork(site) as network:
        push_model(site, network.store, model, "joint")
        network.run_to(START_S + 150)
        request_pull(site, network.store, "h")
        network.run_for(90)
        network.stop_sampling_and_drain()
        network.assert_no_crash()
        assert read_pulled_model(site, network.store, "h", 0).to_device_bytes() == model.to_device_bytes()
        readings = network.read_readings()
    joint_readings = readings.pivot(index="time", columns="station", values="t").add_suffix(".t")
    classes = readings[readings["station"] == "h"].set_index("time")["predicted"]
    assert len(classes) >= 90
    assert classes.tolist() == model.predict(joint_readings.loc[classes.index])["predicted"].tolist()
