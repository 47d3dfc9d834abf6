"""Sleep, clocks, crashes and new settings, on the board's own firmware."""

import pytest

from fuzzymote.deploy.build.image import parse_self_test
from fuzzymote.deploy.build.linker import find_source_path
from fuzzymote.deploy.models import push_model
from fuzzymote.emulate.lockstep import Emulation
from fuzzymote.site.create import InitOptions, create_blank_site, write_site
from fuzzymote.site.frames import readings_frame
from fuzzymote.site.history.record_decoding import decode_health
from fuzzymote.site.history.status import read_site_status
from fuzzymote.site.template import format_site_toml
from fuzzymote_firmware.board.flash_storage import FlashStorage
from fuzzymote_firmware.storage.file_names import SELF_TEST_PATH
from fuzzymote_firmware.storage.record_file import iter_records
from fuzzymote_math.protocol.frames import NO_MODEL
from fuzzymote_math.protocol.records import HEALTH, encode_records, get_body, pack_records
from tests.emulator.networks import HEAD, EmulatedNetwork, make_nodes
from tests.sites import EPOCH, START_S, make_site, train_climate_model


def start_network(site_directory, devices, **network_settings):
    settings = {"window": "5m", "forward_readings": True} | network_settings
    return EmulatedNetwork(make_site(site_directory, devices, **settings))


def compute_clock_errors_s(network, name):
    return [true_time_s - timestamp for true_time_s, timestamp in network.weather[name].sample_log]


def test_deep_sleep_preserves_batch_and_counters(tmp_path):
    with start_network(tmp_path, {"h": HEAD | {"link": "wifi"}} | make_nodes(1, sleep="deep")) as network:
        board = network.boards["n2"]
        network.run_to(START_S + 10)
        initial_wakeup_count = board.radio.wakeup_count
        network.run_to(START_S + 880)
        assert board.boots >= 15
        assert board.radio.wakeup_count - initial_wakeup_count == 2
        network.assert_all_samples_stored()
        status = network.read_status("n2")
        assert (status.readings_taken, status.restarts) == (15, 0)
        assert status.radio_wakeups == board.radio.wakeup_count - 1  # the last wake-up sent that count


@pytest.mark.parametrize(("sleep", "drift"), [("light", 0.02), ("light", -0.02), ("deep", -0.02)])
def test_sample_schedule_survives_tick_wraparound_and_clock_drift(tmp_path, sleep, drift):
    with start_network(tmp_path, {"h": HEAD | {"link": "wifi"}} | make_nodes(1, sleep=sleep)) as network:
        network.boards["n2"].drift = drift
        network.run_to(START_S)
        initial_ticks_ms = network.boards["h"].evaluate("modules['time'].ticks_ms()")
        network.run_for(1230)
        assert network.boards["h"].evaluate("modules['time'].ticks_ms()") < initial_ticks_ms
        network.assert_all_samples_stored()
        assert network.get_timestamps("n2") == list(range(START_S, START_S + 1230, 60))
        assert 3 <= max(map(abs, compute_clock_errors_s(network, "n2"))) <= 8  # at most one hop's drift


def test_node_samples_on_time_when_period_exceeds_tick_range(tmp_path):
    with start_network(
        tmp_path, {"n": {"id": 1, "link": "wifi"}}, sample_period="7d", window="7d"
    ) as network:
        network.run_for(15 * 86400)
        network.assert_all_samples_stored()
        assert compute_clock_errors_s(network, "n") == [0, 0]


@pytest.mark.parametrize("sleep", ["light", "deep"])
def test_edited_settings_reach_a_sleeping_node(tmp_path, sleep):
    with start_network(tmp_path, {"h": HEAD} | make_nodes(1, sleep=sleep), window="2m") as network:
        network.run_to(START_S + 30)
        site_toml = (tmp_path / "site.toml").read_text()
        (tmp_path / "site.toml").write_text(
            site_toml.replace('sample_period = "1m"', 'sample_period = "15s"')
        )
        network.reload()
        network.run_to(START_S + 200)
        network.assert_all_samples_stored()
        offsets_s = [timestamp - START_S for timestamp in network.get_timestamps("n2")]
        assert offsets_s == [0, 60, 120, 135, 150, 165, 180, 195]


def test_crash_appears_in_status_and_loses_no_samples(tmp_path):
    with start_network(tmp_path, {"n": {"id": 1, "link": "wifi"}}) as network:
        network.run_to(START_S + 130)
        network.boards["n"].fail(RuntimeError("injected"))
        network.run_for(100)
        crash_report = network.read_status("n").last_crash
        assert "RuntimeError: injected" in crash_report
        line_number = int(crash_report.split(" < board.py:")[1].split()[0])
        source_lines = find_source_path("fuzzymote_firmware.board.board").read_text().splitlines()
        assert "lightsleep" in source_lines[line_number - 1]
        assert network.read_readings().serial.tolist() == [0, 1, 2]
        assert network.read_status("n").restarts == 1


