"""The compiled drivers on real MicroPython, from site.toml to counts, over the mock chips."""

import json
import os
import random
import struct
import subprocess
from pathlib import Path

import pytest

import fuzzymote
import fuzzymote_math
from fuzzymote.deploy.build.crosscompile import compile_module, get_host_arch
from fuzzymote.deploy.build.interpreter import find_micropython
from fuzzymote.hardware.sensor_catalogue import load_sensor_types
from fuzzymote.site.sensors import build_sensor_settings, find_driver_modules
from tests.host.deploy.sites import WEATHER, make_site

MOCKS_DIRECTORY = Path(fuzzymote.__file__).parent / "emulate" / "mocks"
NO_SLEEP = 'sleep = "none"'

# Time advances only when a script advances it, and its ticks wrap as a board's do.
_PRELUDE = """
import json, sys

class time:
    now_ms = (1 << 30) - 1000
    ticks_ms = lambda: time.now_ms % (1 << 30)
    ticks_diff = lambda new, old: (new - old + (1 << 29)) % (1 << 30) - (1 << 29)
    time = lambda: 0

sys.modules["time"] = time
import peripherals, peripherals_chips as chips
sys.modules["machine"] = peripherals
from fuzzymote_firmware.sensors import open_sensors
from fuzzymote_math.counts import MISSING

class radio:
    pass

world = chips.world
settings, steps = json.loads(sys.stdin.readline())

def take_sample(delay_ms=60000):
    time.now_ms += delay_ms
    time.now_ms += sensors.start_conversions()
    counts = [MISSING] * len(steps)
    failed_count = sensors.read(0, counts)
    values = {name: count * step for (name, step), count in zip(steps, counts) if count != MISSING}
    if failed_count:
        values["failed"] = failed_count
    print_json(values)

def print_json(value):
    print(json.dumps(value))
"""


@pytest.fixture
def run_script(tmp_path):
    """A function that runs `setup`, opens `sensors`, runs `script` and returns the JSON values printed."""

    def run_script(sensors, script, setup="", omitted_module="", **site_options):
        site = make_site(tmp_path, sensors, **site_options)
        counts_path = Path(fuzzymote_math.__file__).with_name("counts.py")
        for module, source in {
            **find_driver_modules(site, "n"),
            "fuzzymote_math.counts": counts_path,
        }.items():
            path = tmp_path / "lib" / module.replace(".", "/")
            path = path / "__init__.mpy" if source.name == "__init__.py" else path.with_suffix(".mpy")
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.stem != omitted_module:
                path.write_bytes(compile_module(source, get_host_arch()))
        steps = [(name, channel.step) for name, channel in site.channels.items()]
        code = f"{_PRELUDE}\n{setup}\nsensors = open_sensors(settings, radio)\n{script}"
        process = subprocess.run(
            [find_micropython(), "-c", code],
            input=json.dumps([{"sensors": build_sensor_settings(site, "n")}, steps]) + "\n",
            env={**os.environ, "MICROPYPATH": f"{tmp_path / 'lib'}:{MOCKS_DIRECTORY}"},
            capture_output=True,
            text=True,
            timeout=20,
        )
        if process.returncode:
            raise RuntimeError(process.stdout + process.stderr)
        return [json.loads(line) for line in process.stdout.splitlines()]

    return run_script


def approximate_samples(*samples, tolerance=1e-6):
    return [pytest.approx(sample, abs=tolerance, rel=2e-7) for sample in samples]


@pytest.mark.parametrize("chip", ["dht11", "dht22", "ds18b20", "bme280", "bmp280", "sht3x", "sht4x"])
def test_driver_reads_current_values_after_reconnection(run_script, chip):
    wiring = "sda = 4" if "sda" in load_sensor_types()[chip].keys else "pin = 4"
    script = """
take_sample()
world.unplugged.clear()
take_sample()
world.fixed["temperature"] = -7.5
take_sample()
world.unplugged.add(4)
take_sample()
"""
    setup = (
        'world.unplugged.add(4); world.fixed.update({"temperature": 21.5, "humidity": 40, "pascals": 98765})'
    )
    true_values = {"temperature": 21.5, "humidity": 40, "pressure": 987.65}
    outputs = {output.name: true_values[output.name] for output in load_sensor_types()[chip].outputs}
    expected = approximate_samples(
        {"failed": 1}, outputs, outputs | {"temperature": -7.5}, {"failed": 1}, tolerance=0.011
    )
    assert run_script(f'{{ type = "{chip}", {wiring} }}', script, setup) == expected


