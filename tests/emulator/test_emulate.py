"""The emulate command."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd

from fuzzymote.demo.data import RECORDING
from fuzzymote.site.config import Site, load_site
from fuzzymote.site.store import Store
from tests.host.site.database import execute_sql
from tests.sites import START_S


def test_emulate_stores_same_data_as_simulate_for_2_heads_and_6_nodes_over_udp(tmp_path, fuzzymote):
    frame = pd.read_parquet(RECORDING)
    frame[frame.station.isin(frame.station.unique()[:6])].to_parquet(tmp_path / "six.parquet")
    site_directory = tmp_path / "site"
    options = ["--heads", 2, "--window", "30m", "--forward-readings"]
    assert fuzzymote("init", site_directory, "--replay", tmp_path / "six.parquet", *options).code == 0
    site_toml = (site_directory / "site.toml").read_text()
    (site_directory / "site.toml").write_text(site_toml.replace("\nid = ", '\nlink = "wifi"\nid = '))
    roles = sorted(device.role for device in load_site(site_directory).devices.values())
    assert roles == ["head"] * 2 + ["node"] * 6
    results, export_path = {}, tmp_path / "table.csv"
    for command in ("simulate", "emulate"):
        metrics = fuzzymote(command, site_directory, "--for", "2h", "--json").json
        results[command] = [metrics["readings_taken"], metrics["readings_stored"]]
        assert 0 < metrics["radio_wakeups"] < metrics["readings_taken"]
        for table in ("clusters", "readings", "digests"):
            assert fuzzymote("export", site_directory, table, "-o", export_path, "--json").json["rows"] >= 4
            results[command].append(export_path.read_text())
    assert results["emulate"] == results["simulate"]


def test_drivers_read_mock_chips_when_site_has_no_recording(tmp_path, fuzzymote, monkeypatch):
    # The run starts at the current time, whose phase within a hop would otherwise vary.
    monkeypatch.setattr(Site, "get_current_time", lambda site: START_S + 17)
    fuzzymote("init", tmp_path, "--window", "5m", "--forward-readings")
    metrics = fuzzymote("emulate", tmp_path, "--for", "10m", "--json").json
    assert 20 <= metrics["readings_taken"] == metrics["readings_stored"] <= 22
    assert all(device["latest"] for device in fuzzymote("status", tmp_path, "--json").json["devices"][1:])


def test_emulate_refuses_site_with_data_from_real_boards(tmp_path, fuzzymote):
    fuzzymote("init", tmp_path)
    with Store(load_site(tmp_path)) as store:
        execute_sql(store.path, "INSERT INTO records (time) VALUES (5)")
        for flags in ((), ("--ports",)):
            result = fuzzymote("emulate", tmp_path, "--for", "1s", *flags)
            assert result.code == 1 and "real boards" in result.err
        assert store.get_latest_time() == 5


def test_boards_respond_to_mpremote_and_exit_when_emulator_is_killed(tmp_path, fuzzymote):
    fuzzymote("init", tmp_path)
    command = [sys.executable, "-m", "fuzzymote", "emulate", tmp_path, "--ports", "--blank", "--json"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, env=os.environ | {"TMPDIR": str(tmp_path)}
    ) as emulator:
        try:
            ports = json.loads(b"".join(iter(emulator.stdout.readline, b"}\n")) + b"}")["ports"]
            exec_command = [sys.executable, "-m", "mpremote", "connect", ports["node1"], "exec"]
            result = subprocess.run(
                [*exec_command, "import sys; print(sys.platform)"], capture_output=True, timeout=60
            )
            assert result.stdout.strip() == b"esp32"
            subprocess.run([*exec_command, "--no-follow", "while True: pass"], check=True, timeout=60)
            board_pids = Path(f"/proc/{emulator.pid}/task/{emulator.pid}/children").read_text().split()
        finally:
            emulator.kill()
    assert len(board_pids) == len(ports) == 3
    deadline_s = time.monotonic() + 30
    while any(map(_is_running, board_pids)):
        assert time.monotonic() < deadline_s
        time.sleep(0.02)


def _is_running(pid):
    try:
        _, _, state, *_ = Path(f"/proc/{pid}/stat").read_text().split()
    except OSError:
        return False
    return state != "Z"
