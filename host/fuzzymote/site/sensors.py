"""Translation of the sensors in site.toml into the settings and modules of a board's drivers."""

from pathlib import Path
from typing import Any

from fuzzymote.errors import FuzzymoteError, format_suggestion
from fuzzymote.hardware.boards import BoardSpec, load_board
from fuzzymote.hardware.sensor_catalogue import DRIVER_DIRECTORY, SensorType, load_sensor_types
from fuzzymote.hardware.sensor_options import parse_hex_address, parse_option
from fuzzymote.site.config import Site
from fuzzymote.site.sensor_channels import ChannelMapping, Sensor, build_channel_mappings
from fuzzymote.site.sensor_checks import check_sensors
from fuzzymote_math.counts import MAX_COUNT, MISSING, to_count
lazy from fuzzymote_math.protocol.settings_schema import SensorEntry, SensorOutput

__all__ = [
    "Sensor",
    "build_sensor_settings",
    "find_driver_modules",
    "load_device_board",
    "parse_device_sensors",
]

_DRIVER_PACKAGE = "fuzzymote_firmware.sensors"
_OUTPUT_KEYS = ("channel", "channels", "gain", "offset")
_BSSID_BYTES = 6
# A tag times out after 2.5 of its sample periods, when two consecutive beacons have been lost.
_TAG_TIMEOUT_MS_PER_S = 2500


def load_device_board(site: Site, device_name: str) -> BoardSpec:
    """Return the board of `device_name` in `site`."""
    try:
        return load_board(site.get_device(device_name).board)
    except FuzzymoteError as error:
        raise FuzzymoteError(f"devices.{device_name}.board: {error}") from None


def parse_device_sensors(site: Site, device_name: str) -> list[Sensor]:
    """Return the sensors of `device_name` in `site`. Raise FuzzymoteError if an entry is invalid."""
    sensors: list[Sensor] = []
    sensor_types_by_channel: dict[str, str] = {}
    for index, entry in enumerate(site.get_device(device_name).sensors):
        sensor = _parse_sensor(site, device_name, entry, f"devices.{device_name}.sensors[{index}]")
        if sensor.options.get("debounce_ms") == 0:
            sensor.options["counter"] = sum("counter" in previous.options for previous in sensors)
        for mapping in sensor.mappings:
            if other_type := sensor_types_by_channel.get(mapping.channel):
                raise FuzzymoteError(
                    f"{sensor.key_path} fills the channel {mapping.channel}, as does its {other_type}; "
                    f'select another with channels = {{ {mapping.output.name} = "NAME" }}, or "" for none'
                )
            if mapping.channel:
                sensor_types_by_channel[mapping.channel] = sensor.type
        sensors.append(sensor)
    return sensors


def build_sensor_settings(site: Site, device_name: str) -> list[SensorEntry]:
    """Return the `sensors` setting of `device_name` in `site`, after checking them against its board."""
    sensors = parse_device_sensors(site, device_name)
    if sensors:
        check_sensors(site, device_name, load_device_board(site, device_name), sensors)
    return [
        (sensor.options, [_encode_mapping(site, mapping) for mapping in sensor.mappings if mapping.channel])
        for sensor in sensors
    ]


def find_driver_modules(site: Site, device_name: str) -> dict[str, Path]:
    """Return the source path of each driver module that `device_name` in `site` needs, by module name."""
    modules = {_DRIVER_PACKAGE: DRIVER_DIRECTORY / "__init__.py"}
    for sensor in parse_device_sensors(site, device_name):
        modules[f"{_DRIVER_PACKAGE}.{sensor.kind.driver}"] = DRIVER_DIRECTORY / f"{sensor.kind.driver}.py"
        if path := sensor.user_file:
            if not path.is_file():
                raise FuzzymoteError(
                    f"{sensor.key_path}.file: there is no {path}; paths are relative to the site"
                )
            if modules.setdefault(f"{_DRIVER_PACKAGE}.{sensor.options['file']}", path) != path:
                raise FuzzymoteError(f"{sensor.key_path}.file: two files are named {path.name}; rename one")
    return modules


