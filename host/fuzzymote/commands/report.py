"""fuzzymote report"""

from pathlib import Path
from typing import Annotated

import typer

from fuzzymote.commands._site_flags import FromFlag, SiteArgument, ToFlag
from fuzzymote.console import JsonFlag, print_json, stdout_console
from fuzzymote.errors import FuzzymoteError
lazy from fuzzymote.report.geojson import write_geojson
lazy from fuzzymote.report.map_plot import write_map_image
lazy from fuzzymote.report.page import write_report
lazy from fuzzymote.report.survey import survey_hop
lazy from fuzzymote.site.config import load_site
lazy from fuzzymote.site.store import Store
lazy from fuzzymote.site.time_arguments import parse_time, parse_time_range

PANEL = "Analyse"

_PAGE_SUFFIXES = {".html", ".htm", ""}
_IMAGE_SUFFIXES = {".png", ".svg", ".pdf"}
_GEOJSON_SUFFIXES = {".geojson", ".json"}


def command(
    site_directory: SiteArgument,
    output_path: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="A .html page, or a .png or .geojson map. Default: SITE/report.html.",
        ),
    ] = None,
    start_text: FromFlag = None,
    end_text: ToFlag = None,
    time_text: Annotated[
        str | None, typer.Option("--at", metavar="TIME", help="A map's time. Default: the latest.")
    ] = None,
    layer_name: Annotated[
        str | None,
        typer.Option(
            "--layer",
            metavar="NAME",
            help="What a picture shows: clusters, danger or a channel. Default: the first two.",
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Write one self-contained HTML page, or a dated map."""
    site = load_site(site_directory)
    path = output_path or site.directory / "report.html"
    suffix = path.suffix.lower()
    if suffix not in _PAGE_SUFFIXES | _IMAGE_SUFFIXES | _GEOJSON_SUFFIXES or path.is_dir():
        raise FuzzymoteError(
            f"cannot write a report to {path}; give -o a file ending in .html, .png or .geojson"
        )
    if suffix in _PAGE_SUFFIXES and time_text:
        raise FuzzymoteError(f"--at is for a .png or .geojson map; the page {path} takes --from and --to")
    if suffix not in _PAGE_SUFFIXES and (start_text or end_text):
        raise FuzzymoteError(f"--from and --to are for a page; the map {path} takes --at")
    if layer_name and suffix not in _IMAGE_SUFFIXES:
        raise FuzzymoteError(f"--layer is for a .png map; {path} contains every layer")
    findings = []
    with Store(site) as store:
        if suffix in _PAGE_SUFFIXES:
            findings = write_report(site, store, path, *parse_time_range(site, start_text, end_text))
        else:
            view = survey_hop(site, store, parse_time(site, time_text, "--at") if time_text else None)
            if suffix in _IMAGE_SUFFIXES:
                write_map_image(view, path, layer_name)
            else:
                write_geojson(view, path)
    if as_json:
        print_json({"path": str(path), "findings": findings})
    else:
        stdout_console.print("\n".join([*findings, f"Wrote {path}."]))
