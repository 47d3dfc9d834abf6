from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pytest

from fuzzymote.errors import FuzzymoteError
from fuzzymote.report.cluster_names import ClusterNamer
from fuzzymote.site.config import load_site
from tests.host.report.helpers import (
    WEATHER_CHANNELS,
    create_site,
    find_step,
    generate_weather,
    mask_hours,
    read_view,
    simulate_replay,
)

INDEX_COLUMNS = ["ffmc", "dmc", "dc", "isi", "bui", "fwi", "ffdi"]


def run_fwi_command(fuzzymote, recording_path, output_directory, *flags):
    result = fuzzymote("fwi", recording_path, "-o", output_directory / "fwi.csv", *flags)
    assert result.code == 0, result.err
    return pd.read_csv(output_directory / "fwi.csv")


def replace_fire_table(site, toml_text):
    path = site.directory / "site.toml"
    path.write_text(path.read_text().partition("\n[fire]")[0] + f"\n[fire]\n{toml_text}\n")
    return load_site(site.directory)


@pytest.mark.parametrize("zone", ["UTC", "Australia/Adelaide"])
def test_ratings_from_digests_match_fwi_command(tmp_path, fuzzymote, zone):
    epoch = datetime(2024, 6, 24, 0, 30 * (zone != "UTC"), tzinfo=UTC)
    fire = {"wind_height": 2, "dmc": 40, "dc": 300, "latitude": -35}
    site = simulate_replay(
        tmp_path, generate_weather(), position_unit=None, timezone=zone, epoch=epoch, fire=fire
    )
    flags = ("--wind-height", 2, "--dmc", 40, "--dc", 300, "--lat", -35, "--zone", zone)
    expected = run_fwi_command(fuzzymote, site.recording_path, tmp_path, *flags)
    days = read_view(site).danger.days
    assert days["fwi"].count() == 9
    np.testing.assert_allclose(days[INDEX_COLUMNS], expected[INDEX_COLUMNS], atol=0.006)
    assert not days["provisional"].any()


def test_ratings_are_invariant_to_units_and_rain_totals(tmp_path):
    frame = generate_weather(["a"])
    metric_days = read_view(simulate_replay(tmp_path / "metric", frame)).danger.days
    channels = WEATHER_CHANNELS | {
        "temperature": {"quantity": "temperature", "unit": "°F", "step": 0.01},
        "wind": {"quantity": "wind_speed", "unit": "m/s", "step": 0.001},
        "rain": {"quantity": "rain_total", "unit": "in", "step": 0.0001, "clustered": False},
    }
    converted_frame = frame.assign(
        temperature=frame["temperature"] * 1.8 + 32,
        wind=frame["wind"] / 3.6,
        rain=frame["rain"].cumsum() / 25.4,
    )
    days = read_view(simulate_replay(tmp_path / "converted", converted_frame, channels)).danger.days
    np.testing.assert_allclose(days[INDEX_COLUMNS], metric_days[INDEX_COLUMNS], atol=0.02)
    assert metric_days["provisional"].sum() == metric_days["fwi"].count() == 3


def test_station_without_wind_is_rated_only_when_it_borrows(tmp_path):
    frame = generate_weather(["a", "b"])
    frame.loc[frame["station"] == "b", ["wind", "rain"]] = np.nan
    site = simulate_replay(tmp_path, frame)
    danger = read_view(site).danger
    assert danger.days.groupby("station")["fwi"].count().to_dict() == {"a": 3, "b": 0}
    assert danger.days["why"].iloc[-1] == "no usable reading of wind, rain"
    assert any("borrow" in note for note in danger.notes)
    view = read_view(replace_fire_table(site, 'borrow = { b = "a" }'))
    days = view.danger.days.set_index("station")
    np.testing.assert_array_equal(days.loc["b", ["wind", "rain"]], days.loc["a", ["wind", "rain"]])
    assert view.fwi[-1, 1] > view.fwi[-1, 0] > 0


def test_frozen_noon_is_unrated_and_makes_later_days_provisional(tmp_path, fuzzymote):
    frame = generate_weather(["a", "b"], day_count=5)
    frame.loc[mask_hours(frame, "b", 56, 64), ["temperature", "humidity", "wind"]] = 12.3, 80, 4.4
    site = simulate_replay(tmp_path, frame, fire={"dmc": 40, "dc": 300})
    days = read_view(site).danger.days
    station_days = days[days["station"] == "b"]
    assert station_days["fwi"].notna().tolist() == [False, True, False, True, True]
    assert station_days["provisional"].tolist() == [False, False, False, True, True]
    expected = run_fwi_command(
        fuzzymote, site.recording_path, tmp_path, "--dmc", 40, "--dc", 300, "--lat", 45
    )
    is_rated = days["fwi"].notna()
    np.testing.assert_allclose(days["fwi"][is_rated], expected["fwi"][is_rated], atol=0.006)


def test_drought_code_ignores_frozen_rain_gauge(tmp_path):
    frame = generate_weather(["a"], day_count=5)
    frame.loc[mask_hours(frame, "a", 40, 80), "rain"] = 1.3
    days = read_view(simulate_replay(tmp_path, frame, fire={"dmc": 40, "dc": 300})).danger.days
    assert days["dc"].iloc[-1] > 300
    assert days["provisional"].iloc[-1]


