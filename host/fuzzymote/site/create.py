"""Creation of a site, blank or from an example, and the parts that `from_recording` shares."""

import math
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, time, timedelta, timezone
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from tzlocal import get_localzone_name
lazy import pandas as pd

from fuzzymote import quantities
from fuzzymote.durations import format_duration, parse_duration
from fuzzymote.errors import FuzzymoteError, format_suggestion
from fuzzymote.files import write_atomically
from fuzzymote.geometry import get_metres_per_degree
from fuzzymote.site.config import VERSION, ClusteringSection, Site, load_site, parse_site, parse_zone
from fuzzymote.site.fire import FireSection
from fuzzymote.site.secrets import create_secrets_file
from fuzzymote.site.template import format_site_toml

DEFAULT_MEMBER_COUNT = 40
_GITIGNORE_PATTERNS = ("secrets.toml", "site.db*")
_DEFAULT_WIND_HEIGHT_M = FireSection().wind_height
_DHT22_CHANNELS = ("temperature", "humidity")
_BLANK_SAMPLE_PERIOD_S = 60
_GRID_SPACING_M = 10


@dataclass(frozen=True)
class InitOptions:
    """The options of `init`. None selects the default, or a value inferred from the recording."""

    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    radius: float | None = None
    drift: float | None = None
    head_count: int | None = None
    window: str | None = None
    hop: str | None = None
    forward_readings: bool = False
    timezone: str | None = None
    name: str | None = None
    wind_height: float = _DEFAULT_WIND_HEIGHT_M


class _Position(NamedTuple):
    east_m: float
    north_m: float


