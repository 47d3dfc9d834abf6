"""site.toml: channels, devices and settings. docs/site-file.md describes every key."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo, available_timezones

from msgspec import Meta, Struct, structs

from fuzzymote import quantities
from fuzzymote.durations import format_duration, parse_duration
from fuzzymote.errors import FuzzymoteError, format_suggestion
from fuzzymote.site.fire import WEATHER_ROLES, FireSection
from fuzzymote.site.radio import RadioSection
from fuzzymote.toml_files import parse_section, read_toml
from fuzzymote_math.counts import MAX_COUNT
from fuzzymote_math.drift import DEFAULT_DRIFT
from fuzzymote_math.protocol.readings import MAX_CHANNELS

VERSION = 1
MAX_DEVICE_COUNT = 5000
MAX_WINDOW_S = 7 * 86400
# A site time later than that of any record, as records hold 32-bit times.
END_OF_TIME = 1 << 33
_MAX_MEMBER_COUNT = 250
_MAX_HOPS_PER_WINDOW = 24
# Exports and training tables have columns with these names.
_RESERVED_CHANNEL_NAMES = ("time", "station", "head", "label", "predicted", "confidence", "novel")

_Fraction = Annotated[float, Meta(ge=0, le=1)]


class Channel(Struct, frozen=True):
    """A [channels.NAME] table: one measured variable."""

    quantity: str = ""
    unit: str = ""
    step: Annotated[float, Meta(ge=1e-9, le=1e9)] = 0.01
    range: tuple[float, ...] = ()
    jump: _Fraction = 0.1
    clustered: bool = True

    @property
    def decimals(self) -> int:
        """The decimal places of `step`; negative for a step of 10 or more."""
        return -round(math.log10(self.step))


class DeviceSection(Struct, frozen=True):
    """A [devices.NAME] table. `parse_site` fills in the defaults of `link` and `sleep`."""

    id: Annotated[int, Meta(ge=1, le=65535)]
    role: Literal["node", "head"] = "node"
    head: str = ""  # empty for a device that reports directly to the host
    generation: Annotated[int, Meta(ge=1, le=1_000_000)] = 1
    lat: Annotated[float, Meta(ge=-90, le=90)] | None = None
    lon: Annotated[float, Meta(ge=-180, le=360)] | None = None
    x: Annotated[float, Meta(ge=-1e8, le=1e8)] | None = None
    y: Annotated[float, Meta(ge=-1e8, le=1e8)] | None = None
    board: str = "esp32"
    link: Literal["", "espnow", "wifi", "serial"] = ""  # to its parent
    sleep: Literal["", "none", "light", "deep"] = ""
    sample_period: str = ""
    send: Literal["auto", "readings", "centres"] = "auto"
    sensors: tuple[dict[str, Any], ...] = ()


class NetworkSection(Struct, frozen=True):
    """The [network] table. `Site` gives its durations in seconds."""

    sample_period: str = "5m"
    window: str = "1h"
    hop: str = ""
    grace: str = ""
    forward_readings: bool = False


class ClusteringSection(Struct, frozen=True):
    """The [clustering] table: the parameters of SUBFCM."""

    radius: Annotated[float, Meta(ge=0.02, le=1)] = 0.15
    drift: _Fraction = DEFAULT_DRIFT / 1000
    squash: Annotated[float, Meta(ge=1, le=2.5)] = 1.25
    accept: Annotated[float, Meta(ge=0.01, le=1)] = 0.5
    reject: Annotated[float, Meta(ge=0.01, le=1)] = 0.15
    exponent: Annotated[float, Meta(ge=1.1, le=4)] = 2.0
    tolerance: Annotated[float, Meta(ge=0, le=0.1)] = 0.0001
    max_sweeps: Annotated[int, Meta(ge=1, le=1000)] = 100


class _TopLevelSection(Struct):
    epoch: datetime
    channels: dict[str, Any]
    devices: dict[str, Any]
    version: int = VERSION
    name: str = ""
    timezone: str = "UTC"
    network: dict[str, Any] = {}
    clustering: dict[str, Any] = {}
    radio: dict[str, Any] = {}
    fire: dict[str, Any] = {}


@dataclass(frozen=True)
class Site:
    """A validated site.toml. A site time is an integer number of seconds from `epoch`."""

    directory: Path
    name: str
    zone: ZoneInfo
    epoch: datetime
    channels: dict[str, Channel]
    devices: dict[str, DeviceSection]
    network: NetworkSection
    clustering: ClusteringSection
    radio: RadioSection
    fire: FireSection

    @cached_property
    def window_s(self) -> int:
        """The length of a clustering window."""
        return parse_duration(self.network.window, "network.window")

    @cached_property
    def hop_s(self) -> int:
        """The interval between the starts of consecutive windows."""
        return parse_duration(self.network.hop, "network.hop") if self.network.hop else self.window_s

    @cached_property
    def grace_s(self) -> int:
        """The time for which a head waits for late reports after a hop."""
        # The default allows for a sleeping node's clock being 3% slow, and one second for each node.
        max_member_count = max((len(self.get_members(name)) for name in self.devices), default=0)
        default_s = min(max(self.hop_s // 30, 10, max_member_count), self.hop_s // 2)
        return parse_duration(self.network.grace or f"{default_s}s", "network.grace")

    @cached_property
    def clustered_channels(self) -> list[str]:
        """The names of the channels that are clustered."""
        return [name for name, channel in self.channels.items() if channel.clustered]

    @property
    def recording_path(self) -> Path:
        """The path of the recording that `simulate` and `emulate` replay, if it exists."""
        return self.directory / "recording.parquet"

    @property
    def epoch_s(self) -> int:
        """The epoch in Unix seconds."""
        return round(self.epoch.timestamp())

    def get_sample_period_s(self, device_name: str) -> int:
        """Return the sample period of `device_name`, which defaults to the network's."""
        if period_text := self.devices[device_name].sample_period:
            return parse_duration(period_text, f"devices.{device_name}.sample_period")
        return parse_duration(self.network.sample_period, "network.sample_period")

    def get_members(self, head_name: str) -> list[str]:
        """Return the names of the devices that report to `head_name`, or to the host if it is empty."""
        return self._members_by_head.get(head_name, [])

    def get_device(self, name: str) -> DeviceSection:
        """Return the device `name`, or raise FuzzymoteError with a suggestion."""
        if name not in self.devices:
            raise FuzzymoteError(f"site.toml has no device {name!r}; {format_suggestion(name, self.devices)}")
        return self.devices[name]

    def find_weather_channels(self) -> dict[str, list[str]]:
        """Return the candidate channels for each role in a fire rating, which needs exactly one of each."""
        candidates = {}
        for role, role_quantities in WEATHER_ROLES.items():
            names_by_quantity = (
                [name for name, channel in self.channels.items() if channel.quantity == quantity]
                for quantity in role_quantities
            )
            channel_names = next(filter(None, names_by_quantity), [])
            selected_name = getattr(self.fire, role) or (role if role in channel_names else "")
            candidates[role] = [selected_name] if selected_name else channel_names
        return candidates

    def get_hop_start(self, time: int) -> int:
        """Return the start of the hop that contains the site time `time`."""
        return time // self.hop_s * self.hop_s

    def to_datetime(self, time: float) -> datetime:
        """Convert the site time `time` to a datetime in the site's zone."""
        return (self.epoch + timedelta(seconds=time)).astimezone(self.zone)

    def to_site_time(self, timestamp: datetime) -> int:
        """Convert `timestamp` to a site time, rounding down."""
        return math.floor(timestamp.timestamp() - self.epoch.timestamp())

    def get_current_time(self) -> int:
        """Return the site time according to this computer's clock."""
        return self.to_site_time(datetime.now(UTC))

    @cached_property
    def _members_by_head(self) -> dict[str, list[str]]:
        members: dict[str, list[str]] = {}
        for name, device in self.devices.items():
            members.setdefault(device.head, []).append(name)
        return members