def test_watchdog_restarts_hung_board(tmp_path):
    sensors = [{"type": "custom", "file": "hanging.py", "channels": ["t"]}]
    (tmp_path / "hanging.py").write_text(
        "import os, time\ndef read():\n    if 'hang' in os.listdir():\n        os.remove('hang')\n"
        "        time.sleep(9999)\n    return 20\n"
    )
    site = make_site(tmp_path, {"n": {"id": 1, "link": "wifi", "sensors": sensors}})
    with Emulation(site, START_S) as network:
        network.run_for(100)
        network.boards["n"].install({"hang": b""})
        network.run_for(120)
        assert "watchdog reset" in read_site_status(site, network.store).devices[0].last_crash


def test_failed_kernel_self_test_retries_with_backoff(tmp_path):
    with start_network(tmp_path, {"n": {"id": 1}}) as network:
        board = network.boards["n"]
        self_test_json = (board.flash / SELF_TEST_PATH).read_bytes()
        board.install({SELF_TEST_PATH: self_test_json.replace(b'"rules":', b'"rules":1')})
        network.run_for(3600)
        assert parse_self_test(bytes(board.output)).failed == ["rules"]
        assert 8 <= board.boots <= 14
        assert network.store.get_latest_time() is None


def test_mock_switches_produce_wind_and_rain_readings(tmp_path):
    sensors = [
        {"type": "anemometer", "pin": 27, "kmh_per_hz": 2.4, "channels": {"wind": "wind"}},
        {"type": "rain_gauge", "pin": 26, "mm_per_tip": 0.2, "channels": {"rain": "rain"}},
    ]
    document = {
        "epoch": EPOCH,
        "network": {"sample_period": "10m", "window": "1h"},
        "channels": {
            "wind": {"quantity": "wind_speed", "unit": "km/h", "step": 0.1, "range": [0, 100]},
            "rain": {"quantity": "rain", "unit": "mm", "step": 0.1, "range": [0, 10]},
        },
        "devices": {"n": {"id": 1, "link": "wifi", "sleep": "none", "sensors": sensors}},
    }
    with Emulation(site := write_site(tmp_path, format_site_toml(document)), START_S) as network:
        network.boards["n"].measure(hertz=10)
        network.run_for(3700)
        readings = readings_frame(site, network.store).dropna()
        assert readings.wind.tolist() == pytest.approx([24] * 5, abs=0.11)
        assert readings.rain.sum() == pytest.approx(0.6)


def test_reading_large_spool_feeds_watchdog(tmp_path):
    feed_calls = []
    storage = FlashStorage(str(tmp_path), lambda: feed_calls.append(1))
    storage.append_to_file("s", pack_records(encode_records(1, HEALTH, 1, 2, bytes(20_000))))
    assert len(list(iter_records(storage, "s"))) // 5 <= len(feed_calls)


def test_self_test_report_includes_first_reading(tmp_path):
    with Emulation(create_blank_site(tmp_path, InitOptions(head_count=0), node_count=1), START_S) as network:
        (board,) = network.boards.values()
        board.measure(temperature=-3.5, humidity=61.2)
        network.run_for(25)
        report = parse_self_test(bytes(board.output))
        assert report.passed
        assert report.counts == [-350, 612]


@pytest.mark.parametrize("interrupt_offset_s", [-59, 130])
def test_ctrl_c_enters_repl_and_extends_watchdog_timeout(tmp_path, interrupt_offset_s):
    with start_network(tmp_path, {"h": HEAD} | make_nodes(1)) as network:
        head = network.boards["h"]
        network.run_to(START_S + interrupt_offset_s)
        head.type(b"\r\x03")
        network.run_for(3500)
        assert head.boots == 1 and head.output.endswith(b">>> ")
        # The watchdog restarts a board that is left at its prompt, which does not count as a crash.
        network.run_for(700)
        assert head.boots == 2 and network.read_status("h").last_crash is None
        network.assert_all_samples_stored()


def test_third_consecutive_crash_disables_pushed_model_until_next_report(tmp_path):
    with start_network(tmp_path, {"n": {"id": 1, "link": "wifi"}}) as network:
        board = network.boards["n"]
        (model_id,) = push_model(network.site, network.store, train_climate_model(), "climate").values()
        for _ in range(3):
            network.run_for(120)
            board.fail(MemoryError())
        network.run_for(120)
        reports = [
            decode_health(get_body(record.data)) for record in network.store.iter_stored_records((HEALTH,))
        ]
        initial_model_ids = {report.run_number: report.model_id for report in reversed(reports)}
        run_numbers = dict.fromkeys(report.run_number for report in reports)
        expected = [NO_MODEL, model_id, model_id, NO_MODEL]
        assert [initial_model_ids[run_number] for run_number in run_numbers] == expected
        assert reports[-1].model_id == model_id
