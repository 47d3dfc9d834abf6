"""Checks that sensors can work on their device. They run at a flash and before settings are sent."""

from collections.abc import Iterable

from fuzzymote.errors import FuzzymoteError
from fuzzymote.hardware.boards import BoardSpec
from fuzzymote.hardware.sensor_catalogue import PIN_KINDS
from fuzzymote.site.config import Site
from fuzzymote.site.sensor_channels import Sensor


def check_sensors(site: Site, device_name: str, board: BoardSpec, sensors: list[Sensor]) -> None:
    """Raise FuzzymoteError if `sensors` conflict with each other, `board`, or `device_name` in `site`."""
    has_radio_link = site.devices[device_name].link != "serial" or bool(site.get_members(device_name))
    _check_pins(board, sensors, has_radio_link or any(sensor.kind.radio for sensor in sensors))
    for sensor in sensors:
        _check_timing(site, device_name, sensor, sensors)
    if len(batteries := [sensor for sensor in sensors if "millivolts" in sensor.options]) > 1:
        raise FuzzymoteError(f'{batteries[1].key_path} is a second battery; make it type = "adc"')


def _check_timing(site: Site, device_name: str, sensor: Sensor, sensors: list[Sensor]) -> None:
    device, kind = site.devices[device_name], sensor.kind
    if (period_s := site.get_sample_period_s(device_name)) < kind.min_period:
        key_path = f"devices.{device_name}" if device.sample_period else "network"
        raise FuzzymoteError(
            f"{key_path}.sample_period is too short for the {sensor.type} of {device_name}; "
            f"raise it from {period_s}s to {kind.min_period}s or more"
        )
    if kind.stays_awake and device.sleep != "none":
        raise FuzzymoteError(
            f'devices.{device_name}.sleep is "{device.sleep}", but for its {sensor.type} {kind.stays_awake}; '
            'set sleep = "none"'
        )
    if kind.radio == "scan":
        missed_events = ["its nodes' requests"] if site.get_members(device_name) else []
        missed_events += ["beacons" for other in sensors if other.kind.radio == "listen"]
        missed_events += ["pulses" for other in sensors if other.options.get("debounce_ms")]
        if missed_events:
            raise FuzzymoteError(
                f"{sensor.key_path}: {device_name} would miss {missed_events[0]} during each 2 s scan; "
                "scan on another board"
            )
        if sensor is not next(other for other in sensors if other.kind.radio == "scan"):
            raise FuzzymoteError(
                f"{sensor.key_path} would scan a second time; list every BSSID in one sensor"
            )


def _check_pins(board: BoardSpec, sensors: list[Sensor], is_radio_used: bool) -> None:
    pin_users: dict[int, list[tuple[Sensor, str]]] = {}
    for sensor in sensors:
        for key, spec in sensor.kind.keys.items():
            if spec.kind not in PIN_KINDS:
                continue
            pin, unusable_pins = sensor.options[key], _find_unusable_pins(board, sensor, key, is_radio_used)
            if pin in unusable_pins or pin not in board.pins.usable:
                reason = unusable_pins.get(pin, f"does not exist on the {board.chip}")
                free_pins = [
                    candidate
                    for candidate in board.pins.usable
                    if candidate not in unusable_pins and candidate not in pin_users
                ]
                raise FuzzymoteError(
                    f"{sensor.key_path}.{key}: GPIO {pin} {reason}; "
                    f"use one of {_format_pin_ranges(free_pins)}"
                )
            for other_sensor, other_key in pin_users.setdefault(pin, []):
                _check_shared_pin(sensor, key, other_sensor, other_key)
            pin_users[pin].append((sensor, key))
        if sensor.options.get("counter", -1) >= board.pulse_counters:
            raise FuzzymoteError(
                f"{sensor.key_path}.debounce_ms = 0 takes a hardware counter, and the {board.chip} has "
                f"{board.pulse_counters or 'none'}; set it to 1 or more"
            )


def _find_unusable_pins(board: BoardSpec, sensor: Sensor, key: str, is_radio_used: bool) -> dict[int, str]:
    """Return the reason for each pin that the option `key` may not use. Later reasons take precedence."""
    pins, is_analogue = board.pins, sensor.kind.keys[key].kind == "adc"
    can_idle_low = is_analogue or "debounce_ms" in sensor.options
    restrictions = [
        (pins.high_at_boot if can_idle_low else (), "must be high at reset, or the board does not start"),
        (pins.low_at_boot, "must be low at reset, or the board does not start"),
        (() if is_analogue else pins.input_only, "is an input only, with no pull-up"),
        (pins.adc2 if is_analogue and is_radio_used else (), "is on ADC2, which fails while the radio is on"),
        (set(pins.usable) - {*pins.adc1, *pins.adc2} if is_analogue else (), "cannot measure a voltage"),
        (pins.console, "carries the board's serial port or USB"),
        (pins.flash, "is wired to the flash chip"),
    ]
    return {pin: reason for restricted_pins, reason in restrictions for pin in restricted_pins}


def _check_shared_pin(sensor: Sensor, key: str, other_sensor: Sensor, other_key: str) -> None:
    options, other_options, spec = sensor.options, other_sensor.options, sensor.kind.keys[key]
    conflict = f"{sensor.key_path}.{key}: GPIO {options[key]} is also {other_sensor.key_path}.{other_key}"
    bus_lines = ("sda", "scl")
    if spec.kind in bus_lines and all(options[line] == other_options.get(line) for line in bus_lines):
        if key != other_key:
            raise FuzzymoteError(f"{conflict}; give each line its own pin")
        if options["address"] == other_options["address"]:
            raise FuzzymoteError(
                f"{sensor.key_path}.address: {options['address']:#x} is also that of {other_sensor.key_path} "
                "on the same bus; set the chip to its other address, or give it other pins"
            )
    elif not (spec.shared_by and sensor.type == other_sensor.type):
        raise FuzzymoteError(f"{conflict}; give each its own pin")
    elif len({"", options[spec.shared_by], other_options[spec.shared_by]}) < 3:
        raise FuzzymoteError(f"{conflict}; to share a pin, give each sensor its own {spec.shared_by}")


def _format_pin_ranges(pins: Iterable[int]) -> str:
    """Format the ascending `pins` as in "0-4, 7"."""
    ranges: list[list[int]] = []
    for pin in pins:
        if ranges and pin == ranges[-1][-1] + 1:
            ranges[-1][1:] = [pin]
        else:
            ranges.append([pin])
    return ", ".join("-".join(map(str, endpoints)) for endpoints in ranges)
