import numpy as np
import pytest
from skfuzzy.cluster import cmeans

from fuzzymote.hardware.boards import load_board
from fuzzymote.simulate.medium import Medium
from fuzzymote.simulate.network import SimulatedNetwork
from fuzzymote.simulate.replay import ReplaySensors, StationSamples
from fuzzymote.simulate.run import simulate_site
from fuzzymote.simulate.timeline import Timeline
from fuzzymote.simulate.weather import choose_default_duration_s, generate_replay
from fuzzymote.site.config import load_site
from fuzzymote.site.history.window_models import read_window_models
from fuzzymote.site.store import MetadataKey, Store
from fuzzymote_math.counts import MISSING
from fuzzymote_math.subfcm import CENTRE_COORDINATES, ONE
from tests.host.simulate.sites import estimate_site, make_small_site

ESP32 = load_board("esp32").power
OVERLOADED_SITE = {"node_count": 60, "sample_period": "1s", "window": "4s"}


def read_window_centres(site, store):
    return [(model.end, model.centres.tolist()) for model in read_window_models(site, store)]


def compute_untimed_centres(site, duration_s):
    replay = generate_replay(site, duration_s, 0)
    first_time_s = int(replay["n0"].times[0])
    medium = Medium(Timeline(1000 * (first_time_s - 30)), 0)
    sensors = {name: ReplaySensors(times, counts) for name, (times, counts) in replay.items()}
    with Store(site, ":memory:") as store:
        network = SimulatedNetwork(site, store, medium, sensors, 0)
        network.commission_devices()
        medium.timeline.run_until(1000 * (first_time_s + duration_s) - 1)
        network.drain_outboxes()
        return read_window_centres(site, store)


