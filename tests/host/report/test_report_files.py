import json
import time

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.image import imread

from fuzzymote.collect.collector import Collector
from fuzzymote.report import palette, survey
from fuzzymote.report.payload import build_payload
from fuzzymote.report.projection import project_stations
from fuzzymote.report.summary import findings
from fuzzymote.site.history.digest_table import DigestTableReader
from fuzzymote.site.secrets import load_secrets
from fuzzymote.site.store import MetadataKey, Store
from tests.host.report.helpers import (
    METACHARACTER_NAME,
    MockDevice,
    create_site,
    generate_weather,
    read_view,
    simulate_replay,
)


def test_findings_describe_latest_state_danger_and_faults(faulty_site):
    with Store(faulty_site) as store:
        headline, readings, exclusions, _, danger, faults = findings(faulty_site, store)
    assert headline.startswith("On 5 Jul 2024 at 00:00 it was cool, humid and calm. Fire danger: ")
    assert readings.startswith("At a: temperature ")
    assert (
        exclusions == "Left off the latest map: b (sensor frozen on one value); c (stale: no recent reading)."
    )
    assert "at c on" in danger
    assert "not official warnings" in danger
    assert "had sensor faults" in faults


def test_geojson_marks_faulty_and_stale_stations(faulty_site, fuzzymote, tmp_path):
    path = tmp_path / "map.geojson"
    assert fuzzymote("report", faulty_site.directory, "-o", path).code == 0
    collection = json.loads(path.read_text())
    valid, frozen, stale = (feature["properties"] for feature in collection["features"])
    assert collection["features"][1]["geometry"]["coordinates"] == [5.03, 45.02]
    assert collection["simulated"]
    assert [(station["state"], station["stale"]) for station in (valid, frozen, stale)] == [
        ("ok", False),
        ("frozen", False),
        ("stale", True),
    ]
    assert valid["fwi"] > 0
    for station in (frozen, stale):
        assert (station["fwi"], station["temperature"], station["cluster"]) == (None, None, None)
    assert stale["last_reading"].startswith("2024-07-04T07:45")


def test_geojson_contains_means_of_requested_hop(faulty_site, fuzzymote, tmp_path):
    path = tmp_path / "map.geojson"
    fuzzymote("report", faulty_site.directory, "-o", path, "--at", "2024-07-03 14:20")
    collection, frame = json.loads(path.read_text()), generate_weather()
    assert collection["end"].startswith("2024-07-03T15:00")
    expected = frame[frame["time"].dt.strftime("%d %H") == "03 14"].groupby("station")["temperature"].mean()
    temperatures = [feature["properties"]["temperature"] for feature in collection["features"]]
    assert temperatures == pytest.approx(expected, abs=0.006)


def test_map_image_shows_danger_at_requested_time(faulty_site, fuzzymote, tmp_path):
    def measure_coloured_fraction(*flags):
        path = tmp_path / "map.png"
        assert fuzzymote("report", faulty_site.directory, "-o", path, "--layer", "danger", *flags).code == 0
        pixels = imread(path)[..., :3]
        colours = [0.3 + 0.7 * np.array(to_rgb(colour)) for colour in palette.DANGER_COLOURS]
        return sum((abs(pixels - colour).max(axis=2) < 0.02).mean() for colour in colours)

    assert measure_coloured_fraction("--at", "2024-07-01 14:00") < 0.002
    assert measure_coloured_fraction("--at", "2024-07-03 14:00") > 1.5 * measure_coloured_fraction() > 0.03


def test_maps_support_metacharacter_names_and_positions_in_metres(tmp_path, fuzzymote):
    frame = generate_weather([METACHARACTER_NAME, r"$\frac{$"], day_count=1)
    site = simulate_replay(tmp_path, frame, position_unit="metres")
    for file_name in ("map.png", "map.geojson"):
        assert fuzzymote("report", site.directory, "-o", tmp_path / file_name).code == 0
    features = json.loads((tmp_path / "map.geojson").read_text())["features"]
    assert [(feature["geometry"], feature["properties"]["x"]) for feature in features] == [
        (None, 0),
        (None, 10),
    ]
    assert features[0]["properties"]["station"] == METACHARACTER_NAME


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        (["-o", "site.db"], ".html, .png or .geojson"),
        (["-o", "a.html", "--at", "now"], "--from and --to"),
        (["-o", "a.png", "--at", "2023-01-01"], "run from 2024-07-01 00:00 to 2024-07-05 00:00"),
        (["-o", "a.html", "--from", "2025-01-01"], "no readings in that span"),
        (["-o", "a.png", "--layer", "humdity"], "did you mean 'humidity'"),
    ],
)
def test_report_fails_without_writing_when_flags_are_invalid(
    faulty_site, fuzzymote, tmp_path, monkeypatch, flags, expected_message
):
    monkeypatch.chdir(tmp_path)
    result = fuzzymote("report", faulty_site.directory, *flags)
    assert result.code == 1
    assert expected_message in result.err
    assert not list(tmp_path.iterdir())


def test_subsampled_view_keeps_latest_hop_and_extremes(faulty_site, monkeypatch, fuzzymote, tmp_path):
    monkeypatch.setattr(survey, "MAX_STEP_COUNT", 30)
    view = read_view(faulty_site)
    assert (len(view.times), view.stride_s) == (24, 4 * 3600)
    assert faulty_site.to_datetime(view.end).isoformat() == "2024-07-05T00:00:00+00:00"
    maxima = build_payload(view)["channels"][0]["maxima"][0]
    assert max(maxima) / 10 == generate_weather().query("station == 'a'")["temperature"].max()
    fuzzymote("report", faulty_site.directory, "-o", tmp_path / "a.html")
    assert "steps of 4 h, and shows the last hour of each" in (tmp_path / "a.html").read_text()


def test_projection_is_contiguous_across_date_line(tmp_path):
    site = create_site(tmp_path, {"a": {"lat": 60, "lon": 179.99}, "b": {"lat": 60, "lon": -179.99}, "c": {}})
    projection = project_stations(site, ["a", "b", "c"])
    assert projection.positions_m[1, 0] - projection.positions_m[0, 0] == pytest.approx(1112, abs=1)
    assert projection.has_position.tolist() == [True, True, False]


def test_stations_are_stale_when_their_head_is_silent(tmp_path, fuzzymote):
    site = simulate_replay(tmp_path, generate_weather(day_count=1))
    with Store(site) as store:
        store.set_metadata(MetadataKey.SIMULATED, 0)
        sentences = findings(site, store)
    assert sentences[0].startswith("No readings for ")
    assert any("area of head is stale" in sentence for sentence in sentences)
    fuzzymote("report", site.directory, "-o", tmp_path / "map.geojson")
    features = json.loads((tmp_path / "map.geojson").read_text())["features"]
    assert [feature["properties"]["stale"] for feature in features] == [True] * 3


def test_incremental_read_equals_full_read_when_records_arrive_late(tmp_path):
    site, reader = create_site(tmp_path, {"a": {}, "b": {}}), DigestTableReader()
    now = round(time.time() - site.epoch.timestamp())
    with Store(site) as store:
        collector = Collector(site, load_secrets(site), store, lambda: 1000 * now)
        for name, age_s in (("a", 9000), ("a", 10), ("b", 20_000), ("a", 8000), ("b", 5)):
            MockDevice(site, name, collector).send_sample(now - age_s, age_s % 300, 50, 0, 0)
            table, expected_table = reader.read(site, store), DigestTableReader().read(site, store)
            np.testing.assert_equal(table.statistics, expected_table.statistics)
    assert table.statistics["count"][:, 0].sum() == 5
