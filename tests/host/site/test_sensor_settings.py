"""Translation of the sensors in site.toml into driver settings."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fuzzymote.deploy.build.crosscompile import compile_module
from fuzzymote.errors import FuzzymoteError
from fuzzymote.hardware import sensor_catalogue
from fuzzymote.hardware.sensor_catalogue import load_sensor_types
from fuzzymote.site.sensors import build_sensor_settings, find_driver_modules, parse_device_sensors
from tests.host.deploy.sites import make_site

TWO_TEMPERATURE_CHANNELS = (
    'air = { quantity = "temperature" }\nsoil = { quantity = "temperature" }\nrh = { quantity = "humidity" }'
)


def get_output_channels(site):
    return [
        {mapping.output.name: mapping.channel for mapping in sensor.mappings}
        for sensor in parse_device_sensors(site, "n")
    ]


def test_output_maps_to_channel_by_name_or_unique_quantity(tmp_path):
    channels = TWO_TEMPERATURE_CHANNELS.replace("air", "temperature")
    site = make_site(tmp_path, '{ type = "BME280" }', channels=channels)
    assert get_output_channels(site) == [{"temperature": "temperature", "humidity": "rh"}]


def test_explicit_channels_select_or_drop_outputs(tmp_path):
    sensors = (
        '{ type = "sht3x", channels = { temperature = "air", humidity = "" } },'
        '{ type = "ds18b20", pin = 4, channel = "soil" }, { type = "dht22", pin = 5, channel = "rh" }'
    )
    expected = [{"temperature": "air"}, {"temperature": "soil"}, {"humidity": "rh"}]
    assert get_output_channels(make_site(tmp_path, sensors, channels=TWO_TEMPERATURE_CHANNELS)) == expected


def test_output_requires_explicit_channel_when_ambiguous(tmp_path):
    with pytest.raises(FuzzymoteError, match="could go to air or soil"):
        build_sensor_settings(
            make_site(tmp_path, '{ type = "dht22", pin = 4 }', channels=TWO_TEMPERATURE_CHANNELS), "n"
        )


@pytest.mark.parametrize(
    ("sensors", "message"),
    [
        (
            '{ type = "dth22", pin = 4 }',
            "sensors[0].type: no sensor is called 'dth22'; did you mean 'dht22'?",
        ),
        ("{ pin = 4 }", "sensors[0].type: it is missing"),
        ('{ type = "dht22" }', "sensors[0].pin is missing"),
        ('{ type = "dht22", pin = "D4" }', "give the GPIO's number"),
        ('{ type = "dht22", pin = 4, ofset = 1 }', "unknown key devices.n.sensors[0].ofset; did you mean"),
        ('{ type = "dht22", pin = 4, offset = 1 }', "as in { temperature = 1 }"),
        ('{ type = "dht22", pin = 4, offset = { temp = 1 } }', "fills no 'temp'"),
        ('{ type = "ds18b20", pin = 4, gain = 0 }', "gain is 0"),
        ('{ type = "ds18b20", pin = 4, gain = nan }', "give a number"),
        ('{ type = "ds18b20", pin = 4, channel = "wind" }', "channel wind holds wind_speed"),
        ('{ type = "ds18b20", pin = 4, channel = "temprature" }', "did you mean 'temperature'?"),
        ('{ type = "ds18b20", pin = 4 }, { type = "sht4x" }', "fills the channel temperature, as does"),
        ('{ type = "dht22", pin = 6 }', "wired to the flash chip"),
        ('{ type = "rain_gauge", pin = 4, mm_per_tip = 1 }', "sleep would lose its pulses"),
        ('{ type = "sht4x", address = 44 }', "must be 0x44 or"),
        ('{ type = "adc", pin = 34 }', "no channel takes its voltage"),
        ('{ type = "adc", pin = 34, channel = "humidity" }', "add gain and offset"),
        ('{ type = "access_points", channels = { home = "signal" } }', "'home' is no BSSID"),
        ('{ type = "custom", file = "a b.py", channel = "level" }', "with a plain name"),
    ],
)
def test_sensor_error_names_key(tmp_path, sensors, message):
    with pytest.raises(FuzzymoteError) as exception_info:
        build_sensor_settings(make_site(tmp_path, sensors), "n")
    assert message in str(exception_info.value)


def test_driver_options_are_unchanged_when_counter_factor_changes(tmp_path):
    gauges = [f'{{ type = "rain_gauge", pin = 4, mm_per_tip = {mm_per_tip} }}' for mm_per_tip in (0.2, 0.3)]
    [(old_options, [old_output])], [(new_options, [new_output])] = (
        build_sensor_settings(make_site(tmp_path, gauge, 'sleep = "none"'), "n") for gauge in gauges
    )
    assert old_options == new_options
    assert [scale for _, _, scale, *_ in (old_output, new_output)] == [2000, 3000]


def test_driver_modules_include_only_drivers_in_use(tmp_path):
    (tmp_path / "my-level.py").write_text("def read():\n    return 1\n")
    site = make_site(
        tmp_path, '{ type = "sht4x" }, { type = "custom", file = "my-level.py", channel = "level" }'
    )
    names = {name.removeprefix("fuzzymote_firmware.") for name in find_driver_modules(site, "n")}
    assert names == {"sensors", "sensors.sht", "sensors.custom", "sensors.user_my_level"}


def test_documented_single_file_driver_defines_sensor_type(tmp_path, monkeypatch):
    manual_text = (Path(__file__).parents[3] / "docs" / "sensors.md").read_text(encoding="utf-8")
    (tmp_path / "bh1750.py").write_text(
        manual_text.rpartition("```python\n")[2].partition("```")[0], encoding="utf-8"
    )
    monkeypatch.setattr(sensor_catalogue, "DRIVER_DIRECTORY", tmp_path)
    monkeypatch.setattr("fuzzymote.site.sensors.load_sensor_types", load_sensor_types.__wrapped__)
    site = make_site(tmp_path, '{ type = "bh1750" }', channels='sun = { quantity = "light", step = 0.1 }')
    [[options, [row]]] = build_sensor_settings(site, "n")
    assert options == {"type": "bh1750", "driver": "bh1750", "sda": 21, "scl": 22, "address": 0x23}
    value_index, channel_index, scale, offset, *_ = row
    assert (value_index, channel_index, scale, offset) == (0, 0, 10, 0)
    assert compile_module(tmp_path / "bh1750.py", "rv32imc")


_STRINGS = st.sampled_from(["", "level", "temperature", "signal", "h", "a.py", "02:00:00:00:00:01"])
_VALUES = st.recursive(
    st.one_of(_STRINGS, st.integers(-1, 130), st.floats(), st.booleans()),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_STRINGS, inner, max_size=2),
    max_leaves=3,
)


@pytest.mark.parametrize("name", load_sensor_types())
@given(data=st.data())
def test_arbitrary_entry_gives_settings_or_error_with_key_path(tmp_path, name, data):
    site = make_site(tmp_path, "{}", 'sleep = "none"')
    keys = [*load_sensor_types()[name].keys, "channel", "channels", "gain", "offset"]
    entry = site.devices["n"].sensors[0]
    required_options = {"pin": 4, "kmh_per_hz": 2, "mm_per_tip": 1, "file": "a.py"}
    entry |= {key: value for key, value in required_options.items() if key in keys}
    entry |= data.draw(st.dictionaries(st.sampled_from(keys), _VALUES, max_size=2)) | {"type": name}
    try:
        [(options, _)] = build_sensor_settings(site, "n")
        assert options["type"] == name
    except FuzzymoteError as error:
        assert "devices.n.sensors[0]" in str(error)