def create_blank_site(
    site_directory: Path, options: InitOptions, channel_names: Sequence[str] = (), node_count: int = 2
) -> Site:
    """Create a site with `options` in `site_directory`, with `node_count` nodes on a 10 m grid.

    Each node has a DHT22 if `channel_names` includes temperature and humidity, which are the default.
    """
    channel_names = channel_names or _DHT22_CHANNELS
    ranges = resolve_ranges(options, channel_names)
    channels = {name: _build_blank_channel_table(name, ranges.get(name)) for name in channel_names}
    column_count = math.ceil(math.sqrt(node_count))
    sensors = [{"type": "dht22", "pin": 4}] if set(_DHT22_CHANNELS) <= set(channels) else []
    stations = {
        f"node{index + 1}": {
            "x": _GRID_SPACING_M * (index % column_count),
            "y": _GRID_SPACING_M * (index // column_count),
            "sensors": sensors,
        }
        for index in range(node_count)
    }
    head_count = options.head_count
    if head_count is None:
        head_count = math.ceil(node_count / DEFAULT_MEMBER_COUNT) if node_count > 1 else 0
    devices = build_device_tables(stations, head_count)
    for table in devices.values():
        table["board"] = "esp32"
    zone_name = options.timezone or get_localzone_name() or "UTC"
    document = build_site_document(
        site_directory, options, zone_name, datetime.now(UTC), _BLANK_SAMPLE_PERIOD_S, channels, devices
    )
    return write_site(site_directory, format_site_toml(document))


def create_example_site(site_directory: Path, example_name: str, zone_name: str | None = None) -> Site:
    """Create the example `example_name` in `site_directory`, in `zone_name` or this computer's zone."""
    examples = {
        file.name.removesuffix(".toml"): file
        for file in (resources.files("fuzzymote_boards") / "examples").iterdir()
    }
    if example_name not in examples:
        raise FuzzymoteError(
            f"there is no example {example_name!r}; {format_suggestion(example_name, sorted(examples))}"
        )
    zone = parse_zone(zone_name or get_localzone_name() or "UTC")
    epoch = _choose_epoch(datetime.now(UTC), zone)
    text = examples[example_name].read_text(encoding="utf-8")
    text = re.sub(r"(?m)^epoch *= *\S+", f"epoch = {epoch.isoformat()}", text)
    return write_site(site_directory, re.sub(r"(?m)^timezone *= *\S+", f'timezone = "{zone.key}"', text))


def reject_existing_site(site_directory: Path) -> None:
    """Raise FuzzymoteError if `site_directory` holds a site's settings or data."""
    for name in ("site.toml", "site.db", "recording.parquet"):
        if (site_directory / name).exists():
            raise FuzzymoteError(
                f"{site_directory} already has a {name}, which init never replaces; choose another directory"
            )


def write_site(site_directory: Path, text: str, recording: pd.DataFrame | None = None) -> Site:
    """Write `text` as the site.toml of a new site in `site_directory`, with keys and any `recording`.

    Nothing is written unless the site is valid. An existing secrets.toml is kept.
    """
    reject_existing_site(site_directory)
    site = parse_site(site_directory, tomllib.loads(text))
    site_directory.mkdir(parents=True, exist_ok=True)
    _update_gitignore(site_directory / ".gitignore")
    if not (site_directory / "secrets.toml").exists():
        create_secrets_file(site_directory)
    if recording is not None:
        with write_atomically(site.recording_path) as temporary_path:
            recording.to_parquet(temporary_path, index=False)
    with write_atomically(site_directory / "site.toml") as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")
    return load_site(site_directory)


def build_site_document(
    site_directory: Path,
    options: InitOptions,
    zone_name: str,
    first_time: datetime,
    sample_period_s: int,
    channels: dict[str, Any],
    devices: dict[str, Any],
) -> dict[str, Any]:
    """Return the contents of site.toml for `site_directory`, with the tables `channels` and `devices`.

    The epoch precedes `first_time` in `zone_name`. Unless `options` sets the window, it is
    `sample_period_s` rounded up to hours.
    """
    window = options.window or format_duration(3600 * math.ceil(sample_period_s / 3600))
    parse_duration(window, "--window")
    durations = {"sample_period": format_duration(sample_period_s), "window": window, "hop": options.hop}
    defaults = ClusteringSection()
    has_wind = any(table.get("quantity") == "wind_speed" for table in channels.values())
    return {
        "version": VERSION,
        "name": options.name or site_directory.resolve().name,
        "timezone": zone_name,
        "epoch": _choose_epoch(first_time, parse_zone(zone_name)),
        "network": {key: value for key, value in durations.items() if value}
        | {"forward_readings": options.forward_readings},
        "clustering": {
            "radius": defaults.radius if options.radius is None else options.radius,
            "drift": defaults.drift if options.drift is None else options.drift,
        },
        **({"fire": {"wind_height": options.wind_height}} if has_wind else {}),
        "channels": channels,
        "devices": devices,
    }


def build_channel_table(quantity: str, unit: str, decimals: int, bounds: Sequence[float]) -> dict[str, Any]:
    """Return the table of a channel with `unit`, `decimals` and the range `bounds`; `quantity` may be ""."""
    table = {"unit": unit, "step": 10**-decimals, "range": list(bounds)}
    return {"quantity": quantity} | table if quantity else table


def resolve_ranges(options: InitOptions, channel_names: Sequence[str]) -> dict[str, tuple[float, float]]:
    """Return the ranges in `options`, keyed by their spelling in `channel_names`."""
    spellings = {name.strip().casefold(): name for name in channel_names}
    for name in options.ranges:
        if name.strip().casefold() not in spellings:
            raise FuzzymoteError(
                f"--range names {name!r}, which is not a channel; {format_suggestion(name, channel_names)}"
            )
    return {spellings[name.strip().casefold()]: bounds for name, bounds in options.ranges.items()}


def build_device_tables(stations: Mapping[str, dict[str, Any]], head_count: int) -> dict[str, Any]:
    """Return the tables of `head_count` heads and of `stations`, which are divided among them by area."""
    if head_count > len(stations):
        raise FuzzymoteError(f"--heads {head_count} is more than the {len(stations)} stations; choose fewer")
    head_prefix = "head"
    while any(name.casefold().startswith(head_prefix) for name in stations):
        head_prefix = f"_{head_prefix}"
    positions = {name: _get_position(table) for name, table in stations.items()}
    tables: dict[str, Any] = {}
    head_keys: dict[str, dict[str, str]] = {}
    for head_id, members in enumerate(_partition_stations(list(stations), positions, head_count), 1):
        head_name = f"{head_prefix}{head_id}"
        tables[head_name] = {"id": head_id, "role": "head"}
        head_keys |= {member: {"head": head_name} for member in members}
    for device_id, (name, table) in enumerate(stations.items(), head_count + 1):
        tables[name] = {"id": device_id} | head_keys.get(name, {}) | table
    return tables


def _build_blank_channel_table(name: str, bounds: tuple[float, float] | None) -> dict[str, Any]:
    if inferred := quantities.infer_quantity(name):
        quantity = quantities.QUANTITIES[inferred.quantity]
        unit = inferred.unit or quantity.unit
        bounds = bounds or quantities.get_clustering_range(quantity.name, unit)
        return build_channel_table(quantity.name, unit, quantity.decimals, bounds)
    if not bounds:
        raise FuzzymoteError(f"{name!r} is not a known quantity; give its range with --range {name}=LOW:HIGH")
    low, high = bounds
    return build_channel_table("", "", 4 - math.ceil(math.log10(high - low)), bounds)


def _update_gitignore(path: Path) -> None:
    existing_lines = path.read_bytes().splitlines() if path.exists() else []
    missing_lines = [
        f"{pattern}\n" for pattern in _GITIGNORE_PATTERNS if pattern.encode() not in existing_lines
    ]
    with path.open("a", encoding="utf-8") as file:
        file.write(("\n" if existing_lines else "") + "".join(missing_lines))


def _get_position(table: Mapping[str, Any]) -> _Position:
    if "lat" in table:
        # The latitude is rounded to 10 degrees, so that neighbouring stations have the same scale.
        east_scale, north_scale = get_metres_per_degree(round(table["lat"], -1))
        return _Position(table["lon"] * east_scale, table["lat"] * north_scale)
    return _Position(table.get("x", 0), table.get("y", 0))


def _partition_stations(
    names: list[str], positions: Mapping[str, _Position], group_count: int
) -> list[list[str]]:
    """Divide `names` into `group_count` groups of equal size, by recursively bisecting the longer axis."""
    if group_count <= 1:
        return [names] * group_count
    width_m, height_m = (
        max(coordinates) - min(coordinates)
        for coordinates in zip(*(positions[name] for name in names), strict=True)
    )
    names = sorted(
        names, key=lambda name: positions[name].north_m if height_m > width_m else positions[name].east_m
    )
    lower_group_count = group_count // 2
    split_index = len(names) * lower_group_count // group_count
    return [
        *_partition_stations(names[:split_index], positions, lower_group_count),
        *_partition_stations(names[split_index:], positions, group_count - lower_group_count),
    ]


def _choose_epoch(first_time: datetime, zone: ZoneInfo) -> datetime:
    """Return a Monday 00:00 in standard time before `first_time`, so that windows align to local days."""
    local_time = first_time.astimezone(zone)
    standard_zone = timezone((local_time.utcoffset() or timedelta()) - (local_time.dst() or timedelta()))
    day = local_time.date() - timedelta(days=2)
    return datetime.combine(day - timedelta(days=day.weekday()), time(), standard_zone)