@pytest.mark.parametrize(
    ("chip", "frames"),
    [
        (
            "dht22",
            {
                "028c015fee": {"humidity": 65.2, "temperature": 35.1},  # the AM2302 datasheet's two examples
                "028c806573": {"humidity": 65.2, "temperature": -10.1},
                "028cff9b28": {"humidity": 65.2, "temperature": -10.1},  # two's complement
                "028c015fef": {"failed": 1},
                "0000000000": {"failed": 1},
                "3500180451": {"failed": 1},  # a DHT11 called a DHT22
            },
        ),
        (
            "dht11",
            {
                "3500180451": {"humidity": 53, "temperature": 24.4},
                "35000a81c0": {"humidity": 53, "temperature": -10.1},
                "028c015fee": {"failed": 1},  # a DHT22 called a DHT11
            },
        ),
    ],
)
def test_dht_driver_decodes_or_rejects_frames(run_script, chip, frames):
    script = f"import dht\nfor frame in {list(frames)}:\n dht.frames[4] = bytes.fromhex(frame); take_sample()"
    printed = run_script(f'{{ type = "{chip}", pin = 4 }}', script, node='sample_period = "5s"')
    assert printed == approximate_samples(*frames.values())


def test_ds18b20_driver_matches_datasheet_table(run_script):
    celsius_by_raw = {0x07D0: 125, 0x0550: 85, 0x0191: 25.0625, 0x00A2: 10.125, 0x0008: 0.5, 0: 0}
    celsius_by_raw |= {0xFFF8: -0.5, 0xFF5E: -10.125, 0xFE6F: -25.0625, 0xFC90: -55}
    scratchpads = [
        struct.pack("<H", raw) + b"\x4b\x46\x7f\xff" + bytes([16 - raw % 16, 16, 0]) for raw in celsius_by_raw
    ]
    script = f"""
import ds18x20
ds18x20.DS18X20.convert_temp = lambda self: None
for scratchpad in {scratchpads} + [ds18x20.POWER_ON, bytes(9), bytes.fromhex("32004b46ffff0c106b")]:
    ds18x20.scratchpads[4] = scratchpad
    take_sample()
"""
    printed = run_script('{ type = "ds18b20", pin = 4 }', script, channels=WEATHER.replace("0.01", "0.0001"))
    assert printed == approximate_samples(
        *({"temperature": value} for value in celsius_by_raw.values()), *[{"failed": 1}] * 3
    )


def test_ds18b20_requires_rom_when_bus_has_several_probes(run_script):
    setup = 'import onewire; onewire.roms[4] = [b"(aaaaaaa", b"(bbbbbbb"]; world.fixed["temperature"] = 3'
    printed = run_script(
        '{ type = "ds18b20", pin = 4 }', "take_sample(); print_json(str(sensors.slots[0].fault))", setup
    )
    assert printed == [{"failed": 1}, "set rom to one of 2861616161616161 2862626262626262"]
    selected_probe = '{ type = "ds18b20", pin = 4, rom = "2862626262626262" }'
    assert run_script(selected_probe, "take_sample()", setup) == approximate_samples({"temperature": 3})


def compute_reference_humidity(raw, t_fine, h1, h2, h3, h4, h5, h6):
    """Apply the BME280 datasheet's 32-bit integer compensation, which the driver does not use."""
    delta_t = t_fine - 76800
    value = ((raw << 14) - (h4 << 20) - h5 * delta_t + 16384) >> 15
    value *= ((((delta_t * h6 >> 10) * ((delta_t * h3 >> 11) + 32768) >> 10) + 2097152) * h2 + 8192) >> 14
    value -= ((value >> 15) ** 2 >> 7) * h1 >> 4
    return (min(max(value, 0), 419430400) >> 12) / 1024


