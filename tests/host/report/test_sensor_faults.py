import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from fuzzymote.demo.data import RECORDING
from fuzzymote.site.history.faults import ChannelSeries, StationSeries, find_faults
from tests.host.report.helpers import (
    START_TIME,
    WEATHER_CHANNELS,
    create_site,
    generate_weather,
    mask_hours,
    simulate_replay,
)


class HourlyFault(NamedTuple):
    kind: str
    channel: str
    first_hour: int
    last_hour: int


def find_hourly_faults(site, frame, period_minutes=15):
    """Find the faults in `frame`, from hourly digests that pandas computes."""
    seconds = (frame["time"] - frame["time"].min()).dt.total_seconds().astype(int)
    hops = frame.assign(seconds=seconds).groupby(seconds // 3600)
    channels = {
        name: ChannelSeries(*(hops[name].agg(statistic).tolist() for statistic in ("count", "min", "max")))
        for name in site.channels
    }
    series = StationSeries(
        60 * period_minutes, hops["seconds"].min().tolist(), hops["seconds"].max().tolist(), channels
    )
    return [
        HourlyFault(fault.kind, fault.channel, fault.start // 3600, fault.end // 3600)
        for fault in find_faults(site, series)
    ]


@pytest.fixture
def site(tmp_path):
    return create_site(tmp_path, {"a": {}})


def test_constant_dry_calm_or_saturated_readings_are_not_faults(site):
    frame = generate_weather(["a"])
    frame.loc[mask_hours(frame, "a", 0, 60), ["humidity", "wind", "rain"]] = 99, 0, 0
    assert find_hourly_faults(site, frame) == []


@pytest.mark.parametrize(
    ("overrides", "hour_count", "expected"),
    [
        ({"temperature": 21.3, "humidity": 60, "wind": 8.1, "rain": 0}, 3, ("frozen", "")),
        ({"temperature": 21.3, "humidity": 99, "wind": 0, "rain": 0}, 5, ("frozen", "")),
        ({"temperature": 21.3}, 6, ("frozen", "temperature")),
        ({"humidity": 40}, 20, ("frozen", "humidity")),
        ({"humidity": 140}, 1, ("out of range", "humidity")),
        ({"temperature": -127}, 2, ("out of range", "temperature")),
        ({"wind": np.nan}, 4, ("silent", "wind")),
        ({"temperature": 21.3}, 4, None),
        ({"humidity": 40}, 10, None),
        ({"rain": 35}, 1, None),
        ({"wind": np.nan}, 1, None),
    ],
)
def test_fault_spans_affected_hours(site, overrides, hour_count, expected):
    frame = generate_weather(["a"])
    frame.loc[mask_hours(frame, "a", 10, 10 + hour_count), list(overrides)] = list(overrides.values())
    assert find_hourly_faults(site, frame) == ([(*expected, 10, 9 + hour_count)] if expected else [])


def test_gap_in_readings_is_silent_fault(site):
    frame = generate_weather(["a"])
    assert find_hourly_faults(site, frame[~mask_hours(frame, "a", 10, 20)]) == [("silent", "", 10, 19)]


def test_coarse_sensor_is_not_frozen_when_constant_for_ten_hours(site):
    frame = generate_weather(["a"]).round({"temperature": 0})
    frame.loc[mask_hours(frame, "a", 10, 20), "temperature"] = 21
    assert find_hourly_faults(site, frame) == []


def test_range_check_uses_channel_unit_and_declared_range(tmp_path):
    channels = {"temperature": {"quantity": "temperature", "unit": "°F", "step": 0.1}}
    hot_frame = generate_weather(["a"]).assign(temperature=lambda frame: frame["temperature"] + 80)
    assert find_hourly_faults(create_site(tmp_path, {"a": {}}, channels), hot_frame) == []
    oven_channels = {"temperature": WEATHER_CHANNELS["temperature"] | {"range": [0, 300]}}
    assert find_hourly_faults(create_site(tmp_path, {"a": {}}, oven_channels), hot_frame) == []
    assert find_hourly_faults(create_site(tmp_path, {"a": {}}), hot_frame)[0].kind == "out of range"


def test_faults_in_demo_recording_match_reference_freezes(site):
    """In this recording, valid stations never repeat all their readings for 2 hours; frozen ones do for 6."""
    for station, frame in pd.read_parquet(RECORDING).groupby("station"):
        hours = ((frame["time"] - frame["time"].min()).dt.total_seconds() // 3600).astype(int)
        run_ids = frame[["temperature", "humidity", "wind"]].diff().ne(0).any(axis=1).cumsum()
        is_constant = run_ids.map(run_ids.value_counts()) >= 60
        is_frozen = is_constant.groupby(hours).all() & (run_ids.groupby(hours).nunique() == 1)
        faults = find_hourly_faults(site, frame, 5)
        fault_hours = {hour for fault in faults for hour in range(fault.first_hour, fault.last_hour + 1)}
        assert {fault.kind for fault in faults} == {"frozen"}
        assert fault_hours == set(is_frozen.index[is_frozen]), station


def test_status_flags_frozen_and_silent_stations(faulty_site, fuzzymote):
    faults = {
        device["name"]: device["faults"]
        for device in fuzzymote("status", faulty_site.directory, "--json").json["devices"]
    }
    assert faults["a"] == faults["head"] == []
    assert faults["b"] == ["all sensors frozen for 6 h"]
    assert len(faults["c"]) == 1
    assert "silent for" in faults["c"][0]


def test_status_finds_faults_when_they_outlast_window(tmp_path, fuzzymote):
    frame = generate_weather(day_count=1, period_minutes=5)
    frame = frame[frame["time"] < START_TIME + pd.Timedelta(hours=10)]
    frame.loc[mask_hours(frame, "a", 3, 10), "temperature"] = 21.3
    frame.loc[mask_hours(frame, "b", 3, 10), "humidity"] = np.nan
    frame.loc[mask_hours(frame, "c", 9.5, 10), "temperature"] = 150
    frame.loc[frame["station"] == "c", "wind"] = np.nan
    site = simulate_replay(tmp_path, frame, network={"sample_period": "5m", "window": "10m"})
    devices = fuzzymote("status", site.directory, "--json").json["devices"]
    _, faults_a, faults_b, faults_c = (device["faults"] for device in devices)
    assert faults_a == ["temperature frozen for 7 h"]
    assert faults_b == ["humidity silent for at least 4 h"]
    assert faults_c == ["temperature out of range (150 °C)"]


def test_status_does_not_import_numpy_or_pandas(faulty_site):
    script = (
        "import sys, atexit; from fuzzymote import cli\n"
        "atexit.register(lambda: print('loaded', {'numpy', 'pandas'} & set(sys.modules)))\n"
        "cli.main(['status', sys.argv[1]])"
    )
    result = subprocess.run(
        [sys.executable, "-c", script, faulty_site.directory], capture_output=True, text=True
    )
    assert "frozen" in result.stdout
    assert "loaded set()" in result.stdout
