"""Real mpremote with virtual boards, in real time."""

import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import pandas as pd
import pytest
from serial.tools import list_ports

from fuzzymote.collect.serial_port import SerialPort
from fuzzymote.collect.service import open_service
from fuzzymote.deploy.flash import install
from fuzzymote.deploy.flash import port as flash_port
from fuzzymote.deploy.flash.install import flash_device
from fuzzymote.deploy.flash.mpremote import MpremoteError, run_mpremote
from fuzzymote.emulate.ports import offered_boards
from fuzzymote.errors import FuzzymoteError
from fuzzymote.site.secrets import load_secrets
from tests.host.deploy.sites import make_site

CHANNELS = """
temperature = { quantity = "temperature", unit = "°F", step = 0.1 }
humidity = { quantity = "humidity", step = 0.1 }
level = { range = [0, 100], step = 1 }
"""
FAST_NETWORK = 'sample_period = "2s"\nwindow = "4s"\nforward_readings = true'
DHT_SENSOR = '{ type = "dht22", pin = 4 }'
SHT_AND_CUSTOM_SENSORS = '{ type = "sht4x" }, { type = "custom", file = "tank.py", channel = "level" }'


def make_fast_site(parent_directory, sensors=DHT_SENSOR, **keys):
    return make_site(parent_directory / "site", sensors, channels=CHANNELS, network=FAST_NETWORK, **keys)


def read_installed_files(board):
    paths = (path for path in board.flash.rglob("*") if path.is_file())
    paths_by_name = {path.relative_to(board.flash).as_posix(): path for path in paths}
    return {name: path.read_bytes() for name, path in paths_by_name.items() if "/data-" not in name}


def wait_until(condition, on_poll=lambda: time.sleep(0.1)):
    deadline_s = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline_s
        on_poll()


def count_self_tests(board):
    return board.output.count(b"fuzzymote self-test")


def collect_first_reading(fuzzymote, site, port, column):
    def export_readings():
        fuzzymote("export", site.directory, "readings", "-o", export_path := site.directory / "readings.csv")
        return pd.read_csv(export_path).dropna(subset=column) if export_path.exists() else []

    def serve_for_one_second():
        deadline_s = time.monotonic() + 1
        while time.monotonic() < deadline_s:
            service.serve_requests(0.1)

    with open_service(site, [port], []) as service:
        wait_until(lambda: len(export_readings()), serve_for_one_second)
    return export_readings().iloc[-1]


def test_flash_installs_on_blank_boards_and_updates_running_boards(fuzzymote, tmp_path, monkeypatch):
    site, commands, run_subprocess = make_fast_site(tmp_path), [], subprocess.run

    def record_command(command, **options):
        commands.append(" ".join(map(str, command)))
        pack_paths = (path for path in command if str(path).endswith("pack") and os.path.exists(path))
        for path in pack_paths:
            assert not (os.stat(path).st_mode | os.stat(os.path.dirname(path)).st_mode) & 0o077
        return run_subprocess(command, **options)

    monkeypatch.setattr(subprocess, "run", record_command)
    with offered_boards(site, blank=True) as emulation, ThreadPoolExecutor() as pool:
        node, ports = emulation.boards["n"], emulation.ports
        boot_script = b"import peripherals; peripherals.world.fixed.update(temperature=20, humidity=55)"
        user_files = {"boot.py": boot_script, "lib/user_module.py": b"# user code"}
        node.install(user_files | {"main.py": b"print('blink')"})
        head_future = pool.submit(flash_device, site, "h", ports["h"])
        first_result = fuzzymote("flash", site.directory, "n", "--port", ports["n"])
        assert first_result.code == 0, first_result.err
        assert "Your main.py is kept on the board as main_before_fuzzymote.py" in first_result.out
        assert "First reading: temperature 68 °F, humidity 55" in first_result.out
        assert head_future.result().faults == []
        row = collect_first_reading(fuzzymote, site, ports["h"], "humidity")
        assert (row.station, row.temperature, row.humidity) == ("n", 68, 55)

        site = make_fast_site(tmp_path, SHT_AND_CUSTOM_SENSORS)
        (site.directory / "tank.py").write_text("def read():\n    return 42\n")
        head_future = pool.submit(flash_device, site, "h", ports["h"])
        second_result = fuzzymote("flash", site.directory, "n", "--port", ports["n"], "--json").json
        assert second_result["removed"] == ["lib/fuzzymote_firmware/sensors/dht.mpy"]
        assert second_result["readings"] == {"temperature": 68, "humidity": 55, "level": 42}
        assert (second_result["kept"], second_result["earlier_data"]) == ({}, "")
        assert head_future.result().removed == []
        assert collect_first_reading(fuzzymote, site, ports["h"], "level").level == 42
        preserved_files = user_files | {"main_before_fuzzymote.py": b"print('blink')"}
        assert read_installed_files(node).items() >= preserved_files.items()
    key = load_secrets(site).derive_device_secret(site, "n").hex()
    assert any("mpremote" in command for command in commands)
    assert key not in " ".join(commands) + first_result.out + first_result.err + str(second_result)