@pytest.mark.parametrize(
    ("settings", "duration_s", "keeps_up"),
    [
        ({"node_count": 50}, 3 * 3600, True),
        ({"node": {"link": "wifi", "sleep": "deep"}, "head": {"link": "wifi"}, "hop": "20m"}, 3 * 3600, True),
        ({"node": {"send": "centres"}, "sample_period": "5s", "window": "10m"}, 1800, True),
        ({"head": False}, 3 * 3600, True),
        (OVERLOADED_SITE, 12, False),
    ],
)
def test_stored_models_equal_untimed_models_when_lossless(tmp_path, settings, duration_s, keeps_up):
    site = make_small_site(tmp_path, **settings)
    simulation = simulate_site(site, duration_s=duration_s)
    assert (simulation.plan.keeps_up, simulation.idealised) == (keeps_up, not keeps_up)
    node_count = len(site.get_members("head") or site.devices)
    expected_count = node_count * (duration_s // site.get_sample_period_s("n0"))
    assert simulation.readings_taken == simulation.readings_counted == expected_count
    with Store(site) as store:
        assert read_window_centres(site, store) == compute_untimed_centres(site, duration_s) != []


def test_summary_reports_backlog_when_head_is_overloaded(tmp_path):
    simulation = simulate_site(make_small_site(tmp_path, **OVERLOADED_SITE), duration_s=12)
    assert simulation.plan.readings_late > 0
    assert simulation.plan.node_to_head.overflowed > 0
    assert simulation.plan.devices["head"].load > 0.9
    assert "does not keep up" in "\n".join(simulation.format_summary())


def test_head_sustains_100_nodes_when_sampling_each_second(tmp_path):
    estimate = estimate_site(make_small_site(tmp_path, 100, 4, sample_period="1s"), 3600)
    assert estimate.keeps_up
    assert sum(device.readings for device in estimate.devices.values()) == 360_000
    assert 0.003 < estimate.devices["head"].load < 0.25


def test_simulation_is_determined_by_seed(tmp_path):
    site = make_small_site(tmp_path)
    first, repeated, reseeded = (simulate_site(site, 0.3, seed, 4 * 3600) for seed in (1, 1, -1))
    assert first == repeated != reseeded


def test_head_draws_listening_current_continuously(tmp_path):
    head = estimate_site(make_small_site(tmp_path), 7200, battery_mah=1000, overhead_ma=25).devices["head"]
    assert head.power.battery_days == pytest.approx(1000 / (ESP32.listen_ma + 25) / 24, rel=0.001)
    assert head.power.charge_mah == pytest.approx(2 * (ESP32.listen_ma + 25), rel=0.001)
    assert head.power_sending_every_reading == head.power


@pytest.mark.parametrize(
    ("node", "expected_hourly_mc"),
    [
        ({"sleep": "light"}, 3600 * ESP32.light_sleep_ma + 13 * ESP32.light_wake_mc),
        ({"sleep": "deep"}, 3600 * ESP32.deep_sleep_ma + 12 * ESP32.boot_mc),
        ({"sleep": "deep", "link": "wifi"}, 36 + 12 * ESP32.boot_mc + ESP32.wifi_join_mc),
        (
            {"sleep": "deep", "sensors": [{"type": "dht22", "pin": 4}]},
            36 + 12 * (ESP32.boot_mc + 2.1 * ESP32.light_sleep_ma + ESP32.light_wake_mc),
        ),
    ],
)
def test_node_charge_matches_closed_form_sum(tmp_path, node, expected_hourly_mc):
    site = make_small_site(tmp_path, 1, node=node, head={"link": "wifi"})
    times = np.arange(86400, 2 * 86400, 300)
    replay = {"n0": StationSamples(times, np.full((len(times), 2), 200, np.int32))}
    device = estimate_site(site, replay=replay).devices["n0"]
    # The sum omits one short session per hour, and a little computing.
    assert 5 < device.power.mean_ma * 3600 - expected_hourly_mc < 35
    assert device.calls == 24


@pytest.mark.parametrize("loss", [0, 0.2])
def test_unbatched_charge_estimate_is_close_to_simulated_live_reporting(tmp_path, loss):
    def enable_live_reporting(store):
        store.set_live_until(2, 10**7)

    site = make_small_site(tmp_path, 1, node={"board": "c3"}, sample_period="10s")
    live = estimate_site(site, 7200, loss, prepare_store=enable_live_reporting).devices["n0"]
    batched = estimate_site(site, 7200, loss).devices["n0"]
    assert live.calls >= 700
    # Live readings are also relayed, which costs the head a second write that the estimate omits.
    assert 0.6 < batched.power_sending_every_reading.mean_ma / live.power.mean_ma <= 1
    assert batched.power.mean_ma < live.power.mean_ma / 4


def test_tag_charge_includes_beacons(tmp_path, fuzzymote):
    fuzzymote("init", tmp_path, "--example", "rooms")
    site = load_site(tmp_path)
    devices = estimate_site(site, 600).devices
    name, tag = next((name, device) for name, device in devices.items() if device.board == "c3")
    assert tag.readings == 0
    assert tag.power.mean_ma > load_board("c3").power.espnow_mc / site.get_sample_period_s(name)
    assert tag.power_sending_every_reading == tag.power


def test_deviation_includes_stations_with_missing_channel(tmp_path):
    site = make_small_site(tmp_path, 6, 3, drift=0)
    replay = generate_replay(site, 4 * 3600, 0)
    for name in ("n0", "n2", "n4"):
        replay[name].counts[:, 2] = MISSING
    assert estimate_site(site, replay=replay).deviation.mean < 0.02


def test_head_retries_within_seconds_when_session_fails(tmp_path):
    estimate = estimate_site(make_small_site(tmp_path, 1), 24 * 3600, loss=0.5)
    assert estimate.window_delay_s.mean < estimate.grace_s + 30


def test_grace_period_delays_windows_but_not_jumps(tmp_path):
    site = make_small_site(tmp_path, 1)
    times = np.arange(86400, 86400 + 7200, 300)
    counts = np.where(times[:, None] < 86400 + 1000, 100, 400).repeat(2, axis=1).astype(np.int32)
    estimate = estimate_site(site, replay={"n0": StationSamples(times, counts)})
    assert estimate.jump_delay_s.count == 1
    assert 0.05 < estimate.jump_delay_s.max < 1
    assert site.grace_s < estimate.window_delay_s.mean < site.grace_s + 2


def test_deviation_matches_scikit_fuzzy_c_means(tmp_path):
    site = make_small_site(tmp_path, 9, drift=0.3)
    reported = simulate_site(site, duration_s=5 * 3600).plan.deviation
    replay, deviations = generate_replay(site, 5 * 3600, 0), []
    with Store(site) as store:
        for model in read_window_models(site, store):
            rows = [
                counts[(model.end - 3600 <= times) & (times < model.end)] for times, counts in replay.values()
            ]
            points = (np.concatenate(rows) / 10 - [-15, 0]) / [60, 100]
            centres = model.centres[:, CENTRE_COORDINATES:] / ONE
            weights = 1 / ((points - centres[:, None]) ** 2).sum(axis=2)
            converged, *_ = cmeans(points.T, len(centres), 2, 1e-9, 5000, init=weights / weights.sum(axis=0))
            deviations.append(np.linalg.norm(converged - centres, axis=1).mean() / 0.15)
    expected = 5, np.mean(deviations), max(deviations)
    assert (reported.count, reported.mean, reported.max) == pytest.approx(expected, 0.01)


def test_synthetic_weather_follows_sensors_ranges_and_daily_cycle(tmp_path):
    site = make_small_site(tmp_path, 3, 4, head={"sensors": [{"type": "ds18b20", "pin": 4}]})
    replay = generate_replay(site, 86400, 5)
    assert (replay["head"].counts[:, 1:] == MISSING).all()
    counts = replay["n1"].counts
    assert ((counts >= [-150, 0, 0, 0]) & (counts <= [450, 1000, 500, 100])).all()
    temperature, _, _, rain = counts.T
    assert temperature[14 * 12] > temperature[2 * 12] + 50
    assert 0 < (rain > 0).mean() < 0.1


def test_default_duration_is_one_day_or_complete_windows(tmp_path):
    assert choose_default_duration_s(make_small_site(tmp_path)) == 86400
    assert choose_default_duration_s(make_small_site(tmp_path, 100, sample_period="1s")) == 3600
    assert choose_default_duration_s(make_small_site(tmp_path, window="2d")) == 2 * 86400


def test_simulate_uses_synthetic_weather_when_site_has_no_recording(tmp_path, fuzzymote):
    fuzzymote("init", tmp_path, "--nodes", 5, "--heads", 1)
    metrics = fuzzymote("simulate", tmp_path, "--for", "2h", "--battery", 1200, "--json").json
    assert (metrics["readings_taken"], metrics["synthetic"]) == (600, True)
    assert metrics["plan"]["devices"]["head1"]["power"]["battery_days"] == pytest.approx(0.5, rel=0.01)
    text = fuzzymote("simulate", tmp_path, "--for", "2h").out
    for phrase in ("synthetic", "keeps up", "sending every reading", "always listens"):
        assert phrase in text
    assert len(text.splitlines()) <= 10


def test_simulate_reports_undelivered_readings_when_every_frame_is_lost(tmp_path, fuzzymote):
    fuzzymote("init", tmp_path)
    plan = fuzzymote("simulate", tmp_path, "--for", "1h", "--loss", 1, "--json").json["plan"]
    assert (plan["readings_undelivered"], plan["deviation"], plan["node_to_head"]["ratio"]) == (120, None, 0)
    assert "120 readings never delivered" in fuzzymote("simulate", tmp_path, "--for", "1h", "--loss", 1).out


@pytest.mark.parametrize(
    ("flags", "exit_code", "message"),
    [
        (["--for", "9000d"], 1, "use --for"),
        (["--for", "soon"], 1, "--for is"),
        (["--overhead", "nan"], 2, "--overhead"),
        (["--battery", "0"], 2, "--battery"),
        (["--loss", "nan"], 2, "--loss"),
        (["-o", "plots"], 1, "--sweep"),
    ],
)
def test_simulate_rejects_invalid_flags(tmp_path, fuzzymote, flags, exit_code, message):
    fuzzymote("init", tmp_path)
    result = fuzzymote("simulate", tmp_path, *flags)
    assert result.code == exit_code
    assert message in result.err
    assert not (tmp_path / "site.db").exists()


def test_simulate_refuses_to_replace_real_data(tmp_path, fuzzymote):
    fuzzymote("init", tmp_path)
    fuzzymote("simulate", tmp_path, "--for", "2h")
    site = load_site(tmp_path)
    with Store(site) as store:
        store.set_metadata(MetadataKey.SIMULATED, 0)
        expected = read_window_centres(site, store)
        assert "real boards" in fuzzymote("simulate", tmp_path).err
        assert read_window_centres(site, store) == expected
