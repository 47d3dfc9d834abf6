import pytest

from fuzzymote.deploy.checks import check_device
from fuzzymote.errors import FuzzymoteError
from fuzzymote.hardware.boards import BOARD_DIRECTORY, list_board_names, load_board
from fuzzymote.site.config import load_site
from fuzzymote.site.create import create_example_site
from fuzzymote.site.device_config import build_device_configs
from tests.host.deploy.sites import make_site

DHT = '{ type = "dht22", pin = 4 }'
RAIN = '{ type = "rain_gauge", pin = 26, mm_per_tip = 0.2 }'
SCAN = '{ type = "access_points", channels = { "02:00:00:00:00:01" = "signal" } }'
AWAKE = 'sleep = "none"'


def format_probe(channel, rom=""):
    return f'{{ type = "ds18b20", pin = 4, channel = "{channel}"' + (f', rom = "{rom}" }}' if rom else " }")


def get_error_message(site, name="n"):
    with pytest.raises(FuzzymoteError) as raised:
        check_device(site, name)
    assert "\n" not in str(raised.value)
    return str(raised.value)


@pytest.mark.parametrize("name", sorted(path.stem for path in (BOARD_DIRECTORY / "examples").glob("*.toml")))
def test_example_devices_pass_checks(tmp_path, name):
    site = create_example_site(tmp_path, name, "Europe/Lisbon")
    for device in site.devices:
        check_device(site, device)
    assert set(build_device_configs(site, {})) == set(site.devices)


@pytest.mark.parametrize("name", list_board_names())
def test_board_spec_is_consistent(name):
    board = load_board(name)
    pins = board.pins
    assert {*pins.adc1, *pins.adc2, *pins.input_only, pins.sda, pins.scl} <= set(pins.usable)
    assert not set(pins.usable) & {*pins.flash, *pins.console}
    assert all(hasattr(board, key) or hasattr(board.power, key) for key in board.estimated)


@pytest.mark.parametrize("name", list_board_names())
def test_default_wiring_passes_on_every_board(tmp_path, name):
    sensors = DHT + ', { type = "bmp280", channel = "pressure" }'
    check_device(make_site(tmp_path, sensors, f'board = "{name}"'), "n")


@pytest.mark.parametrize(
    ("sensors", "node", "expected"),
    [
        ('{ type = "battery", pin = 25 }', "", "sensors[0].pin: GPIO 25 is on ADC2"),
        ('{ type = "battery", pin = 25 }', "", "use one of 32-39"),
        ('{ type = "battery", pin = 5 }', 'board = "c3"', "GPIO 5 cannot measure a voltage; use one of 0-4"),
        ('{ type = "dht22", pin = 6 }', "", "GPIO 6 is wired to the flash chip"),
        ('{ type = "dht22", pin = 34 }', "", "GPIO 34 is an input only"),
        ('{ type = "dht22", pin = 12 }', "", "GPIO 12 must be low at reset"),
        ('{ type = "dht22", pin = 24 }', "", "GPIO 24 does not exist on the ESP32"),
        ('{ type = "dht22", pin = 19 }', 'board = "s3"', "serial port or USB"),
        (RAIN.replace("26", "0"), AWAKE, "GPIO 0 must be high at reset"),
        (f"{DHT}, {RAIN.replace('26', '4')}", AWAKE, "[1].pin: GPIO 4 is also devices.n.sensors[0].pin"),
        ('{ type = "sht3x", sda = 4, scl = 4 }', "", "give each line its own pin"),
        (
            '{ type = "sht3x", channel = "humidity" }, { type = "sht4x", channel = "temperature" }',
            "",
            "sensors[1].address: 0x44 is also",
        ),
        (
            '{ type = "sht3x" }, { type = "bmp280", channel = "pressure", sda = 22, scl = 21 }',
            "",
            "give each its own pin",
        ),
        (RAIN, "", 'devices.n.sleep is "light", but for its rain_gauge sleep would lose its pulses'),
        (RAIN.replace("26", "4, debounce_ms = 0"), f'{AWAKE}\nboard = "c3"', "the ESP32-C3 has none"),
        (f"{RAIN}, {SCAN}", AWAKE, "would miss pulses"),
        (DHT, 'sample_period = "1s"', "devices.n.sample_period is too short for the dht22"),
        (DHT, 'sample_period = "2s"\nsleep = "deep"', "devices.n.sleep: deep sleep needs"),
        (DHT, 'link = "serial"', "devices.n.link: a serial link leads to the host"),
        (DHT, 'link = "wifi"', "needs wifi_ssid"),
        (DHT, 'board = "esp8266"', "devices.n.board: unknown board 'esp8266'"),
        ('{ type = "battery", pin = 34 }, { type = "battery", pin = 35 }', "", "a second battery"),
        ('{ type = "tags", channels = { h = "signal" } }', AWAKE, "h sends no beacons"),
        ('{ type = "tags", channels = { h = "signal" } }', "", "a sleeping board hears no beacons"),
        ('{ type = "custom", file = "gone.py", channel = "level" }', "", "sensors[0].file: there is no"),
    ],
)
def test_invalid_device_error_names_key(tmp_path, sensors, node, expected):
    assert expected in get_error_message(make_site(tmp_path, sensors, node))