def test_failed_flash_leaves_sleeping_board_unchanged(tmp_path, monkeypatch):
    def disconnect_during_copy(port, *arguments, **options):
        if "cp" not in arguments:
            return run_mpremote(port, *arguments, **options)
        node.install({"fuzzymote/pack": b"truncated"})
        raise MpremoteError("device disconnected")

    site = make_site(tmp_path, '{ type = "bme280" }', 'sleep = "deep"', channels=CHANNELS)
    with offered_boards(site) as emulation:
        node = emulation.boards["n"]
        wait_until(lambda: count_self_tests(node) and node.pid is None)
        initial_files = read_installed_files(node)
        monkeypatch.setattr(install, "run_mpremote", disconnect_during_copy)
        with pytest.raises(FuzzymoteError, match=r"\(device disconnected\); the board is undamaged"):
            flash_device(
                make_site(tmp_path, '{ type = "sht3x" }', channels=CHANNELS), "n", emulation.ports["n"]
            )
        wait_until(lambda: count_self_tests(node) == 2)
        assert read_installed_files(node) == initial_files | {"fuzzymote/pack": b"truncated"}


def test_flash_reports_faulty_sensor_and_keeps_previous_device_data(tmp_path):
    site = make_fast_site(tmp_path, SHT_AND_CUSTOM_SENSORS)
    (site.directory / "tank.py").write_text("def read():\n    raise OSError('the float is stuck')\n")
    with offered_boards(site) as emulation:
        wait_until(lambda: count_self_tests(emulation.boards["h"]))
        result = flash_device(site, "n", emulation.ports["h"])
        assert result.faults == ["devices.n.sensors[1], the custom: the float is stuck"]
        assert result.readings["level"] is None
        assert (emulation.boards["h"].flash / result.earlier_data).is_dir()
        assert result.earlier_data
        assert not result.kept


def test_stock_mip_installs_bundle(fuzzymote, tmp_path):
    site, bundle_directory = make_fast_site(tmp_path), tmp_path / "bundle"
    result = fuzzymote("flash", site.directory, "n", "--bundle", bundle_directory, "--virtual", "--json")
    files = result.json["files"]
    with offered_boards(site, blank=True) as emulation:
        node = emulation.boards["n"]
        wait_until(lambda: b">>> " in node.output)
        run_mpremote(emulation.ports["n"], "mip", "install", bundle_directory / "package.json", "+", "reset")
        wait_until(lambda: count_self_tests(node))
        assert b'"error"' not in node.output
        assert read_installed_files(node) == {path: (bundle_directory / path).read_bytes() for path in files}


@pytest.fixture
def unresponsive_port():
    master_descriptor, slave_descriptor = os.openpty()
    yield os.ttyname(slave_descriptor)
    os.close(master_descriptor)
    os.close(slave_descriptor)


def test_flash_reports_port_locked_by_collect(fuzzymote, tmp_path, unresponsive_port):
    with closing(SerialPort(unresponsive_port)):
        result = fuzzymote("flash", make_fast_site(tmp_path).directory, "n", "--port", unresponsive_port)
    assert result.code == 1
    assert "is in use by another program; stop `fuzzymote collect`" in result.err


def test_flash_prints_install_steps_when_board_lacks_micropython(
    fuzzymote, tmp_path, unresponsive_port, monkeypatch
):
    for timeout_name in ("_AWAKE_TIMEOUT_S", "_BOOT_TIMEOUT_S", "_BUTTON_TIMEOUT_S"):
        monkeypatch.setattr(flash_port, timeout_name, 0.1)
    result = fuzzymote(
        "flash", make_fast_site(tmp_path, node='board = "c3"').directory, "n", "--port", unresponsive_port
    )
    assert result.code == 1
    assert "micropython.org/download/ESP32_GENERIC_C3" in result.err
    assert f"`esptool --port {unresponsive_port} write-flash 0x0 FILE.bin`" in result.err


def test_flash_waits_for_usb_port_of_sleeping_board(monkeypatch):
    ports, messages = [], []
    monkeypatch.setattr(list_ports, "comports", lambda: ports)
    monkeypatch.setattr(time, "sleep", lambda _: ports.append(SimpleNamespace(device="woken", vid=0x303A)))
    flash_port.wait_for_usb_port(None, messages.append)
    assert "press its reset button" in messages[0]
    assert flash_port.find_single_port() == "woken"


def test_port_detection_requires_exactly_one_known_vendor_port(monkeypatch):
    ports = [SimpleNamespace(device="built-in", vid=None), SimpleNamespace(device="modem", vid=0x12D1)]
    monkeypatch.setattr(list_ports, "comports", lambda: ports)
    with pytest.raises(FuzzymoteError, match="no ESP32 is on USB"):
        flash_port.find_single_port()
    ports.append(SimpleNamespace(device="first", vid=0x10C4))
    assert flash_port.find_single_port() == "first"
    ports.append(SimpleNamespace(device="second", vid=0x303A))
    with pytest.raises(FuzzymoteError, match="--port first or second"):
        flash_port.find_single_port()