def test_start_codes_apply_only_to_stations_present_at_start_date(tmp_path):
    frame = generate_weather(["a", "b"], day_count=8)
    fire = {"since": date(2024, 7, 3), "dmc": 40, "dc": 300}
    days = read_view(simulate_replay(tmp_path, frame[~mask_hours(frame, "b", 0, 140)], fire=fire)).danger.days
    assert days["date"].min() == pd.Timestamp("2024-07-03")
    assert days.dropna().groupby("station")["provisional"].all().to_dict() == {"a": False, "b": True}


def test_faulty_or_stale_station_has_no_rating_or_cluster(faulty_site):
    view = read_view(faulty_site)
    valid_step, frozen_step = find_step(view, 70), find_step(view, 36)
    assert not np.isnan(view.fwi[valid_step]).any()
    assert np.isnan(view.fwi[-1]).tolist() == [False, True, True]
    assert [bool(cluster) for cluster in view.find_station_clusters(-1)] == [True, False, False]
    assert [bool(cluster) for cluster in view.find_station_clusters(frozen_step)] == [True, False, True]


def test_cluster_fwi_matches_its_stations(faulty_site):
    view = read_view(faulty_site)
    step = find_step(view, 62)
    clusters = view.find_station_clusters(step)
    assert [cluster.name for cluster in clusters][2] == "hot, very dry, breezy"
    np.testing.assert_allclose([cluster.fwi for cluster in clusters], view.fwi[step], rtol=0.1, atol=0.3)


def test_fire_rating_requires_explicit_channel_when_ambiguous(tmp_path):
    frame = generate_weather(["a"]).assign(
        air=lambda rows: rows["temperature"], soil=lambda rows: rows["temperature"] / 2
    )
    channels = dict.fromkeys(["soil", "air"], WEATHER_CHANNELS["temperature"]) | WEATHER_CHANNELS
    del channels["temperature"]
    site = simulate_replay(tmp_path, frame, channels)
    danger = read_view(site).danger
    assert danger.days is None
    assert "soil or air" in danger.notes[0]
    assert read_view(replace_fire_table(site, 'temperature = "air"')).danger.days["temp"].min() > 20


@pytest.mark.parametrize(
    ("fire", "expected_message"),
    [
        ({"wind_hieght": 2}, "did you mean 'wind_height'"),
        ({"borrow": {"ridge": "valey"}}, "did you mean 'valley'"),
        ({"borrow": {"ridge": "ridge"}}, "itself"),
        ({"wind": "wnd"}, "did you mean 'wind'"),
        ({"ffmc": 200}, "fire.ffmc"),
    ],
)
def test_fire_table_error_identifies_invalid_entry(tmp_path, fire, expected_message):
    with pytest.raises(FuzzymoteError, match=expected_message):
        create_site(tmp_path, {"ridge": {}, "valley": {}}, fire=fire)


def test_cluster_names_describe_centres_in_any_unit(tmp_path):
    namer = ClusterNamer(create_site(tmp_path, {"a": {}}))
    assert namer.name_centre([33, 30, 30, 0]) == "hot, dry, windy"
    assert namer.name_centre([10, 95, np.nan, 0.5]) == "cool, humid, rainy"
    assert namer.find_qualifiers([[16, 60, 5, 0], [20, 62, 5, 0]], ["mild"] * 2) == [
        "lower temperature",
        "higher temperature",
    ]
    channels = {"t": {"quantity": "temperature", "unit": "°F"}, "level": {"range": [0, 10]}}
    channels |= {name: {"quantity": "rssi"} for name in ("hall", "roof")}
    namer = ClusterNamer(create_site(tmp_path, {"a": {}}, channels))
    assert namer.name_centre([35, 9, -30, -60]) == "cold, high level, strong hall"


def test_site_is_unrated_when_wind_has_no_unit(tmp_path):
    channels = WEATHER_CHANNELS | {"wind": {"quantity": "wind_speed", "step": 0.1}}
    danger = read_view(simulate_replay(tmp_path, generate_weather(["a"], day_count=2), channels)).danger
    assert danger.days is None
    assert "wind states no unit" in danger.notes[0]


def test_rating_is_provisional_when_long_hop_may_lack_noon_reading(tmp_path):
    frame = generate_weather(["a"])
    frame.loc[mask_hours(frame, "a", 60, 63), "humidity"] = np.nan
    network = {"sample_period": "15m", "window": "6h"}
    site = simulate_replay(
        tmp_path, frame, network=network, fire={"dmc": 40, "dc": 300}, timezone="Asia/Dhaka"
    )
    assert any("hours from the stations' own" in note for note in read_view(site).danger.notes)
    path = site.directory / "site.toml"
    path.write_text(path.read_text().replace("Asia/Dhaka", "UTC"))
    days = read_view(load_site(site.directory)).danger.days
    assert days["provisional"].tolist() == [False, False, True, False]


def test_site_is_unrated_when_sampled_only_at_midnight(tmp_path):
    network = {"sample_period": "1d", "window": "1d"}
    danger = read_view(
        simulate_replay(tmp_path, generate_weather(["a"], day_count=6, period_minutes=1440), network=network)
    ).danger
    assert danger.days is None
    assert "around noon" in danger.notes[0]
