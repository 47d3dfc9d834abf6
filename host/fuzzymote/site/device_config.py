"""The configuration of each device: its settings, as the JSON that the firmware reads, and its model."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from fuzzymote.errors import FuzzymoteError
from fuzzymote.site.config import Channel, Site
from fuzzymote.site.desired_state import DesiredState, read_desired_states
from fuzzymote.site.scheme import build_scheme, compute_content_id
from fuzzymote.site.store import Store
from fuzzymote_math.protocol.frames import MAX_BLOB_BYTES
from fuzzymote_math.protocol.settings import SETTINGS_VERSION
lazy from fuzzymote.site.sensors import build_sensor_settings
lazy from fuzzymote_math.protocol.settings_schema import DeviceSettings

# Sending more samples than this in a hop would fill a head's flash and occupy its processor.
_MAX_SAMPLES_PER_HOP = 360
# A `forward_until` later than any device time.
_UNLIMITED_TIME = 1 << 32
# The time allowed for each of a head's flash writes, and for each report to the host.
_FLASH_WRITE_MS = 150
_HOST_REPORT_MS = 50
_MAX_ROUND_MS = 1_000_000
_DEFAULT_STATE = DesiredState()


class DeviceConfig(NamedTuple):
    """The encoded settings of one device, their id, and the id of its target model."""

    settings_json: bytes
    settings_id: int
    model_id: int


class JointInput(NamedTuple):
    """The source of one input of a head's model."""

    device_id: int
    channel: str


def is_sending_centres(site: Site, device_name: str) -> bool:
    """Return whether `device_name` in `site` sends its own centres instead of its readings."""
    device = site.devices[device_name]
    if device.role == "head" or device.send != "auto":
        return device.role == "node" and device.send == "centres"
    max_hop_s = _MAX_SAMPLES_PER_HOP * site.get_sample_period_s(device_name)
    return not site.network.forward_readings and site.hop_s > max_hop_s


def get_joint_inputs(site: Site, head_name: str) -> dict[str, JointInput]:
    """Return the inputs that `head_name` in `site` can join, by their names, `device.channel`."""
    return {
        f"{device_name}.{channel}": JointInput(site.devices[device_name].id, channel)
        for device_name in (head_name, *site.get_members(head_name))
        for channel in site.channels
    }


def build_device_configs(site: Site, desired_states: Mapping[int, DesiredState]) -> dict[str, DeviceConfig]:
    """Return the configuration of each device of `site`, by name, for `desired_states` by device id."""
    scheme = msgspec.to_builtins(build_scheme(site))
    jumps = [_compute_jump_threshold(channel) for channel in site.channels.values()]
    parent_names = {device.head for device in site.devices.values()}
    rounds_ms = {parent_name: _compute_round_ms(site, parent_name) for parent_name in parent_names}
    configs: dict[str, DeviceConfig] = {}
    # Heads come last, because their settings include the ids of their members' settings.
    for name in sorted(site.devices, key=lambda name: site.devices[name].role == "head"):
        device = site.devices[name]
        state = desired_states.get(device.id, _DEFAULT_STATE)
        settings: DeviceSettings = {
            "version": SETTINGS_VERSION,
            "scheme": scheme,
            "period": site.get_sample_period_s(name),
            "grace": site.grace_s,
            "round_ms": rounds_ms[device.head],
            "jumps": jumps,
            "sleep": device.sleep,
            "sensors": build_sensor_settings(site, name) if device.sensors else [],
            "send_centres": is_sending_centres(site, name),
            "live_until": state.live_until,
            "pull": state.pull_token,
            "joint": {},
        }
        if device.role == "head":
            _add_head_settings(settings, site, name, desired_states, configs)
        settings_json = msgspec.json.encode(settings)
        if len(settings_json) > MAX_BLOB_BYTES:
            raise FuzzymoteError(
                f"the settings of {name} take {len(settings_json)} bytes, over the limit of "
                f"{MAX_BLOB_BYTES}; shorten its names"
            )
        configs[name] = DeviceConfig(settings_json, compute_content_id(settings_json), state.model_id)
    return configs


def register_site_config(site: Site, store: Store) -> dict[str, DeviceConfig]:
    """Save in `store` what is needed to read records made under `site`, and return its device configs."""
    store.register_site(site)
    return build_device_configs(site, read_desired_states(store))


def _compute_jump_threshold(channel: Channel) -> int:
    """Return the change, in counts, that is reported at once."""
    low, high = channel.range
    return math.ceil(channel.jump * (high - low) / channel.step - 1e-6)


def _compute_round_ms(site: Site, parent_name: str) -> int:
    """Return the interval over which members spread their reports, so that none overlap at the parent."""
    members = site.get_members(parent_name)
    write_count = 0
    for name in members:
        readings_bytes = site.hop_s // site.get_sample_period_s(name) * (len(site.channels) + 1)
        write_count += 4 if is_sending_centres(site, name) else 2 + readings_bytes // 200
    required_ms = _FLASH_WRITE_MS * write_count if parent_name else _HOST_REPORT_MS * len(members)
    # The round takes at most 70% of the grace period.
    return min(700 * site.grace_s, required_ms, _MAX_ROUND_MS)


def _add_head_settings(
    settings: DeviceSettings,
    site: Site,
    head_name: str,
    desired_states: Mapping[int, DesiredState],
    configs: Mapping[str, DeviceConfig],
) -> None:
    head = site.devices[head_name]
    members = {name: site.devices[name] for name in site.get_members(head_name)}
    joint_inputs = get_joint_inputs(site, head_name)
    input_names = desired_states.get(head.id, _DEFAULT_STATE).input_names
    settings["joint"] = {name: joint_inputs[name] for name in input_names if name in joint_inputs}
    # A sleeping node receives a labelling request late, so its head forwards the earlier samples too.
    live_until = max(
        desired_states.get(device.id, _DEFAULT_STATE).live_until for device in (head, *members.values())
    )
    settings["forward_until"] = _UNLIMITED_TIME if site.network.forward_readings else live_until
    settings["members"] = [
        (member.id, member.generation, configs[name].settings_id, configs[name].model_id)
        for name, member in members.items()
    ]
