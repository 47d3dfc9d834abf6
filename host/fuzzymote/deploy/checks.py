"""Rejects, before flashing, the errors in site.toml that would otherwise show only on a real board."""

import ast
import math
from pathlib import Path

from fuzzymote.durations import format_duration
from fuzzymote.errors import FuzzymoteError, format_suggestion
from fuzzymote.hardware.boards import BoardSpec
from fuzzymote.site.config import Site
from fuzzymote.site.device_config import is_sending_centres
from fuzzymote.site.secrets import load_secrets
from fuzzymote.site.sensor_checks import check_sensors
from fuzzymote.site.sensors import Sensor, find_driver_modules, load_device_board, parse_device_sensors

# Waking from deep sleep is a full boot, and joining Wi-Fi takes seconds.
_MIN_DEEP_PERIOD_S = 5
_MIN_WIFI_SLEEP_HOP_S = 30
# Firmware limits: the tags that a radio tracks, and the spool of the current window.
_MAX_TAG_COUNT = 32
_MAX_SPOOL_BYTES = 600_000
# Estimates of a head's heap, scaled from virtual boards: code and working memory, the clusterer's points,
# and each member's share, which is allocated twice while settings change.
_HEAD_BASE_BYTES = 60_000
_CLUSTERER_POINT_COUNT = 512
_MEMBER_BYTES = 300
_RECORD_BYTES = 230


def check_device(site: Site, name: str) -> None:
    """Raise FuzzymoteError if the link, sensors or load of device `name` of `site` cannot work."""
    device, board, sensors = (
        site.get_device(name),
        load_device_board(site, name),
        parse_device_sensors(site, name),
    )
    _check_link(site, name)
    check_sensors(site, name, board, sensors)
    find_driver_modules(site, name)
    for sensor in sensors:
        if sensor.kind.listed == "tag":
            _check_tags(site, name, sensor)
        if sensor.user_file:
            _check_custom_function(sensor, sensor.user_file)
    if device.role == "head":
        _check_head_capacity(site, name, board)


def _check_link(site: Site, name: str) -> None:
    device, key_path = site.devices[name], f"devices.{name}"
    if device.link == "espnow" and not device.head:
        remedy = 'set it to "serial" or "wifi"' + ("" if device.role == "head" else ", or name a head")
        raise FuzzymoteError(f"{key_path}.link: the host cannot receive ESP-NOW; {remedy}")
    if device.link == "serial" and device.head:
        raise FuzzymoteError(
            f'{key_path}.link: a serial link leads to the host, not to a head; set it to "espnow", '
            "or remove the key head"
        )
    if device.sleep == "deep" and site.get_sample_period_s(name) < _MIN_DEEP_PERIOD_S:
        raise FuzzymoteError(
            f"{key_path}.sleep: deep sleep needs a sample_period of {_MIN_DEEP_PERIOD_S}s or more, "
            f'not {site.get_sample_period_s(name)}s; set it to "light"'
        )
    if device.link == "wifi" and device.sleep != "none" and site.hop_s < _MIN_WIFI_SLEEP_HOP_S:
        raise FuzzymoteError(
            f"{key_path}.sleep: the board cannot rejoin Wi-Fi every {format_duration(site.hop_s)}; "
            f'set it to "none", or network.hop to {_MIN_WIFI_SLEEP_HOP_S}s or more'
        )
    if wifi_devices := [
        device_name
        for device_name in (name, *site.get_members(name))
        if site.devices[device_name].link == "wifi"
    ]:
        secrets, path = load_secrets(site), site.directory / "secrets.toml"
        if not 1 <= len(secrets.wifi_ssid.encode()) <= 32:
            raise FuzzymoteError(
                f'devices.{wifi_devices[0]}.link is "wifi", so {path} needs wifi_ssid, of at most 32 bytes'
            )
        if secrets.wifi_password and not 8 <= len(secrets.wifi_password.encode()) <= 64:
            raise FuzzymoteError(f"{path}: wifi_password must have 8 to 64 characters, or none if it is open")


def _check_tags(site: Site, name: str, sensor: Sensor) -> None:
    for mapping in sensor.mappings:
        tag = mapping.output.name
        if tag == name:
            raise FuzzymoteError(
                f"{sensor.key_path}.channels: {name} cannot receive its own beacons; name another device"
            )
        if not _is_tag(site, tag):
            raise FuzzymoteError(
                f"{sensor.key_path}.channels: {tag} sends no beacons; "
                f'add {{ type = "beacon" }} to its sensors'
            )
    if (tag_count := sum(_is_tag(site, other) for other in site.devices)) > _MAX_TAG_COUNT:
        raise FuzzymoteError(
            f"{sensor.key_path}: {tag_count} devices send beacons, over the limit of {_MAX_TAG_COUNT}"
        )


def _is_tag(site: Site, name: str) -> bool:
    return any(sensor.kind.radio == "send" for sensor in parse_device_sensors(site, name))


def _check_custom_function(sensor: Sensor, path: Path) -> None:
    try:
        tree = ast.parse(path.read_bytes())
    except SyntaxError as error:
        raise FuzzymoteError(f"{sensor.key_path}.file: {path}, line {error.lineno}: {error.msg}") from None
    function_names = [node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    bound_names = {
        node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and type(node.ctx) is ast.Store
    }
    bound_names |= {node.asname or node.name for node in ast.walk(tree) if isinstance(node, ast.alias)}
    if not {function_name := sensor.options["function"], "*"} & {*function_names, *bound_names}:
        raise FuzzymoteError(
            f"{sensor.key_path}.function: {path} has no {function_name}; "
            f"{format_suggestion(function_name, function_names)}"
        )


def _check_head_capacity(site: Site, name: str, board: BoardSpec) -> None:
    members = site.get_members(name)
    clusterer_bytes = _CLUSTERER_POINT_COUNT * (24 + 4 * math.ceil(len(site.clustered_channels) / 2))
    max_member_count = (board.heap_bytes - _HEAD_BASE_BYTES - clusterer_bytes) // _MEMBER_BYTES
    if len(members) > max_member_count:
        raise FuzzymoteError(
            f"devices.{name} has {len(members)} nodes, but the memory of the {board.chip} holds about "
            f"{max_member_count}; move some to another head"
        )
    samplers = members + [name] * bool(site.devices[name].sensors)
    # The next hop's records arrive during the window's grace period.
    spool_bytes = (
        sum(_estimate_hop_bytes(site, device_name) for device_name in samplers)
        * (site.window_s + site.grace_s)
        // site.hop_s
    )
    if spool_bytes > _MAX_SPOOL_BYTES:
        raise FuzzymoteError(
            f"devices.{name} would spool {spool_bytes // 1000} kB in each window, and has flash for "
            f"{_MAX_SPOOL_BYTES // 1000}; shorten network.window, lengthen sample_period or add a head"
        )


def _estimate_hop_bytes(site: Site, name: str) -> int:
    """Estimate the bytes that device `name` adds to its head's spool in one hop, at two bytes a value."""
    if is_sending_centres(site, name):
        return 32 * (4 + 3 * len(site.clustered_channels)) + 16 * len(site.channels)
    value_bytes = math.ceil(site.hop_s / site.get_sample_period_s(name)) * (2 + 2 * len(site.channels))
    return value_bytes + 20 * math.ceil(value_bytes / _RECORD_BYTES)
