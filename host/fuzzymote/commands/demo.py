"""fuzzymote demo"""

from pathlib import Path
from typing import Annotated

import typer

from fuzzymote.console import JsonFlag, print_json, stderr_console, stdout_console
lazy from fuzzymote.demo.run import run_demo

PANEL = "Try it"


def command(
    site_directory: Annotated[Path, typer.Option("--out", metavar="DIR", help="The site to make.")] = Path(
        "fuzzymote-demo"
    ),
    json: JsonFlag = False,
) -> None:
    """Run the whole product on 15 days of real weather, with no boards."""
    stderr_console.print("Starting; the first run also compiles the kernels.", style="dim")
    result = run_demo(site_directory, lambda stage: stderr_console.print(f"{stage} ...", style="dim"))
    if json:
        print_json(vars(result.run) | vars(result) | {"report": str(result.report)})
        return
    rule_summary = (
        f"Rules: {result.rules}, merged from {result.rules_before_merge}. On days they never saw, "
        "the nodes told "
        f"morning, afternoon and night apart in {result.accuracy:.0%} of samples (always guessing night: "
        f"{result.majority_accuracy:.0%})."
    )
    stdout_console.print("", *result.findings, "", rule_summary, *result.run.format_lines(), "", sep="\n")
    stdout_console.print(f"Report: {result.report.resolve()}", style="bold")
