"""fuzzymote init"""

import dataclasses
import shlex
from pathlib import Path
from typing import Annotated

import typer

from fuzzymote.commands._ranges import parse_ranges, split_names
from fuzzymote.commands._site_flags import SiteArgument
from fuzzymote.commands._table_flags import add_table_flags
from fuzzymote.console import JsonFlag, print_json, stderr_console, stdout_console
from fuzzymote.errors import FuzzymoteError
from fuzzymote.tables.options import TableOptions
lazy from fuzzymote.site.config import Site
lazy from fuzzymote.site.create import (
    InitOptions,
    create_blank_site,
    create_example_site,
    reject_existing_site,
)
lazy from fuzzymote.site.from_recording import create_site_from_recording
lazy from fuzzymote.site.secrets import create_secrets_file
lazy from fuzzymote.tables.recording import read_recording, read_stations

PANEL = "Run a network"


@add_table_flags
def command(
    site_directory: SiteArgument,
    table_options: TableOptions,
    additional_paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FILE]...", help="More files of the recording.", show_default=False),
    ] = None,
    replay_paths: Annotated[
        list[Path] | None,
        typer.Option("--replay", metavar="FILE", help="A recording to build the site from."),
    ] = None,
    stations_path: Annotated[
        Path | None, typer.Option("--stations", metavar="FILE", help="The stations' lat, lon or x, y.")
    ] = None,
    example: Annotated[
        str | None, typer.Option(metavar="NAME", help="Start from fire-weather, usb or rooms.")
    ] = None,
    columns: Annotated[str | None, typer.Option(metavar="A,B", help="The channels.")] = None,
    ranges: Annotated[
        list[str] | None, typer.Option("--range", metavar="COL=LO:HI", help="A channel's range. Repeatable.")
    ] = None,
    radius: Annotated[
        float | None, typer.Option(min=0.02, max=1, help="Of a cluster, as a share of the ranges.")
    ] = None,
    head_count: Annotated[
        int | None, typer.Option("--heads", min=0, help="Cluster heads; 0 has nodes report to the host.")
    ] = None,
    node_count: Annotated[
        int, typer.Option("--nodes", min=1, max=4800, help="Nodes of a site without a recording.")
    ] = 2,
    window: Annotated[
        str | None, typer.Option(metavar="SPAN", help="The time clustered at once; 1h by default.")
    ] = None,
    hop: Annotated[
        str | None, typer.Option(metavar="SPAN", help="Shorter than the window, to make it slide.")
    ] = None,
    drift: Annotated[float | None, typer.Option(min=0, max=1, help="0 sends every window's centres.")] = None,
    forward_readings: Annotated[
        bool, typer.Option("--forward-readings", help="Store every reading.")
    ] = False,
    timezone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="The site's, such as Europe/Brussels.")
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Make a site with fresh keys: blank, from an example, or from a recording."""
    if (
        (site_directory / "site.toml").is_file()
        and not (site_directory / "secrets.toml").exists()
        and not (replay_paths or example)
    ):
        create_secrets_file(site_directory)
        stdout_console.print(f"Made new keys for the site in {site_directory}. Flash every board again.")
        return
    reject_existing_site(site_directory)
    if not replay_paths and (unused_path := stations_path or next(iter(additional_paths or ()), None)):
        raise FuzzymoteError(f"{unused_path}: a stations file or a recording needs --replay FILE")
    if timezone is None and "/" in (table_options.zone or ""):
        timezone = table_options.zone
    options = InitOptions(
        ranges=parse_ranges(ranges),
        radius=radius,
        drift=drift,
        head_count=head_count,
        window=window,
        hop=hop,
        forward_readings=forward_readings,
        timezone=timezone,
    )
    if example:
        if replay_paths or columns or options != InitOptions(timezone=timezone):
            raise FuzzymoteError("--example takes only --timezone; edit site.toml afterwards for the rest")
        site = create_example_site(site_directory, example, timezone)
    elif replay_paths:
        paths = [*replay_paths, *(additional_paths or ())]
        site = _create_replay_site(
            site_directory, paths, split_names(columns), stations_path, options, table_options
        )
    else:
        site = create_blank_site(site_directory, options, split_names(columns), node_count)
    _print_summary(site, bool(replay_paths), json)


def _create_replay_site(
    site_directory: Path,
    recording_paths: list[Path],
    column_names: list[str],
    stations_path: Path | None,
    options: InitOptions,
    table_options: TableOptions,
) -> Site:
    """Create a site from a recording, and print the rows used and any warnings."""
    recording = read_recording(recording_paths, column_names, table_options)
    if len(column_names) == len(recording.channels) and not table_options.wide:
        # --range may identify a channel as --columns did, such as by its column number.
        channel_names = dict(zip(column_names, recording.channels, strict=True))
        ranges = {channel_names.get(name, name): bounds for name, bounds in options.ranges.items()}
        options = dataclasses.replace(options, ranges=ranges)
    positions = read_stations(stations_path, table_options) if stations_path else None
    site, warnings = create_site_from_recording(site_directory, recording, positions, options)
    for line in (recording.format_usage(), *warnings):
        stderr_console.print(line)
    return site


def _print_summary(site: Site, has_recording: bool, json: bool) -> None:
    roles = [device.role for device in site.devices.values()]
    node_count, head_count = roles.count("node"), roles.count("head")
    if json:
        print_json({"nodes": node_count, "heads": head_count, "channels": site.channels})
        return
    quoted_directory = shlex.quote(str(site.directory))
    stdout_console.print(
        f"Made {site.directory / 'site.toml'}. Nodes: {node_count}. Heads: {head_count}. "
        f"Channels: {', '.join(site.channels)}."
    )
    stdout_console.print(
        f"Next: fuzzymote simulate {quoted_directory}"
        if has_recording
        else f"Next: edit it, then fuzzymote flash {quoted_directory} {next(iter(site.devices))}"
    )