def test_bme280_driver_matches_datasheet_example(run_script):
    calibration = struct.pack(
        "<HhhHhhhhhhhh", 27504, 26435, -1000, 36477, -10685, 3024, 2855, 140, -7, 15500, -14600, 6000
    )
    randint = random.Random(1).randint
    cases = [
        (
            randint(15000, 45000),
            75,
            randint(340, 380),
            randint(0, 9),
            randint(280, 350),
            randint(-60, 60),
            randint(-40, 40),
        )
        for _ in range(30)
    ]
    registers = [
        (
            struct.pack("<hBbBbb", h2, h3, h4 >> 4, h4 & 15 | (h5 & 15) << 4, h5 >> 4, h6),
            (415148 << 4).to_bytes(3) + (519888 << 4).to_bytes(3) + raw.to_bytes(2),
        )
        for raw, _, h2, h3, h4, h5, h6 in cases
    ]
    setup = f"chip = chips.get_i2c_chip(21, 0x76); chip.registers[0x88:0xA2] = {calibration + bytes([0, 75])}"
    script = f"""
for calibration, raw in {registers}:
    chip.registers[0xE1:0xE8] = calibration
    chip.convert_measurement = lambda: raw
    take_sample()
"""
    for sample, (raw, *humidity_calibration) in zip(
        run_script('{ type = "bme280" }', script, setup), cases, strict=True
    ):
        assert sample["temperature"] == pytest.approx(25.08)
        assert sample["pressure"] == pytest.approx(1006.5327, abs=0.0002)
        assert sample["humidity"] == pytest.approx(
            compute_reference_humidity(raw, 128422, *humidity_calibration), abs=0.02
        )


def test_bme280_fault_names_bmp280_when_chip_id_differs(run_script):
    setup = "chips.get_i2c_chip(21, 0x76).registers[0xD0] = 0x58"
    printed = run_script(
        '{ type = "bme280" }', "take_sample(); print_json(str(sensors.slots[0].fault))", setup
    )
    assert printed == [{"failed": 1}, "it is a bmp280"]


@pytest.mark.parametrize(("chip", "humidity"), [("sht3x", 74.58), ("sht4x", 87.23)])
def test_sht_driver_matches_datasheet_example(run_script, chip, humidity):
    """The CRC of 0xBEEF is 0x92, and 0xBEEF is 0.745846 of the full scale."""
    script = """
for reply in ("beef92beef92", "beef92beef93", "000000000000"):
    chips.Sht.read = lambda self, size: bytes.fromhex(reply)
    take_sample()
"""
    expected = approximate_samples({"temperature": 85.52, "humidity": humidity}, {"failed": 1}, {"failed": 1})
    assert run_script(f'{{ type = "{chip}" }}', script) == expected


def test_calibration_applies_in_channel_unit(run_script):
    channels = (
        'air = { quantity = "temperature", unit = "deg F" }\nhumidity = { unit = "fraction", range = [0, 1] }'
    )
    sensor = (
        '{ type = "dht22", pin = 4, gain = { air = 1.1 }, offset = { temperature = -2, humidity = 0.05 } }'
    )
    setup = 'world.fixed.update({"temperature": 20, "humidity": 40})'
    assert run_script(sensor, "take_sample()", setup, channels=channels) == approximate_samples(
        {"air": 68 * 1.1 - 2, "humidity": 0.45}
    )


def test_adc_values_are_scaled_unless_saturated(run_script):
    sensors = (
        '{ type = "adc", pin = 34, channel = "level", gain = -40, offset = 100 },'
        '{ type = "battery", pin = 35, offset = 0.05 }'
    )
    script = 'for world.fixed["volts"] in (1.9, 3.3):\n take_sample(); print_json(sensors.read_battery_mv())'
    assert run_script(sensors, script) == approximate_samples({"level": 24}, 3850, {"failed": 2}, 0)


def test_battery_without_channel_produces_no_sample(run_script):
    script = 'world.fixed["volts"] = 2; take_sample(); print_json(sensors.read_battery_mv())'
    assert run_script('{ type = "battery", pin = 35 }', script) == [{"failed": -1}, 4000]


_PULSE_SETUP = """
def pulse_pin(pin, pulse_count, period_ms):
    for level in (0, 1) * pulse_count:
        for bounce_level in (level, 1 - level, level, 1 - level, level):
            peripherals.Pin(pin).value(bounce_level)
        time.now_ms += period_ms // 2
"""
_PULSE_SENSORS = """
{ type = "anemometer", pin = 27, kmh_per_hz = 2.4 },
{ type = "rain_gauge", pin = 26, mm_per_tip = 0.2794 },
"""


def test_debounced_pulses_give_wind_speed_and_rain_amount(run_script):
    script = """
take_sample(0)
time.now_ms += 100; pulse_pin(27, 500, 20); pulse_pin(26, 3, 300); take_sample(9000)
take_sample()
for _ in range(7):
    take_sample(86400000)
pulse_pin(26, 1, 300); take_sample()
"""
    calm = {"wind": 0, "rain": 0}
    expected = approximate_samples({}, {"wind": 60, "rain": 0.8382}, *[calm] * 8, {"wind": 0, "rain": 0.2794})
    assert run_script(_PULSE_SENSORS, script, _PULSE_SETUP, node=NO_SLEEP) == expected