@pytest.mark.parametrize(
    ("keys", "expected"),
    [('link = "espnow"', "devices.lone.link: the host cannot receive")],
)
def test_espnow_link_is_rejected_when_node_has_no_head(tmp_path, keys, expected):
    assert expected in get_error_message(make_site(tmp_path, more=f"[devices.lone]\nid = 3\n{keys}"), "lone")


def test_adc2_is_allowed_when_radio_is_off(tmp_path):
    device_table = '[devices.lone]\nid = 3\nsensors = [{ type = "battery", pin = 25 }]'
    check_device(make_site(tmp_path, more=device_table), "lone")


def test_ds18b20_probes_share_pin_only_with_distinct_roms(tmp_path):
    channels = 'top = { quantity = "temperature" }\nbottom = { quantity = "temperature" }'
    top, bottom = format_probe("top", "28ff641e0f000034"), format_probe("bottom", "28-FF-64-1E-0F-00-01-6A")
    check_device(make_site(tmp_path, f"{top}, {bottom}", channels=channels), "n")
    assert "its own rom" in get_error_message(
        make_site(tmp_path, f"{top}, {format_probe('bottom')}", channels=channels)
    )


def test_invalid_wifi_password_is_rejected_without_being_printed(tmp_path):
    site = make_site(tmp_path, DHT, 'link = "wifi"')
    secrets = tmp_path / "secrets.toml"
    text = secrets.read_text().replace('wifi_ssid = ""', 'wifi_ssid = "home"')
    secrets.write_text(text.replace('wifi_password = ""', 'wifi_password = "hunter2"'))
    for name in ("n", "h"):
        assert "wifi_password must have 8" in get_error_message(site, name)
        assert "hunter2" not in get_error_message(site, name)


@pytest.mark.parametrize(
    ("source", "expected"),
    [("def reed():\n    return 1\n", "did you mean 'reed'?"), ("x = 1\ndef read(:\n", "user.py, line 2")],
)
def test_custom_sensor_file_must_define_function(tmp_path, source, expected):
    site = make_site(tmp_path, '{ type = "custom", file = "user.py", channel = "level" }')
    (tmp_path / "user.py").write_text(source)
    assert expected in get_error_message(site)


def make_site_with_nodes(site_directory, node_count, network=""):
    more = "".join(f'[devices.n{index}]\nid = {index + 3}\nhead = "h"\n' for index in range(node_count - 1))
    return make_site(site_directory, more=more, network=network)


def test_head_member_count_is_limited_by_heap(tmp_path):
    check_device(make_site_with_nodes(tmp_path, 50), "h")
    assert "devices.h has 200 nodes" in get_error_message(make_site_with_nodes(tmp_path, 200), "h")
    path = tmp_path / "site.toml"
    path.write_text(path.read_text().replace('role = "head"', 'role = "head"\nboard = "s3"'))
    check_device(load_site(tmp_path), "h")


def test_window_is_rejected_when_spool_exceeds_flash(tmp_path):
    site = make_site_with_nodes(tmp_path, 40, 'sample_period = "1s"\nforward_readings = true')
    assert "shorten network.window" in get_error_message(site, "h")