def _parse_sensor(site: Site, device_name: str, entry: dict[str, Any], key_path: str) -> Sensor:
    sensor_types, type_name = load_sensor_types(), str(entry.get("type", ""))
    if (kind := sensor_types.get(type_name.casefold())) is None:
        problem = f"no sensor is called {type_name!r}" if type_name else "it is missing"
        raise FuzzymoteError(f"{key_path}.type: {problem}; {format_suggestion(type_name, sensor_types)}")
    user_keys = [key for key, spec in kind.keys.items() if spec.kind != "period"]
    valid_keys = ["type", *user_keys, *(_OUTPUT_KEYS if kind.outputs else ())]
    for key in entry:
        if key not in valid_keys:
            raise FuzzymoteError(f"unknown key {key_path}.{key}; {format_suggestion(key, valid_keys)}")
    board = load_device_board(site, device_name)
    options: dict[str, Any] = {"type": type_name.casefold(), "driver": kind.driver}
    for key, spec in kind.keys.items():
        if key in user_keys:
            options[key] = parse_option(spec, entry.get(key), board, f"{key_path}.{key}")
        else:
            options[key] = site.get_sample_period_s(device_name)
    mappings = build_channel_mappings(site, kind, entry, options, key_path)
    # The mappings include these options. Omitting them keeps a counter running when its factor changes.
    for output in kind.outputs:
        options.pop(output.times, None)
        options.pop(output.absent, None)
    if kind.listed:
        output_names = entry.get("channels") or [entry["channel"]]
        options["names"] = [_parse_listed_output(site, kind, name, key_path) for name in output_names]
    for mapping in mappings:
        if mapping.output.battery:
            is_in_millivolts = (
                mapping.channel and site.channels[mapping.channel].unit.strip().casefold() == "mv"
            )
            factor = 1 if is_in_millivolts else 1000
            options["millivolts"] = [
                _round_float(mapping.scale * factor),
                _round_float(mapping.offset * factor),
            ]
    user_file = site.directory / entry["file"] if "file" in entry else None
    return Sensor(key_path, kind, options, mappings, user_file)


def _parse_listed_output(site: Site, kind: SensorType, name: str, key_path: str) -> str | tuple[int, int]:
    """Return a key of `channels` as the driver takes it: a BSSID, a tag's id and timeout, or a name."""
    if kind.listed == "bssid":
        message = f'{key_path}.channels: {name!r} is no BSSID, such as "a4:2b:b0:12:34:56"'
        return parse_hex_address(name, _BSSID_BYTES, message)
    if kind.listed == "tag":
        if name not in site.devices:
            raise FuzzymoteError(
                f"{key_path}.channels: no device {name!r}; {format_suggestion(name, site.devices)}"
            )
        return site.devices[name].id, _TAG_TIMEOUT_MS_PER_S * site.get_sample_period_s(name)
    return name


def _encode_mapping(site: Site, mapping: ChannelMapping) -> SensorOutput:
    channel = site.channels[mapping.channel]
    # A value whose count would overflow a record is a failed read too.
    max_magnitude = 0.999 * MAX_COUNT * channel.step
    min_storable, max_storable = sorted(
        (bound - mapping.offset) / mapping.scale for bound in (-max_magnitude, max_magnitude)
    )
    min_valid, max_valid = mapping.output.limits
    return (
        mapping.index,
        list(site.channels).index(mapping.channel),
        _round_float(mapping.scale / channel.step),
        _round_float(mapping.offset / channel.step),
        _round_float(max(min_valid, min_storable)),
        _round_float(min(max_valid, max_storable)),
        MISSING if mapping.fallback_value is None else to_count(mapping.fallback_value, channel.decimals),
    )


def _round_float(value: float) -> float:
    """Round `value` to the 9 significant digits that identify a board's 32-bit float."""
    return float(f"{value:.9g}")