def load_site(site_path: Path) -> Site:
    """Read and validate the site at `site_path`, which is its directory or its site.toml."""
    path = site_path if site_path.name == "site.toml" else site_path / "site.toml"
    if not path.is_file():
        raise FuzzymoteError(
            f"{site_path} is not a site, as it has no site.toml; create one with `fuzzymote init`"
        )
    document = read_toml(path, VERSION)
    try:
        return parse_site(path.parent, document)
    except FuzzymoteError as error:
        raise FuzzymoteError(f"{path}: {error}") from None


def parse_site(site_directory: Path, document: dict[str, Any]) -> Site:
    """Validate `document`, the parsed site.toml of `site_directory`. A FuzzymoteError names the key."""
    top_level = parse_section(document, _TopLevelSection, "")
    if top_level.epoch.tzinfo is None:
        raise FuzzymoteError(
            f"epoch {top_level.epoch.isoformat()} needs an offset, as in 2025-01-01T00:00:00+01:00"
        )
    if len(top_level.devices) > MAX_DEVICE_COUNT:
        raise FuzzymoteError(f"{len(top_level.devices)} devices are over the limit of {MAX_DEVICE_COUNT}")
    site = Site(
        directory=site_directory,
        name=top_level.name or site_directory.resolve().name,
        zone=parse_zone(top_level.timezone),
        epoch=top_level.epoch.astimezone(UTC),
        channels={name: _parse_channel(name, table) for name, table in top_level.channels.items()},
        devices={name: _parse_device(name, table) for name, table in top_level.devices.items()},
        network=parse_section(top_level.network, NetworkSection, "network"),
        clustering=parse_section(top_level.clustering, ClusteringSection, "clustering"),
        radio=parse_section(top_level.radio, RadioSection, "radio"),
        fire=parse_section(top_level.fire, FireSection, "fire"),
    )
    _check_clustering(site)
    _check_timing(site)
    _check_topology(site)
    _check_positions(site)
    _check_fire_section(site)
    return site


