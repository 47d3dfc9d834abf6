"""fuzzymote simulate"""

from pathlib import Path
from typing import Annotated

import typer
lazy from rich.progress import track

from fuzzymote.commands._site_flags import SiteArgument
from fuzzymote.console import JsonFlag, print_json, stderr_console, stdout_console
from fuzzymote.durations import parse_duration
from fuzzymote.errors import FuzzymoteError
lazy from fuzzymote.simulate.estimates import PowerSupply
lazy from fuzzymote.simulate.run import simulate_site
lazy from fuzzymote.simulate.sweep import build_cases, run_case
lazy from fuzzymote.simulate.sweep_report import format_findings, write_sweep
lazy from fuzzymote.site.config import load_site

PANEL = "Try it"


def command(
    site_directory: SiteArgument,
    loss: Annotated[float, typer.Option(min=0, max=1, help="The chance that any one frame is lost.")] = 0,
    seed: Annotated[int, typer.Option(help="The same seed gives the same run.")] = 0,
    duration: Annotated[
        str | None, typer.Option("--for", metavar="SPAN", help="Site time to run for, such as 6h or 2d.")
    ] = None,
    battery_mah: Annotated[
        float, typer.Option("--battery", metavar="MAH", min=1, max=1e6, help="Each device's battery.")
    ] = 2500,
    overhead_ma: Annotated[
        float,
        typer.Option("--overhead", metavar="MA", min=0, max=1000, help="What a board draws beside its chip."),
    ] = 0,
    sweep: Annotated[
        bool,
        typer.Option("--sweep", help="Vary channels, period, density and drift; site.db is left alone."),
    ] = False,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="DIR", help="For --sweep's table and plots; else SITE/sweep."),
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Run the real firmware and collector in virtual time: delivery, delay, accuracy and battery life.

    A site without a recording runs on synthetic weather, for planning before buying boards.
    """
    if output and not sweep:
        raise FuzzymoteError(f"-o {output} is for --sweep; without --sweep, a simulation writes site.db")
    site, supply = load_site(site_directory), PowerSupply(battery_mah, overhead_ma)
    duration_s = None if duration is None else parse_duration(duration, "--for")
    if sweep:
        cases = build_cases(site, seed, duration_s)
        output_directory = output or site.directory / "sweep"
        output_directory.mkdir(parents=True, exist_ok=True)
        tracked_cases = track(
            cases,
            "Simulating",
            console=stderr_console,
            transient=True,
            disable=not stderr_console.is_terminal,
        )
        rows = [run_case(case, loss, seed, supply) for case in tracked_cases]
        table_path, plots_path = write_sweep(rows, output_directory)
        metrics: object = {"table": str(table_path), "plots": str(plots_path), "rows": rows}
        lines = [*format_findings(rows), f"Wrote {table_path} and {plots_path}."]
    else:
        metrics = simulation = simulate_site(site, loss, seed, duration_s, supply)
        lines = simulation.format_summary()
    if json:
        print_json(metrics)
    else:
        stdout_console.print("\n".join(lines))
