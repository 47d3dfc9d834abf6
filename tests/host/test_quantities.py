import itertools

import numpy as np
import pandas as pd
import pytest

from fuzzymote.demo.data import RECORDING, STATIONS
from fuzzymote.errors import FuzzymoteError
from fuzzymote.quantities import (
    QUANTITIES,
    convert,
    get_clustering_range,
    get_conversion,
    get_plausible_range,
    infer_quantity,
    to_standard_unit,
)
from fuzzymote.tables.recording import read_recording, read_stations


@pytest.mark.parametrize(
    ("name", "unit", "values", "expected"),
    [
        ("Temperatuur", "", [18.8], ("temperature", "°C")),
        ("Température", None, [], ("temperature", "°C")),
        ("temp", "Deg F", [31.4], ("temperature", "°F")),
        ("temp", "", [68, 75, 91], ("temperature", "°F")),
        ("temp", "", [288, 295], ("temperature", "K")),
        ("temp", "", [2048, 2300], None),
        ("temp", "mV", [20], None),
        ("tempf", "", [31], ("temperature", "°F")),
        ("AirTC_Avg", "", [3], ("temperature", "°C")),
        ("t", "", [0, 1, 2], None),
        ("Luftfeuchtigkeit", "", [60], ("humidity", "%")),
        ("rh", "", [0.4, 0.9], ("humidity", "fraction")),
        ("Luchtdruk", "", [101739], ("pressure", "Pa")),
        ("baro", "", [29.9], ("pressure", "inHg")),
        ("Windsnelheid", "", [5], ("wind_speed", "")),
        ("wind", "", [5], ("wind_speed", "km/h")),
        ("wind_m_s", "", [5], ("wind_speed", "m/s")),
        ("WS_ms_Avg", "", [5], ("wind_speed", "m/s")),
        ("windspeedmph", "", [5], ("wind_speed", "mph")),
        ("Wind direction", "", [5], ("wind_direction", "°")),
        ("wind chill", "", [5], None),
        ("Neerslagsom", "", [0], ("rain_total", "mm")),
        ("rain", "mm/hr", [0], ("rain_rate", "mm/h")),
        ("rain_in", "", [0], ("rain", "in")),
        ("rain", "", [0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3, 0], ("rain_total", "mm")),
        ("rain", "", [0, 1, 2, 0] * 9, ("rain", "mm")),
        ("rssi3", "", [-60], ("rssi", "dBm")),
        ("field1", "", [20], None),
    ],
)
def test_infer_quantity_uses_name_unit_and_values(name, unit, values, expected):
    assert infer_quantity(name, unit, values) == expected


def test_infer_quantity_uses_unit_when_name_is_unknown():
    inferred = infer_quantity("field1", "mbar")
    assert (inferred.quantity, inferred.unit) == ("pressure", "hPa")


def test_convert_matches_reference_values():
    assert convert(np.array([32.0, 212]), "temperature", "°F", "K") == pytest.approx([273.15, 373.15])
    assert convert(10, "wind_speed", "m/s", "knots") == pytest.approx(19.438, abs=1e-3)
    assert get_clustering_range("temperature", "°F") == (5, 113)


def test_convert_lists_valid_units_when_unit_belongs_to_another_quantity():
    with pytest.raises(FuzzymoteError, match="choose from km/h"):
        convert(1, "wind_speed", "mm", "km/h")


@pytest.mark.parametrize(
    ("quantity", "unit", "value", "expected"),
    [
        ("temperature", "Deg F", 212, 100),
        ("temperature", "K", 273.15, 0),
        ("wind_speed", "m/s", 10, 36),
        ("rain", "in", 2, 50.8),
        ("humidity", "fraction", 0.5, 50),
    ],
)
def test_to_standard_unit_matches_reference_values(quantity, unit, value, expected):
    assert to_standard_unit(value, quantity, unit) == pytest.approx(expected)
    converted = to_standard_unit(pd.Series([value, np.nan]), quantity, unit)
    assert converted.tolist() == pytest.approx([expected, np.nan], nan_ok=True)


@pytest.mark.parametrize("unit", ["", "°C", "celsius"])
def test_to_standard_unit_returns_input_when_unit_is_standard_or_empty(unit):
    values = np.array([0.1, 21.3])
    assert to_standard_unit(values, "temperature", unit) is values


def test_get_conversion_defaults_to_standard_unit():
    conversion = get_conversion("temperature", "°F")
    assert (conversion.scale, conversion.offset) == pytest.approx((5 / 9, -160 / 9))


def test_get_conversion_matches_convert_for_all_unit_pairs():
    for name, quantity in QUANTITIES.items():
        for from_unit, to_unit in itertools.product(quantity.units, repeat=2):
            scale, offset = get_conversion(name, from_unit, to_unit)
            assert 37.5 * scale + offset == pytest.approx(convert(37.5, name, from_unit, to_unit))


@pytest.mark.parametrize(
    "arguments",
    [("", "°F", "°C"), ("temperature", "", "°F"), ("temperature", "°F", ""), ("rain", "in", "inch")],
)
def test_get_conversion_is_identity_when_argument_is_empty_or_units_are_equal(arguments):
    assert get_conversion(*arguments) == (1, 0)


@pytest.mark.parametrize(
    ("quantity", "unit", "message"),
    [("temprature", "°F", "unknown quantity 'temprature'"), ("rain", "°F", "'°F' is not a unit of rain")],
)
def test_conversion_error_names_invalid_argument(quantity, unit, message):
    with pytest.raises(FuzzymoteError, match=message):
        to_standard_unit(1.0, quantity, unit)
    with pytest.raises(FuzzymoteError, match=message):
        get_conversion(quantity, unit)


def test_clustering_range_lies_within_plausible_range_in_all_units():
    for name, quantity in QUANTITIES.items():
        for unit in quantity.units:
            clustering, plausible = get_clustering_range(name, unit), get_plausible_range(name, unit)
            assert plausible.low <= clustering.low < clustering.high <= plausible.high


def test_clustering_range_covers_continental_weather(shared_data):
    paths = sorted(shared_data.glob("beijing/PRSA*"))[:3]
    recording = read_recording(paths, ["TEMP", "PRES", "WSPM", "RAIN"])
    for channel in recording.channels:
        bounds = get_clustering_range(*recording.infer_quantity(channel))
        assert recording.frame[channel].dropna().between(*bounds).mean() > 0.997


def test_demo_recording_is_complete_within_size_limit():
    recording = read_recording([RECORDING])
    assert recording.channels == ["temperature", "humidity", "wind", "rain"]
    assert [recording.infer_quantity(name).unit for name in recording.channels] == ["°C", "%", "km/h", "mm"]
    assert set(recording.frame["station"]) == set(read_stations(STATIONS)["station"])
    assert np.ptp(recording.frame["time"]) == pd.Timedelta(days=15, minutes=-5)
    assert RECORDING.stat().st_size < 500_000
