"""fuzzymote export"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from fuzzymote.commands._site_flags import FromFlag, SiteArgument, ToFlag
from fuzzymote.console import JsonFlag, print_json, stderr_console, stdout_console
lazy from fuzzymote.site.config import load_site
lazy from fuzzymote.site.export import export_table
lazy from fuzzymote.site.store import Store
lazy from fuzzymote.site.time_arguments import parse_time_range

PANEL = "Analyse"


def command(
    site_directory: SiteArgument,
    table: Annotated[
        Literal["readings", "clusters", "stations", "digests", "classes", "labels"],
        typer.Argument(help="What to write. Digests sum up each station's readings, hop by hop."),
    ],
    output_path: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="A .csv, .parquet or .geojson file.")
    ],
    start_text: FromFlag = None,
    end_text: ToFlag = None,
    json: JsonFlag = False,
) -> None:
    """Write a site's readings, clusters or stations to a file."""
    site = load_site(site_directory)
    with Store(site) as store:
        start, end = parse_time_range(site, start_text, end_text)
        row_count = export_table(site, store, table, output_path, start, end)
    has_head_members = any(device.head for device in site.devices.values())
    if table == "readings" and has_head_members and not site.network.forward_readings:
        stderr_console.print(
            "Heads pass on only sudden changes and late readings. For all of them set "
            "forward_readings = true in site.toml; "
            "`export SITE digests` has every station's means and extremes."
        )
    if json:
        print_json({"rows": row_count})
    else:
        stdout_console.print(f"Wrote {row_count:,} rows to {output_path}.")