def test_pulse_count_survives_new_settings_unless_sensor_is_removed(run_script):
    script = """
time.now_ms += 100; pulse_pin(26, 2, 300)
sensors = open_sensors(json.loads(json.dumps(settings)), radio)
pulse_pin(26, 1, 300); take_sample()
print_json(open_sensors({"sensors": []}, radio))
pulse_pin(26, 5, 300)
sensors = open_sensors(settings, radio)
take_sample()
"""
    expected = [*approximate_samples({"wind": 0, "rain": 0.8382}), None, {"wind": 0, "rain": 0}]
    assert run_script(_PULSE_SENSORS, script, _PULSE_SETUP, node=NO_SLEEP) == expected


def test_hardware_counter_is_used_when_debounce_is_zero(run_script):
    sensor = '{ type = "pulses", pin = 27, debounce_ms = 0, channels = { rate = "level" }, gain = 0.01 }'
    assert run_script(
        sensor, "take_sample()", 'world.fixed["hertz"] = 2500', node=NO_SLEEP
    ) == approximate_samples({"level": 25})


def test_absent_access_point_reads_as_unheard_unless_scan_fails(run_script):
    sensor = '{ type = "access_points", channels = { "02:00:00:00:00:0A" = "signal" }, offset = 3 }'
    script = """
radio.scan_access_points = lambda: {b"\\2\\0\\0\\0\\0\\n": -61, b"other!": -20}; take_sample()
radio.scan_access_points = lambda: {b"other!": -20}; take_sample()
radio.scan_access_points = lambda: open("no such file"); take_sample()
"""
    assert run_script(sensor, script) == [{"signal": -58}, {"signal": -100}, {"failed": 1}]


def test_tag_receiver_resumes_listening_after_new_settings(run_script):
    setup = """
calls = []
radio.start_listening = lambda: calls.append(1)
radio.get_beacon_rssi = lambda tag_id, max_age_ms: {1: -70}[tag_id]
"""
    script = """
take_sample(); take_sample()
radio.get_beacon_rssi = lambda tag_id, max_age_ms: None; take_sample()
calls.clear(); open_sensors(settings, radio); print_json(calls)
"""
    printed = run_script('{ type = "tags", channels = { h = "signal" } }', script, setup, node=NO_SLEEP)
    assert printed == [{}, {"signal": -70}, {"signal": -100}, [1]]


def test_custom_function_results_are_validated(run_script, tmp_path):
    (tmp_path / "tank.py").write_text(
        "results = [(1.5, 2), (None, 2), None, (float('nan'), 2), (1e9, 2), 3, ('a', 2), 0]\n"
        "def read_levels():\n    return results.pop(0)\n"
    )
    sensor = '{ type = "custom", file = "tank.py", function = "read_levels", '
    sensor += 'channels = ["level", "wind"], gain.wind = 2 }'
    partly_failed, failed = {"wind": 4, "failed": 1}, {"failed": 1}
    expected = approximate_samples(
        {"level": 1.5, "wind": 4},
        {"wind": 4},
        {},
        partly_failed,
        partly_failed,
        failed,
        failed,
        failed,
        failed,
    )
    assert run_script(sensor, "for _ in range(9): take_sample()") == expected


def test_custom_sensor_read_fails_when_import_fails(run_script, tmp_path):
    (tmp_path / "tank.py").write_text("import a_library_that_is_not_there\ndef read(): return 1\n")
    sensors = '{ type = "custom", file = "tank.py", channel = "level" }, { type = "ds18b20", pin = 4 }'
    expected = {"temperature": 3, "failed": 1}
    assert run_script(
        sensors, "take_sample(); take_sample()", 'world.fixed["temperature"] = 3'
    ) == approximate_samples(expected, expected)


@pytest.mark.parametrize("omitted_module", ["custom", "user_tank"])
def test_missing_driver_error_requests_flash(run_script, tmp_path, omitted_module):
    (tmp_path / "tank.py").write_text("def read(): return 1\n")
    with pytest.raises(RuntimeError, match="ValueError: no custom driver; flash this board again"):
        run_script(
            '{ type = "custom", file = "tank.py", channel = "level" }', "", omitted_module=omitted_module
        )