def parse_zone(name: str) -> ZoneInfo:
    """Return the IANA time zone `name`, or raise FuzzymoteError with a suggestion."""
    try:
        return ZoneInfo(name)
    except KeyError, ValueError, OSError:
        suggestion = format_suggestion(name, sorted(available_timezones()))
        raise FuzzymoteError(f"unknown timezone {name!r}; {suggestion}") from None


def _parse_channel(name: str, table: object) -> Channel:
    key_path = f"channels.{name}"
    channel = parse_section(table, Channel, key_path)
    if name.casefold() in _RESERVED_CHANNEL_NAMES or not name.strip():
        raise FuzzymoteError(f"{key_path}: {name!r} is blank or a column of exports; rename the channel")
    if not math.isclose(channel.step, 10.0**-channel.decimals):
        raise FuzzymoteError(
            f"{key_path}.step must be a power of ten, such as 0.1 or 0.01, not {channel.step:g}"
        )
    if channel.quantity:
        if channel.quantity not in quantities.QUANTITIES:
            suggestion = format_suggestion(channel.quantity, quantities.QUANTITIES)
            raise FuzzymoteError(f"{key_path}: unknown quantity {channel.quantity!r}; {suggestion}")
        try:
            low, high = quantities.get_clustering_range(channel.quantity, channel.unit)
        except FuzzymoteError as error:
            raise FuzzymoteError(f"{key_path}: {error}") from None
        channel = structs.replace(channel, range=channel.range or (low, high))
    # The comparison is negated so that it also rejects NaN.
    if len(channel.range) != 2 or not channel.range[1] - channel.range[0] >= channel.step:
        raise FuzzymoteError(
            f"{key_path} needs range = [low, high], at least one step apart, or a known quantity; "
            f"its range is {list(channel.range)}"
        )
    if max(map(abs, channel.range)) / channel.step > MAX_COUNT:
        raise FuzzymoteError(
            f"{key_path}.range spans over {MAX_COUNT:,} steps of {channel.step:g}; make the step larger"
        )
    return channel


def _parse_device(name: str, table: object) -> DeviceSection:
    key_path = f"devices.{name}"
    device = parse_section(table, DeviceSection, key_path)
    if (device.lat is None) != (device.lon is None) or (device.x is None) != (device.y is None):
        raise FuzzymoteError(f"{key_path} needs both lat and lon, or both x and y")
    if device.role == "head" and device.head:
        raise FuzzymoteError(
            f"{key_path} is a head, so it reports to the host, not to {device.head!r}; remove its `head` key"
        )
    if device.role == "head" and device.sleep in ("light", "deep"):
        raise FuzzymoteError(
            f'{key_path}.sleep is "{device.sleep}", but a head must keep listening; set sleep = "none"'
        )
    link = device.link or ("espnow" if device.head else "serial")
    sleep = device.sleep or ("none" if device.role == "head" or link == "serial" else "light")
    # This is checked here as well as by `flash`, because an edit would reach the board and break its link.
    if link == "serial" and sleep != "none":
        raise FuzzymoteError(
            f'{key_path}.sleep: a sleeping board drops off USB; change it from "{sleep}" to "none"'
        )
    return structs.replace(device, link=link, sleep=sleep)


