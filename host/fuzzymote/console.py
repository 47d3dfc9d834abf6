"""The consoles that every command prints to. Markup is disabled, so users' names are printed literally."""

from typing import Annotated

import typer
from rich.console import Console
lazy import msgspec
lazy from rich import box
lazy from rich.table import Table

JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]

stdout_console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
# Progress and warnings go to standard error, so that --json output can be piped.
stderr_console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def print_json(result: object) -> None:
    """Print `result`, made of dicts, dataclasses or structs, as JSON. NaN becomes null."""
    print(msgspec.json.format(msgspec.json.encode(result)).decode())


def create_table(*headings: str) -> Table:
    """Create an empty table with the column `headings`, in the style that all commands share."""
    return Table(*headings, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
