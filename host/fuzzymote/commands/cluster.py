"""`fuzzymote cluster`: SUBFCM on a table."""

import math
from pathlib import Path
from typing import Annotated

import typer

from fuzzymote import console
from fuzzymote.commands._ranges import parse_ranges, split_names
from fuzzymote.commands._table_flags import add_table_flags
from fuzzymote.errors import FuzzymoteError
from fuzzymote.tables.options import TableOptions
lazy from fuzzymote.clustering.physical import build_parameters
lazy from fuzzymote.clustering.table import ClusteredTable, cluster_table
lazy from fuzzymote.tables.reader import read_table
lazy from fuzzymote.tables.writer import write_table

PANEL = "Analyse"


@add_table_flags
def command(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A table of readings.")],
    table_options: TableOptions,
    columns: Annotated[
        str | None, typer.Option(metavar="A,B", help="Up to 8 names or numbers. Default: all readings.")
    ] = None,
    radius: Annotated[
        float, typer.Option(help="Of a cluster, as a share of the ranges. Smaller finds more.")
    ] = 0.15,
    ranges: Annotated[
        list[str] | None,
        typer.Option(
            "--range", metavar="COL=LO:HI", help="Repeatable. Default: the quantity's, or else the values'."
        ),
    ] = None,
    squash: Annotated[float, typer.Option(help="How many radii a seed keeps others away.")] = 1.25,
    accept: Annotated[
        float, typer.Option(help="The share of the first potential that is a sure seed.")
    ] = 0.5,
    reject: Annotated[float, typer.Option(help="The share of it at which seeding ends.")] = 0.15,
    exponent: Annotated[float, typer.Option(help="Higher makes memberships fuzzier.")] = 2.0,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="Write the rows with their clusters and memberships.")
    ] = None,
    json: console.JsonFlag = False,
) -> None:
    """Find the fuzzy clusters in a table, and how many there are."""
    if out and out.exists() and out.samefile(file):
        raise FuzzymoteError(f"{out} is the input; give -o another name")
    parameters = build_parameters(
        radius=radius, squash=squash, accept=accept, reject=reject, exponent=exponent
    )
    explicit_ranges = parse_ranges(ranges)
    table = read_table(file, table_options)
    result = cluster_table(table, split_names(columns), explicit_ranges, parameters)
    notes = [table.usage(result.used_row_count), *result.notes]
    if out:
        write_table(result.append_memberships(), out)
    for note in notes:
        console.stderr_console.print(note)
    if json:
        _print_json(result, notes)
        return
    _print_centres(result)
    _print_ranges(result, radius)
    if out:
        console.stdout_console.print(f"Wrote {len(table):,} rows to {out}.")


def _round_centres(result: ClusteredTable) -> list[list[float]]:
    return [
        list(map(round, centre, result.decimals, strict=True)) for centre in result.clusters.centres.tolist()
    ]


def _print_json(result: ClusteredTable, notes: list[str]) -> None:
    clusters = result.clusters
    console.print_json(
        {
            "rows": result.used_row_count,
            "columns": list(result.values.columns),
            "centres": _round_centres(result),
            "weights": clusters.weights.tolist(),
            "spreads": clusters.spreads.tolist(),
            "ranges": clusters.ranges.tolist(),
            "clipped": clusters.clipped_counts.tolist(),
            "notes": notes,
        }
    )


def _print_centres(result: ClusteredTable) -> None:
    clusters, stdout = result.clusters, console.stdout_console
    headings = (f"{name} {result.table.units.get(name, '')}".strip() for name in result.values.columns)
    view = console.create_table("cluster", "rows", "share", *headings)
    for index, centre in enumerate(_round_centres(result)):
        cells = (
            "" if math.isnan(value) else f"{value:,.{max(0, decimals - 1)}f}"
            for value, decimals in zip(centre, result.decimals, strict=True)
        )
        view.add_row(str(index + 1), f"{clusters.weights[index]:,}", f"{clusters.shares[index]:.0%}", *cells)
    # A narrow terminal must not truncate digits.
    view.width = stdout.measure(view, options=stdout.options.update_width(10_000)).maximum
    stdout.print(view, crop=False)


def _print_ranges(result: ClusteredTable, radius: float) -> None:
    named_ranges = zip(result.values.columns, result.clusters.ranges, strict=True)
    descriptions = (f"{name} {low:g} to {high:g}" for name, (low, high) in named_ranges)
    console.stdout_console.print(f"The radius is {radius:g} of these ranges: {'; '.join(descriptions)}.")