def _check_clustering(site: Site) -> None:
    if len(site.channels) > MAX_CHANNELS or not site.clustered_channels:
        raise FuzzymoteError(
            f"a site needs 1 to {MAX_CHANNELS} channels, at least one of them clustered; "
            f"this one has {len(site.channels)}, with {len(site.clustered_channels)} clustered"
        )
    if site.clustering.reject > site.clustering.accept:
        raise FuzzymoteError(
            f"clustering.reject ({site.clustering.reject:g}) must not be above "
            f"clustering.accept ({site.clustering.accept:g})"
        )


def _check_timing(site: Site) -> None:
    hop, window = format_duration(site.hop_s), format_duration(site.window_s)
    if not 2 <= site.hop_s <= site.window_s <= MAX_WINDOW_S:
        raise FuzzymoteError(
            f"network.window ({window}) must be 2s to 7d, and network.hop ({hop}) from 2s to the window"
        )
    if site.window_s % site.hop_s or site.window_s > site.hop_s * _MAX_HOPS_PER_WINDOW:
        raise FuzzymoteError(
            f"network.window ({window}) must be 1 to {_MAX_HOPS_PER_WINDOW} times "
            f"network.hop ({hop}), exactly"
        )
    if site.grace_s >= site.hop_s:
        raise FuzzymoteError(
            f"network.grace ({format_duration(site.grace_s)}) must be shorter than the hop, {hop}"
        )
    for name in site.devices:
        if (period_s := site.get_sample_period_s(name)) > MAX_WINDOW_S:
            raise FuzzymoteError(
                f"the sample_period of {name}, {format_duration(period_s)}, is over the limit of 7d"
            )


def _check_topology(site: Site) -> None:
    heads = {name: device for name, device in site.devices.items() if device.role == "head"}
    names_by_id: dict[int, str] = {}
    for name, device in site.devices.items():
        if (other_name := names_by_id.setdefault(device.id, name)) != name:
            raise FuzzymoteError(
                f"devices.{name}.id is {device.id}, as is that of {other_name}; give each a unique id"
            )
        if device.head and device.head not in heads:
            raise FuzzymoteError(
                f"devices.{name}.head: {device.head!r} is not a head; {format_suggestion(device.head, heads)}"
            )
    for name in heads:
        if (member_count := len(site.get_members(name))) > _MAX_MEMBER_COUNT:
            raise FuzzymoteError(
                f"{name} has {member_count} nodes, over the limit of {_MAX_MEMBER_COUNT}; add a head"
            )


def _check_positions(site: Site) -> None:
    geographic_names = [name for name, device in site.devices.items() if device.lat is not None]
    planar_names = [
        name for name, device in site.devices.items() if device.lat is None and device.x is not None
    ]
    if geographic_names and planar_names:
        raise FuzzymoteError(
            f"devices.{geographic_names[0]} has lat and lon, but devices.{planar_names[0]} has x and y; "
            "use one kind throughout"
        )


def _check_fire_section(site: Site) -> None:
    for station, neighbour in site.fire.borrow.items():
        for name in (station, neighbour):
            if name not in site.devices:
                raise FuzzymoteError(
                    f"fire.borrow: no device {name!r}; {format_suggestion(name, site.devices)}"
                )
        if station == neighbour:
            raise FuzzymoteError(f"fire.borrow: {station} cannot borrow from itself; name a neighbour")
    for role, role_quantities in WEATHER_ROLES.items():
        candidates = [name for name, channel in site.channels.items() if channel.quantity in role_quantities]
        if (name := getattr(site.fire, role)) and name not in candidates:
            raise FuzzymoteError(
                f"fire.{role}: {name!r} is no channel of {role}; {format_suggestion(name, candidates)}"
            )
