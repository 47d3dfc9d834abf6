"""Mapping of a sensor's outputs to channels, with unit conversion and calibration as one linear function."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct, structs

from fuzzymote import quantities
from fuzzymote.errors import FuzzymoteError, format_suggestion
from fuzzymote.hardware.sensor_catalogue import OutputSpec, SensorType
from fuzzymote.hardware.sensor_options import parse_number
from fuzzymote.site.config import Channel, Site


class ChannelMapping(Struct, frozen=True):
    """A channel's reading is the driver's value at `index`, times `scale`, plus `offset`."""

    output: OutputSpec
    index: int
    channel: str  # empty for a battery that no channel records
    scale: float
    offset: float
    fallback_value: float | None  # the reading if the driver returns None


class Sensor(Struct, frozen=True):
    """One validated entry of a device's `sensors`."""

    key_path: str  # in site.toml
    kind: SensorType
    options: dict[str, Any]  # as its driver receives them
    mappings: list[ChannelMapping]
    user_file: Path | None

    @property
    def type(self) -> str:
        """The name of its type, in lower case."""
        return str(self.options["type"])


class _Assignment(NamedTuple):
    output_index: int
    output: OutputSpec
    channel: str


def build_channel_mappings(
    site: Site, kind: SensorType, entry: Mapping[str, Any], options: Mapping[str, Any], key_path: str
) -> list[ChannelMapping]:
    """Map the outputs of a sensor of `kind` to the channels of `site`.

    `entry` is its table at `key_path` in site.toml, and `options` are its driver's options.
    """
    assignments = _assign_channels(site, kind, entry, key_path)
    gains = _parse_calibration(entry.get("gain"), assignments, 1, f"{key_path}.gain")
    offsets = _parse_calibration(entry.get("offset"), assignments, 0, f"{key_path}.offset")
    if any(abs(gain) < 1e-12 for gain in gains):
        raise FuzzymoteError(f"{key_path}.gain is 0, which would erase every reading; the default is 1")
    mappings = []
    for (output_index, output, channel), gain, offset in zip(assignments, gains, offsets, strict=True):
        unit_scale, unit_offset = _get_unit_conversion(site, output, channel, "gain" in entry, key_path)
        mappings.append(
            ChannelMapping(
                output=output,
                index=output_index if output.value is None else output.value,
                channel=channel,
                scale=output.factor * options.get(output.times, 1) * unit_scale * gain,
                offset=unit_offset * gain + offset,
                fallback_value=options[output.absent] * unit_scale + unit_offset if output.absent else None,
            )
        )
    return mappings


def _assign_channels(
    site: Site, kind: SensorType, entry: Mapping[str, Any], key_path: str
) -> list[_Assignment]:
    """Return the outputs that have a channel or measure the battery."""
    outputs, explicit_channels = _parse_explicit_channels(site, kind, entry, key_path)
    assignments = []
    for output_index, output in enumerate(outputs):
        channel = explicit_channels.get(output.name)
        if channel is None:
            channel = _find_default_channel(site, output, key_path)
        if channel or output.battery:
            assignments.append(_Assignment(output_index, output, channel))
    if outputs and not assignments:
        raise FuzzymoteError(
            f"{key_path}: no channel takes its {' or '.join(output.name for output in outputs)}; "
            'add one to [channels], or select one with channel = "NAME"'
        )
    return assignments


