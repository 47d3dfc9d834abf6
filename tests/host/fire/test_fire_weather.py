import datetime as dt
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from fuzzymote.errors import FuzzymoteError
from fuzzymote.fire import canadian
from fuzzymote.fire.daily import daily_from_readings, daily_from_summaries, get_standard_offset
from fuzzymote.fire.mcarthur import compute_ffdi
from fuzzymote.fire.ratings import Codes, borrow_wind_and_rain, classify_danger, rate
from fuzzymote.site.config import load_site

INDEX_COLUMNS = ["ffmc", "dmc", "dc", "isi", "bui", "fwi"]
UNITS = {"temperature": "°C", "humidity": "%", "wind_speed": "km/h", "rain": "mm"}


def make_dry_days(day_count, start="2024-07-01", **overrides):
    dates = pd.date_range(start, periods=day_count)
    return pd.DataFrame({"date": dates, "temp": 28.0, "rh": 30.0, "wind": 15.0, "rain": 0.0} | overrides)


def make_readings(step="10min", day_count=6, stations=("a", "b")):
    times = pd.date_range(
        "2024-07-01", periods=day_count * (pd.Timedelta(days=1) // pd.Timedelta(step)), freq=step, tz="UTC"
    )
    frame = pd.MultiIndex.from_product([stations, times], names=["station", "time"]).to_frame(index=False)
    temperature, humidity, wind, rain_chance, rain_mm = np.random.default_rng(1).random((5, len(frame)))
    rain = np.where(rain_chance < 0.05, rain_mm, 0)
    weather = {"temperature": 20 + 5 * temperature, "humidity": 30 + 40 * humidity, "wind_speed": 20 * wind}
    return frame.assign(**weather, rain=rain).round(dict.fromkeys(UNITS, 1))


def summarise_hours(frame, quantity):
    hours = frame.groupby(["station", frame["time"].dt.floor("h").rename("start")])[quantity]
    summaries = hours.agg(["count", "first", "last", "min", "max", "sum"]).reset_index()
    return summaries.assign(end=summaries["start"] + pd.Timedelta(hours=1))


def test_fwi_matches_1985_reference_table(fuzzymote, shared_data, tmp_path):
    source = shared_data / "fwi_reference/van_wagner_pickett_1985.txt"
    assert (
        fuzzymote(
            "fwi", source, "--start", "1985-04-13", "--period", "1d", "-o", tmp_path / "danger.csv"
        ).code
        == 0
    )
    actual = pd.read_csv(tmp_path / "danger.csv")
    assert list(actual)[:7] == ["date", *INDEX_COLUMNS]
    np.testing.assert_allclose(
        actual[INDEX_COLUMNS], pd.read_csv(source, sep=" ")[INDEX_COLUMNS], atol=0.06, rtol=0
    )


@pytest.mark.parametrize("flags", [(), ("--zone", "America/Toronto")])
def test_hourly_weather_matches_published_daily_file(fuzzymote, shared_data, tmp_path, flags):
    for resolution in ("hourly", "daily"):
        fuzzymote(
            "fwi",
            shared_data / f"petawawa/PRF2007_{resolution}_wx.csv",
            "-o",
            tmp_path / f"{resolution}.csv",
            *flags,
        )
    hourly, daily = (
        pd.read_csv(tmp_path / f"{resolution}.csv", index_col="date") for resolution in ("hourly", "daily")
    )
    assert_frame_equal(hourly[1:], daily, atol=0.011)


def test_compiled_codes_equal_interpreted_codes(monkeypatch):
    weather = make_dry_days(90, rain=np.random.default_rng(0).gamma(0.2, 20, 90))
    interpreted = rate(weather)
    monkeypatch.setattr(canadian, "_MIN_COMPILED_DAY_COUNT", 0)
    assert_frame_equal(rate(weather), interpreted)


def test_day_length_depends_on_latitude_band():
    def compute_increments(latitude, start):
        return (rate(make_dry_days(1, start), latitude)[["dmc", "dc"]].iloc[0] - [6, 15]).tolist()

    def get_expected_increments(day_length, factor):
        return pytest.approx([1.894e-4 * 29.1 * 70 * day_length, (0.36 * 30.8 + factor) / 2])

    assert compute_increments(46, "2024-07-01") == get_expected_increments(12.4, 6.4)
    assert compute_increments(-35, "2024-01-01") == get_expected_increments(11.5, 6.4)
    assert compute_increments(-35, "2024-07-01") == get_expected_increments(6.5, -1.6)
    assert compute_increments(0, "2024-07-01") == get_expected_increments(9, 1.4)


def test_ratings_are_provisional_during_spin_up_when_start_codes_are_unknown():
    assert rate(make_dry_days(60))["provisional"].tolist() == [True] * 52 + [False] * 8
    assert not rate(make_dry_days(5), start=Codes(90, 80, 500))["provisional"].any()
    assert rate(make_dry_days(5), start=Codes(ffmc=90))["provisional"].all()


@pytest.mark.parametrize("fault", [{"wind": np.nan}, {"rain": np.nan}, {"rain": -1.0}, {"rh": 140.0}])
def test_unrated_day_makes_next_three_days_provisional(fault):
    weather = make_dry_days(8)
    weather.loc[2, list(fault)] = list(fault.values())
    days = rate(weather, start=Codes(90, 80, 500))
    assert days["fwi"].isna().tolist() == days["danger"].isna().tolist() == [day == 2 for day in range(8)]
    assert days["provisional"].tolist() == [day in (3, 4, 5) for day in range(8)]


def test_codes_restart_for_new_season_or_station():
    first_season = make_dry_days(9, station="a", rain=[0] * 8 + [20])
    second_season = make_dry_days(9, "2025-07-01", station="a")
    combined = rate(pd.concat([second_season, first_season, second_season.assign(station="b")]))
    for rows in (combined[9:18], combined[18:]):
        np.testing.assert_allclose(rows[INDEX_COLUMNS], rate(second_season)[INDEX_COLUMNS])
    np.testing.assert_allclose(combined["ffdi"][18:], rate(second_season)["ffdi"])


def test_indices_are_non_negative_when_weather_is_extreme():
    grid = pd.MultiIndex.from_product(
        [[-60, 0, 55], [0, 100], [0, 200], [0, 0.51, 600]], names=["temp", "rh", "wind", "rain"]
    )
    weather = grid.to_frame(index=False).sample(400, replace=True, random_state=0)
    days = rate(weather.assign(date=pd.date_range("2024-01-01", periods=400)), start=Codes(0, 0, 0))
    assert (days[[*INDEX_COLUMNS, "ffdi"]] >= 0).all(axis=None)


def test_borrow_fills_only_missing_values():
    weather = pd.concat([make_dry_days(2, station="a", wind=[np.nan, 3.0]), make_dry_days(2, station="b")])
    assert borrow_wind_and_rain(weather, {"a": "b"})["wind"].tolist() == [15, 3, 15, 15]


def test_ffdi_matches_simplified_equation():
    # Noble, Bary and Gill's simplified equation for the same meter.
    assert compute_ffdi(40, 10, 40, 10) == pytest.approx(12.5 * np.exp(30 / 30 + 0.0234 * 40), rel=0.02)


def test_danger_class_includes_its_lower_bound():
    assert list(classify_danger([0, 5, 19.9, 30])) == ["low", "moderate", "high", "extreme"]


def test_drought_factor_depends_on_last_rain_event():
    days = rate(make_dry_days(9, rain=[0, 10, 15] + [0] * 6), start=Codes(90, 80, 600))
    deficit = 203.2 * (1 - np.exp(-days["dc"][4] / 400))
    assert days["drought_factor"][4] == pytest.approx(0.191 * (deficit + 104) * 3**1.5 / (3.52 * 3**1.5 + 24))


def test_daily_weather_ends_at_standard_noon():
    frame = make_readings(stations=["a"])
    day = daily_from_readings(frame, UNITS, ZoneInfo("Europe/Brussels")).iloc[2]
    by_time, noon = frame.set_index("time"), pd.Timestamp("2024-07-03 11:00Z")
    assert (day["date"], day["temp"]) == (pd.Timestamp("2024-07-03"), by_time["temperature"][noon])
    assert day["rain"] == pytest.approx(by_time["rain"][noon - pd.Timedelta("23h50min") : noon].sum())
    assert get_standard_offset(ZoneInfo("Australia/Sydney"), 2024) == dt.timedelta(hours=10)


@pytest.mark.parametrize("rain_quantity", ["rain", "rain_total", "rain_rate"])
def test_daily_weather_is_independent_of_input_representation(rain_quantity):
    frame = make_readings()
    frame.loc[frame["time"].dt.strftime("%H%M") == "1700", "rain"] = 0.3
    expected = daily_from_readings(frame, UNITS, ZoneInfo("America/Toronto"))
    gauge_days = (frame["time"] - pd.Timedelta("30min")).dt.date
    converted = frame.assign(
        temperature=frame["temperature"] * 1.8 + 32,
        wind_speed=frame["wind_speed"] / 3.6,
        rain_total=frame.groupby(["station", gauge_days])["rain"].cumsum() / 25.4,
        rain_rate=frame["rain"] * 6,
    )
    unit = {"rain": "mm", "rain_total": "in", "rain_rate": "mm/h"}[rain_quantity]
    units = {"temperature": "°F", "humidity": "%", "wind_speed": "m/s", rain_quantity: unit}
    summaries = {quantity: summarise_hours(converted, quantity) for quantity in units}
    assert_frame_equal(daily_from_readings(converted, units, ZoneInfo("America/Toronto")), expected)
    assert_frame_equal(daily_from_summaries(summaries, units, ZoneInfo("America/Toronto")), expected)
    assert expected["rain"].count() == 10


def test_running_total_dropout_adds_no_rain():
    frame = make_readings(stations=["a"])
    expected = daily_from_readings(frame, UNITS)["rain"]
    frame["rain_total"] = 800 + frame["rain"].cumsum()
    frame.loc[[200, 300, 401, *range(500, 520)], "rain_total"] = 0
    units = {"rain_total": "mm"}
    np.testing.assert_allclose(daily_from_readings(frame, units)["rain"][:3], expected[:3])
    days = daily_from_summaries({"rain_total": summarise_hours(frame, "rain_total")}, units)
    assert days["rain"].sum() == pytest.approx(expected.sum())


def test_missing_rain_or_wind_remains_nan():
    frame = make_readings("1h", stations=["a"])
    frame.loc[40:50, "rain"] = np.nan
    frame.loc[[70], "rain"] = np.nan
    days = daily_from_readings(frame, UNITS)
    assert days["rain"].isna().tolist() == [True, False, True, False, False, False]
    assert days["rain_partial"].tolist() == [False, False, False, True, False, False]
    assert daily_from_readings(frame, {"temperature": "°C"})["wind"].isna().all()


def test_daily_weather_rejects_wind_when_unit_is_empty():
    with pytest.raises(FuzzymoteError, match="'' is not a unit of wind_speed"):
        daily_from_readings(make_readings(), UNITS | {"wind_speed": ""})


def test_fwi_command_converts_to_standard_units_at_10_m(fuzzymote, tmp_path):
    weather = make_dry_days(4, rain=[0, 2.54, 0, 0])
    converted = {
        "temp (°F)": 82.4,
        "Humidity": 30,
        "wind_ms": 15 / 3.6 / 1.3832,
        "rain [in]": weather["rain"] / 25.4,
    }
    weather[["date"]].assign(**converted).to_csv(tmp_path / "weather.csv", index=False)
    output = fuzzymote("fwi", tmp_path / "weather.csv", "--wind-height", 2, "--json").json
    assert output["latest"][0]["fwi"] == pytest.approx(rate(weather)["fwi"].iloc[-1], abs=0.01)
    weather.to_csv(tmp_path / "headerless.csv", index=False, header=False)
    assert (
        fuzzymote("fwi", tmp_path / "headerless.csv", "--json").json["latest"][0]["fwi"]
        == output["latest"][0]["fwi"]
    )


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda days: days.drop(columns="wind"), "never taken as zero"),
        (lambda days: days.rename(columns={"wind": "wind speed"}), "--unit 'wind speed=km/h'"),
        (lambda days: days.assign(temp=88), "looks like °F"),
        (lambda days: days.assign(rain=np.nan), "no day has"),
    ],
)
def test_fwi_command_rejects_input_that_could_understate_danger(fuzzymote, tmp_path, transform, message):
    transform(make_dry_days(4)).to_csv(tmp_path / "weather.csv", index=False)
    result = fuzzymote("fwi", tmp_path / "weather.csv", "-o", tmp_path / "danger.csv")
    assert (result.code, message in result.err, (tmp_path / "danger.csv").exists()) == (1, True, False)


