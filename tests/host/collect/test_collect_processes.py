"""`collect` as a real process on loopback, under faults."""

import resource
import signal
import socket
import subprocess
import sys
import threading
import time

import pytest

from fuzzymote.collect.port_selection import select_ports
from fuzzymote.site.config import load_site
from fuzzymote.site.store import Store
from fuzzymote_math.protocol.records import READINGS
from tests.host.site.database import execute_sql
from tests.sites import make_site, train_climate_model
from tools.load import LoadGenerator, find_free_port, run_collector_process


@pytest.fixture
def site(tmp_path):
    devices = {
        f"n{device_id}": {"id": device_id, "link": "wifi", "x": device_id, "y": device_id % 7}
        for device_id in range(1, 51)
    }
    return make_site(tmp_path / "site", devices, window="1h")


def read_record_keys(site):
    """Return the device id and time of each stored READINGS record, after an integrity check."""
    with Store(site) as store:
        assert execute_sql(store.path, "PRAGMA integrity_check") == [("ok",)]
        rows = [(record.device_id, record.time) for record in store.iter_stored_records((READINGS,))]
    assert len(set(rows)) == len(rows)
    return set(rows)


def test_sigkill_under_load_loses_no_acknowledged_record(site):
    load = LoadGenerator(site, port := find_free_port())
    for _ in range(3):
        with run_collector_process(site.directory, port) as process:
            assert load.send_records(200, 30) >= 200
            threading.Timer(0.05, process.kill).start()
            load.send_records(10**6, 0.4)
        assert load.acknowledged <= read_record_keys(site)


def test_collect_withholds_acknowledgements_while_disk_is_full(site):
    load = LoadGenerator(site, port := find_free_port())
    with run_collector_process(site.directory, port) as process:
        assert load.send_records(100, 30) >= 100
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
        load.send_records(10**6, 0.7)
        assert load.send_records(1, 1.2) == 0
        assert load.acknowledged <= read_record_keys(site)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert load.send_records(200, 30) >= 200
        process.send_signal(signal.SIGTERM)
        _, log_text = process.communicate(timeout=30)
    assert (process.returncode, "cannot store" in log_text) == (0, True)
    assert load.acknowledged <= read_record_keys(site)


def test_collect_allows_concurrent_commands_except_second_collector(site, tmp_path, fuzzymote):
    train_climate_model().save(tmp_path / "model.json")
    load, stop_event = LoadGenerator(site, port := find_free_port()), threading.Event()

    def send_until_stopped():
        while not stop_event.wait(0.2):
            load.send_records(20, 0.5)

    with run_collector_process(site.directory, port):
        assert load.send_records(100, 30) >= 100
        (sender_thread := threading.Thread(target=send_until_stopped)).start()
        try:
            second_result = fuzzymote("collect", site.directory, "--udp", "127.0.0.1:0", "--for", "1s")
            assert (second_result.code, "another fuzzymote is collecting" in second_result.err) == (1, True)
            simulate_result = fuzzymote("simulate", site.directory, "--for", "1h")
            assert "another fuzzymote is collecting" in simulate_result.err
            push_result = fuzzymote("push", site.directory, tmp_path / "model.json", "--no-wait", "--json")
            assert len(push_result.json["waiting"]) == 50
            assert fuzzymote("report", site.directory, "-o", tmp_path / "page.html").code == 0
            export_result = fuzzymote(
                "export", site.directory, "clusters", "-o", tmp_path / "c.csv", "--json"
            )
            assert export_result.json["rows"] >= 2
        finally:
            stop_event.set()
            sender_thread.join()
    record_keys = read_record_keys(site)
    assert load.acknowledged <= record_keys
    simulate_result = fuzzymote("simulate", site.directory, "--for", "1h")
    assert simulate_result.code == 1 and "holds data from real boards" in simulate_result.err
    assert read_record_keys(site) == record_keys


def test_collect_counts_foreign_frames_and_survives_invalid_edit(site, tmp_path, fuzzymote):
    foreign_site = make_site(tmp_path / "other", {"n1": {"id": 1, "link": "wifi"}})
    port = find_free_port()
    with (
        run_collector_process(site.directory, port) as process,
        socket.socket(type=socket.SOCK_DGRAM) as client_socket,
    ):
        assert LoadGenerator(foreign_site, port).send_records(1, 0.3) == 0
        for invalid_frame in (b"", b"\x10", bytes(2000)):
            client_socket.sendto(invalid_frame, ("127.0.0.1", port))
        path = site.directory / "site.toml"
        valid_toml = path.read_bytes()
        path.write_bytes(valid_toml.replace(b"window", b"windoow"))
        assert "keeping the earlier settings" in next(line for line in process.stderr if "windoow" in line)
        assert LoadGenerator(site, port).send_records(10, 30) >= 10
        path.write_bytes(valid_toml)
    assert fuzzymote("status", site.directory, "--json").json["rejected_frames"] >= 4


def test_first_real_record_replaces_simulation(site, fuzzymote):
    assert fuzzymote("simulate", site.directory, "--for", "1h").code == 0
    load = LoadGenerator(site, port := find_free_port())
    with run_collector_process(site.directory, port):
        time.sleep(0.1)
        assert fuzzymote("status", site.directory, "--json").json["simulated"]
        load.send_records(5, 30)
    assert not fuzzymote("status", site.directory, "--json").json["simulated"]
    assert len(read_record_keys(site)) <= len(load.acknowledged) + 50


def test_systemd_unit_quotes_arguments(tmp_path):
    make_site(site_directory := tmp_path / '50% "shade" $HOME')
    command = [
        sys.executable,
        "-m",
        "fuzzymote",
        "collect",
        site_directory.name,
        "--print-unit",
        "--udp",
        "127.0.0.1:9",
    ]
    unit = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert '"collect" "50%% \\"shade\\" $$HOME" "--udp" "127.0.0.1:9"\nRestart=always' in unit
    assert f"WorkingDirectory={tmp_path}\n" in unit


def test_port_selection_defaults_to_site_udp_port(site):
    path = site.directory / "site.toml"
    path.write_text(path.read_text(encoding="utf-8") + "[radio]\nport = 40123\n", encoding="utf-8")
    assert select_ports(load_site(site.directory), None, None) == ([], ["40123"])
