"""The `init` command."""

import stat

import pandas as pd
import pytest

from fuzzymote.site.config import load_site
from fuzzymote.site.secrets import load_secrets

STATION_NAMES = ['=cmd|"x"', "head1", "Zürich [b]'; DROP TABLE records; --", "a.b"]


@pytest.fixture
def recording_frame():
    """Irregular samples with a gap, a missing value, an out-of-range value, and names that need escaping."""
    start_time = pd.Timestamp("2024-03-30T22:03:07Z")
    rows = [
        (
            start_time
            + pd.Timedelta(seconds=617 * sample_index + 9000 * (sample_index > 20) + station_index),
            name,
            10.25 + sample_index + station_index,
            40.0 + station_index,
        )
        for sample_index in range(30)
        for station_index, name in enumerate(STATION_NAMES)
    ]
    frame = pd.DataFrame(rows, columns=["time", "station", "temperature", "weight"])
    frame.loc[5, "temperature"], frame.loc[9, "temperature"] = None, 84.5
    return frame


@pytest.fixture
def recording_path(tmp_path, recording_frame):
    recording_frame.to_csv(path := tmp_path / "recording.csv", index=False)
    return path


@pytest.mark.parametrize("head_count", [0, 2])
def test_recording_round_trips_through_simulation(
    tmp_path, fuzzymote, recording_frame, recording_path, head_count
):
    site_directory = tmp_path / "my site"
    assert (
        fuzzymote(
            "init", site_directory, "--replay", recording_path, "--forward-readings", "--heads", head_count
        ).code
        == 0
    )
    metrics = fuzzymote("simulate", site_directory, "--loss", 0.2, "--json").json
    assert metrics["readings_taken"] == metrics["readings_stored"] == 120
    fuzzymote("export", site_directory, "readings", "-o", tmp_path / "out.parquet")
    pd.testing.assert_frame_equal(
        pd.read_parquet(tmp_path / "out.parquet"), recording_frame, check_dtype=False
    )
    fuzzymote("export", site_directory, "clusters", "-o", tmp_path / "clusters.csv")
    clusters = pd.read_csv(tmp_path / "clusters.csv")
    assert list(clusters) == ["start", "end", "cluster", "weight", "temperature", "weight_reading"]
    assert (clusters["start"][0], clusters["end"][0]) == ("2024-03-30T22:00:00Z", "2024-03-30T23:00:00Z")
    assert clusters["weight"].sum() == 120
    fuzzymote("export", site_directory, "stations", "-o", tmp_path / "stations.csv")
    assert "'=cmd" in (tmp_path / "stations.csv").read_text(encoding="utf-8")
    assert "[b]" in fuzzymote("status", site_directory).out
    assert (
        sum(device["clipped"] for device in fuzzymote("status", site_directory, "--json").json["devices"])
        == 1
    )


def test_init_uses_quantity_ranges_unless_flags_override(tmp_path, fuzzymote, recording_path):
    flags = ["--range", "Weight=0:90", "--window", "2h", "--radius", 0.2]
    fuzzymote("init", tmp_path / "s", "--replay", recording_path, *flags)
    site = load_site(tmp_path / "s")
    assert [channel.range for channel in site.channels.values()] == [(-15, 45), (0, 90)]
    assert (site.window_s, site.clustering.radius, site.channels["temperature"].step) == (7200, 0.2, 0.01)


def test_init_groups_adjacent_stations_under_one_head(tmp_path, fuzzymote):
    fuzzymote("init", tmp_path, "--nodes", 16, "--heads", 4)
    site = load_site(tmp_path)
    for head in site.get_members(""):
        positions = [(site.devices[name].x, site.devices[name].y) for name in site.get_members(head)]
        assert [max(axis) - min(axis) for axis in zip(*positions, strict=True)] == [10, 10]


def test_site_key_is_unique_private_ignored_and_preserved(tmp_path, fuzzymote):
    for name in "ab":
        assert fuzzymote("init", tmp_path / name).code == 0
    keys = [load_secrets(load_site(tmp_path / name)).site_key for name in "ab"]
    assert keys[0] != keys[1]
    assert stat.S_IMODE((tmp_path / "a" / "secrets.toml").stat().st_mode) == 0o600
    assert (tmp_path / "a" / ".gitignore").read_text().split() == ["secrets.toml", "site.db*"]
    assert "never replaces" in fuzzymote("init", tmp_path / "a").err
    (tmp_path / "a" / "site.toml").unlink()
    fuzzymote("init", tmp_path / "a")
    assert load_secrets(load_site(tmp_path / "a")).site_key == keys[0]


def test_init_creates_only_keys_when_secrets_file_is_missing(tmp_path, fuzzymote):
    fuzzymote("init", tmp_path)
    (tmp_path / "secrets.toml").unlink()
    expected = (tmp_path / "site.toml").read_bytes()
    assert (
        "secrets.toml is missing" in fuzzymote("collect", tmp_path, "--udp", "127.0.0.1:0", "--for", "1s").err
    )
    assert "new keys" in fuzzymote("init", tmp_path).out
    assert (tmp_path / "site.toml").read_bytes() == expected


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--range", "temprature=0:9"], "did you mean 'temperature'"),
        (["--range", "temperature=9:0"], "LOW below HIGH"),
        (["--columns", "mood"], "--range mood=LOW:HIGH"),
        (["--window", "soon"], "such as 30s"),
        (["--window", "1h", "--hop", "25m"], "exactly"),
        (["--heads", 5], "more than the 2 stations"),
        (["--timezone", "Europe/Brusels"], "Europe/Brussels"),
        (["--example", "room"], "did you mean 'rooms'"),
        (["--replay", "absent.csv"], "absent.csv"),
    ],
)
def test_init_fails_with_one_line_and_no_files_when_flags_are_invalid(tmp_path, fuzzymote, flags, message):
    result = fuzzymote("init", tmp_path / "s", *flags)
    assert (result.code, message in result.err, result.err.count("\n")) == (1, True, 1), result.err
    assert not (tmp_path / "s").exists()


@pytest.mark.parametrize("example", ["fire-weather", "usb", "rooms"])
def test_status_and_exports_succeed_when_site_has_no_records(tmp_path, fuzzymote, example):
    assert fuzzymote("init", tmp_path, "--example", example, "--timezone", "Asia/Kolkata").code == 0
    assert load_site(tmp_path).to_datetime(0).strftime("%a %H:%M") == "Mon 00:00"
    assert "never" in fuzzymote("status", tmp_path).out
    for table in ("readings", "clusters", "digests", "classes", "labels"):
        assert fuzzymote("export", tmp_path, table, "-o", tmp_path / "out.csv", "--json").json == {"rows": 0}
    assert fuzzymote("export", tmp_path, "stations", "-o", tmp_path / "out.geojson", "--json").json["rows"]


def test_init_reports_assumed_units_when_columns_are_given_by_number(tmp_path, fuzzymote):
    rows = "".join(f"2024-01-01T0{hour}:00Z,a,{30 + hour},{80 - hour}\n" for hour in range(9))
    (path := tmp_path / "r.csv").write_text("time,station,temp,battery\n" + rows)
    result = fuzzymote("init", tmp_path / "s", "--replay", path, "--columns", "3,4", "--range", "3=0:40")
    assert "assumed: temp in °C" in result.err
    channels = load_site(tmp_path / "s").channels
    assert tuple(channels["temp"].range) == (0, 40)
    assert not channels["battery"].quantity  # percent, not millivolts