def test_fwi_command_requires_zone_when_utc_noon_is_at_night(fuzzymote, tmp_path):
    frame = make_readings("1h").rename(columns={"wind_speed": "wind"})
    frame["temperature"] = 20 + 8 * np.cos((frame["time"].dt.hour - 4) * np.pi / 12)
    frame.to_csv(tmp_path / "weather.csv", index=False)
    assert "--zone" in fuzzymote("fwi", tmp_path / "weather.csv").err
    output = fuzzymote("fwi", tmp_path / "weather.csv", "--zone", "Australia/Sydney", "--json").json
    assert [day["temp"] for day in output["latest"]] == [26.93, 26.93]


def test_fwi_command_requires_unit_when_celsius_implies_impossible_dew_point(fuzzymote, tmp_path):
    make_dry_days(20, "2024-01-01", temp=41.0, rh=85.0).to_csv(path := tmp_path / "winter.csv", index=False)
    assert "looks like °F" in fuzzymote("fwi", path).err
    assert fuzzymote("fwi", path, "--unit", "temp=F", "--json").json["latest"][0]["temp"] == 5
    make_dry_days(20, temp=44.0, rh=12.0).to_csv(path, index=False)
    assert "assumed: temp in °C, wind in km/h, rain in mm" in " ".join(fuzzymote("fwi", path).err.split())


