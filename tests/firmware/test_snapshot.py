"""A node's state across deep sleep."""

import pytest

from fuzzymote.deploy.models import push_model
from fuzzymote_firmware.node.node import Node
from tests.sites import NetworkFixture, make_site, train_climate_model


@pytest.fixture
def network(tmp_path):
    """A network whose node `a` has a model, and an open batch of three samples."""
    network = NetworkFixture(make_site(tmp_path))
    push_model(network.site, network.store, train_climate_model(), "climate", ["a"])
    network.run_for(1800 + 130)
    return network


def wake_node(network, snapshot, device_id=2):
    identity = device_id, network.network.secrets.derive_device_secret(network.site, "a")
    return Node(network.boards["a"], identity, network.boards["a"].device.updater._flashed_settings, snapshot)


def test_restored_node_has_same_state(network):
    node = network.boards["a"].device
    snapshot = node.create_snapshot()
    restored = wake_node(network, snapshot)
    assert restored.create_snapshot() == snapshot
    assert restored.clock.get_time_ms() == node.clock.get_time_ms()
    assert restored.sampler.latest_counts == node.sampler.latest_counts
    assert restored.sampler.sample_count == node.sampler.sample_count > 30
    assert restored.count_radio_wakeups() == node.count_radio_wakeups() > 0
    hit_counts = node.config.model.classifier.hit_counts
    assert restored.config.model.classifier.hit_counts == hit_counts
    assert any(hit_counts)


def test_damaged_snapshot_is_ignored(network):
    snapshot = network.boards["a"].device.create_snapshot()
    for damaged in (snapshot[:-1], snapshot[:10] + bytes([snapshot[10] ^ 1]) + snapshot[11:], b"abc"):
        restored = wake_node(network, damaged)
        assert (restored.clock.is_synchronised, restored.sampler.sample_count) == (False, 0)


def test_snapshot_of_another_device_is_ignored(network):
    assert not wake_node(
        network, network.boards["a"].device.create_snapshot(), device_id=3
    ).clock.is_synchronised
