"""The result of an `Emulation` does not depend on real time or on the host's load."""

import itertools
import socket
import threading
import time

import pytest

from fuzzymote.emulate.process import BoardProcess
from tests.emulator.networks import HEAD, EmulatedNetwork, make_nodes
from tests.sites import START_S, make_site

# A head on serial with a node on ESP-NOW, and a node on Wi-Fi that reports to the host.
DEVICES = {"h": HEAD, "solo": {"id": 9, "link": "wifi"}} | make_nodes(1)
CLOCK_FUNCTIONS = ("monotonic", "perf_counter", "time")


def start_network(site_directory):
    return EmulatedNetwork(make_site(site_directory, DEVICES, window="2m", forward_readings=True))


def shorten_sample_period(site):
    path = site.directory / "site.toml"
    path.write_text(path.read_text().replace('sample_period = "1m"', 'sample_period = "15s"'))


def run_lossy_network(site_directory):
    """Return every record that a run with frame loss stores, with its arrival time."""
    with start_network(site_directory) as network:
        network.air.loss = 0.1
        network.run_to(START_S + 130)
        network.assert_all_samples_stored()
        return list(network.store.iter_stored_records())


@pytest.mark.parametrize(
    ("is_reloaded", "expected_offsets_s"),
    [(True, [0, 60, 120, 135, 150, 165, 180, 195]), (False, [0, 60, 120, 180])],
)
def test_site_edit_applies_only_on_reload_when_real_time_passes(
    tmp_path, monkeypatch, is_reloaded, expected_offsets_s
):
    """A real-time reload would also replace the temporary keys with those of secrets.toml."""
    with start_network(tmp_path) as network:
        network.run_to(START_S + 30)
        shorten_sample_period(network.site)
        if is_reloaded:
            network.reload()
        with monkeypatch.context() as patch:
            # Every real-time timer expires between any two reads of the clock.
            patch.setattr(time, "monotonic", itertools.count(time.monotonic() + 3600, 3600).__next__)
            network.run_to(START_S + 200)
        network.assert_all_samples_stored()
        assert [timestamp - START_S for timestamp in network.get_timestamps("n2")] == expected_offsets_s


def test_emulation_reads_no_real_clock(tmp_path, monkeypatch):
    def fail_test(*_):
        pytest.fail("the emulation used real time")

    with start_network(tmp_path) as network:
        with monkeypatch.context() as patch:
            for name in ("sleep", *CLOCK_FUNCTIONS, *(f"{name}_ns" for name in CLOCK_FUNCTIONS)):
                patch.setattr(time, name, fail_test)
            network.run_to(START_S + 130)
            network.reload()
            network.drain()
        network.assert_all_samples_stored()


def test_records_are_identical_when_host_is_slow(tmp_path, monkeypatch):
    def defer_delivery(send):
        """Delay the datagrams between boards and the collector, whose sockets are the non-blocking ones."""

        def send_late(sender, *arguments):
            if sender.getblocking():
                send(sender, *arguments)
            else:
                threading.Timer(0.01, send, (sender, *arguments)).start()

        return send_late

    def receive_after_two_timeouts(process, timeout_s):
        return None if next(poll_counter) % 3 else receive_message(process, timeout_s)

    expected_records = run_lossy_network(tmp_path / "fast")
    receive_message, poll_counter = BoardProcess.receive_message, itertools.count()
    for name in ("send", "sendto"):
        monkeypatch.setattr(socket.socket, name, defer_delivery(getattr(socket.socket, name)))
    monkeypatch.setattr(BoardProcess, "receive_message", receive_after_two_timeouts)
    assert run_lossy_network(tmp_path / "slow") == expected_records