def test_local_noon_follows_longitude_when_times_are_utc(fuzzymote, tmp_path):
    frame = make_readings("1h", stations=["a"])
    diurnal_cycle = 12 - abs((frame["time"].dt.hour - 8 - 3) % 24 - 12)  # maximum at 15:00, UTC-8
    frame = frame.assign(temperature=20.0 + diurnal_cycle, time=frame["time"].dt.tz_localize(None))
    unlocated_path, located_path = tmp_path / "unlocated.csv", tmp_path / "located.csv"
    frame.rename(columns={"wind_speed": "wind"}).to_csv(unlocated_path, index=False)
    pd.read_csv(unlocated_path).assign(lat=38, lon=-121).to_csv(located_path, index=False)
    assert "cool part of the day" in fuzzymote("fwi", unlocated_path, "--zone", "UTC").err
    assert fuzzymote("fwi", located_path, "--zone", "UTC", "--json").json["latest"][0]["temp"] == 29
    assert "cool of the day" in " ".join(
        fuzzymote("init", tmp_path / "unlocated_site", "--replay", unlocated_path).err.split()
    )
    assert fuzzymote("init", tmp_path / "located_site", "--replay", located_path, "--zone", "UTC").code == 0
    site = load_site(tmp_path / "located_site")
    assert (get_standard_offset(site.zone, 2024), site.devices["a"].lat) == (dt.timedelta(hours=-8), 38)
