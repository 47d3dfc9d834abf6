"""The site time that the host sends to devices."""

import pytest

from fuzzymote.collect.clock import HostClock
from fuzzymote.site.store import MetadataKey
from tests.sites import EPOCH, START_S, NetworkFixture, make_site


class MockHost:
    """A computer whose system clock reads `system_time_s`, in site time."""

    def __init__(self, network, system_time_s):
        self.system_time_s, self.uptime_s = system_time_s, 0
        self.clock = HostClock(
            network.site, network.store, lambda: EPOCH.timestamp() + self.system_time_s, lambda: self.uptime_s
        )

    def advance_time(self, duration_s):
        """Advance both of the computer's clocks by `duration_s`, and return the site time in seconds."""
        self.system_time_s += duration_s
        self.uptime_s += duration_s
        return self.clock.get_time_ms() / 1000


@pytest.fixture
def network(tmp_path):
    network = NetworkFixture(make_site(tmp_path))
    network.run_for(1300)
    network.store.set_metadata(MetadataKey.SIMULATED, 0)
    return network


def test_clock_continues_from_last_record_when_system_time_is_1970(network):
    host = MockHost(network, -EPOCH.timestamp())
    latest_time_s = network.store.get_latest_time()
    assert latest_time_s < host.advance_time(0) < latest_time_s + 3
    assert latest_time_s + 100 < host.advance_time(100) < latest_time_s + 103
    host.system_time_s = START_S + 50_000
    assert host.advance_time(0) == START_S + 50_000


def test_clock_stays_monotonic_when_system_time_steps_back(network):
    host = MockHost(network, START_S + 5000)
    assert host.advance_time(0) == START_S + 5000
    host.system_time_s -= 3600
    assert host.advance_time(10) == START_S + 5010


def test_clock_advances_only_when_majority_of_devices_exceed_drift_limit(network):
    host = MockHost(network, START_S + 2000)
    host.advance_time(0)
    for device_id in (1, 4):
        host.clock.record_device_time(device_id, START_S + 2030)
    host.clock.record_device_time(4, START_S + 900_000)
    assert host.advance_time(0) == START_S + 2000
    host.clock.record_device_time(1, START_S + 20_000)
    assert host.advance_time(0) == START_S + 20_001