def _parse_explicit_channels(
    site: Site, kind: SensorType, entry: Mapping[str, Any], key_path: str
) -> tuple[tuple[OutputSpec, ...], dict[str, str]]:
    """Return the outputs, and the channels that `entry` gives by output name. An empty name drops one."""
    if "channel" in entry and "channels" in entry:
        raise FuzzymoteError(f"{key_path} has both channel and channels; keep one")
    outputs, channels = kind.outputs, entry.get("channels", {})
    if kind.listed == "channel":
        names = [entry["channel"]] if "channel" in entry else channels
        if not (names and isinstance(names, list) and len(set(map(str, names))) == len(names)):
            raise FuzzymoteError(f'{key_path} needs channels = ["NAME", ...], one for each value it returns')
        channels = {str(name): name for name in names}
    elif kind.listed and not (channels and isinstance(channels, dict)):
        raise FuzzymoteError(f'{key_path} needs channels = {{ "{kind.listed.upper()}" = "CHANNEL", ... }}')
    elif "channel" in entry:
        quantity = _infer_channel_quantity(_get_channel(site, entry["channel"], f"{key_path}.channel"))
        selected = next((output for output in outputs if output.measured_quantity == quantity), outputs[0])
        channels = {output.name: entry["channel"] if output is selected else "" for output in outputs}
    elif not isinstance(channels, dict):
        raise FuzzymoteError(
            f'{key_path}.channels must be a table, such as {{ {outputs[0].name} = "NAME" }}, not {channels!r}'
        )
    if kind.listed:
        outputs = tuple(structs.replace(outputs[0], name=name) for name in channels)
    output_names = [output.name for output in outputs]
    for output_name, channel_name in channels.items():
        if output_name not in output_names:
            suggestion = format_suggestion(output_name, output_names)
            raise FuzzymoteError(f"{key_path}.channels: the sensor has no {output_name!r}; {suggestion}")
        if channel_name != "":
            _get_channel(site, channel_name, f"{key_path}.channels")
    return outputs, channels


def _get_channel(site: Site, name: object, key_path: str) -> Channel:
    if not isinstance(name, str) or name not in site.channels:
        raise FuzzymoteError(
            f"{key_path}: no channel {name!r}; {format_suggestion(str(name), site.channels)}"
        )
    return site.channels[name]


def _infer_channel_quantity(channel: Channel) -> str:
    """Return the quantity of `channel`, which defaults to the first quantity that has its unit."""
    unit = quantities.normalise_unit(channel.unit)
    candidates = (name for name, quantity in quantities.QUANTITIES.items() if unit in quantity.units)
    return channel.quantity or next(candidates, "")


def _find_default_channel(site: Site, output: OutputSpec, key_path: str) -> str:
    """Return the channel with the name of `output`, else the only one with its quantity, else ""."""
    if output.name in site.channels:
        return output.name
    if output.battery or not output.measured_quantity:
        return ""
    candidates = [
        name for name, channel in site.channels.items() if channel.quantity == output.measured_quantity
    ]
    if len(candidates) > 1:
        raise FuzzymoteError(
            f"{key_path}: its {output.name} could go to {' or '.join(candidates)}; "
            f'select one with channels = {{ {output.name} = "{candidates[0]}" }}'
        )
    return candidates[0] if candidates else ""


def _parse_calibration(
    value: object, assignments: list[_Assignment], default: float, key_path: str
) -> list[float]:
    """Return a number for each assignment. `value` is a number, or a table by channel or output name."""
    if value is None:
        return [default] * len(assignments)
    output_names = [assignment.output.name for assignment in assignments]
    channel_names = [assignment.channel or assignment.output.name for assignment in assignments]
    if not isinstance(value, dict):
        number = parse_number(value, key_path)
        if len(assignments) > 1:
            raise FuzzymoteError(
                f"{key_path} must name its channel, as in {{ {channel_names[0]} = {number} }}"
            )
        return [number]
    for name in value:
        if name not in channel_names and name not in output_names:
            raise FuzzymoteError(
                f"{key_path}: the sensor fills no {name!r}; {format_suggestion(name, channel_names)}"
            )
    return [
        parse_number(value.get(channel_name, value.get(output_name, default)), key_path)
        for channel_name, output_name in zip(channel_names, output_names, strict=True)
    ]


def _get_unit_conversion(
    site: Site, output: OutputSpec, channel_name: str, has_gain: bool, key_path: str
) -> quantities.Conversion:
    """Return the conversion from the unit of `output` to that of the channel."""
    if not (channel_name and output.measured_quantity):
        return quantities.Conversion(1, 0)
    channel, source = site.channels[channel_name], quantities.QUANTITIES[output.measured_quantity]
    target = quantities.QUANTITIES.get(channel.quantity, source)
    unit = quantities.normalise_unit(channel.unit or target.unit)
    if target is source and unit in source.units:
        return quantities.get_conversion(source.name, output.unit, unit)
    if output.any_quantity and has_gain:
        return quantities.Conversion(1, 0)
    remedy = (
        f"add gain and offset to convert {output.unit} to that" if output.any_quantity else "select another"
    )
    raise FuzzymoteError(
        f"{key_path} measures {source.name}, but channel {channel_name} holds "
        f"{channel.quantity or channel.unit}; {remedy}"
    )
