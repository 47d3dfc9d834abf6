"""fuzzymote tune"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
lazy from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from fuzzymote.commands._learning import (
    ColumnsOption,
    DataArgument,
    GroupOption,
    LabelOption,
    SinceOption,
    check_output_path,
    print_notes,
)
from fuzzymote.commands._ranges import split_names
from fuzzymote.commands._table_flags import add_table_flags
from fuzzymote.console import JsonFlag, create_table, print_json, stderr_console, stdout_console
from fuzzymote.errors import FuzzymoteError
from fuzzymote.tables.options import TableOptions
from fuzzymote.tune.settings import SELECTION_CHOICES, TuneSettings
lazy from fuzzymote.learn.dataset import expand_directories, is_site, load_dataset
lazy from fuzzymote.tune.compare import Comparison
lazy from fuzzymote.tune.compare import compare as compare_methods
lazy from fuzzymote.tune.picture import save_tuning_figure
lazy from fuzzymote.tune.tuning import ProgressCallback, Tuned, tune

PANEL = "Classify"
_SEARCH_PANEL = "The search"


def _make_search_option(help_text: str, metavar: str = "N") -> object:
    return typer.Option(metavar=metavar, help=help_text, rich_help_panel=_SEARCH_PANEL)


@add_table_flags
def command(
    data: DataArgument,
    table_options: TableOptions,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="PLAN", help="The plan to write, as JSON.")
    ] = None,
    label: LabelOption = None,
    columns: ColumnsOption = None,
    group: GroupOption = None,
    since: SinceOption = None,
    picture: Annotated[
        Path | None, typer.Option(metavar="FILE", help="PNG, SVG or PDF. Default: the plan's name with .png.")
    ] = None,
    compare: Annotated[
        bool, typer.Option("--compare", help="Score the paper's six methods on held-out rows. Takes minutes.")
    ] = False,
    window: Annotated[
        int | None, _make_search_option("The window W, in samples. Default: searched for.")
    ] = None,
    selection: Annotated[
        str, _make_search_option(f"{', '.join(SELECTION_CHOICES)}.", "METHOD")
    ] = TuneSettings.selection,
    max_features: Annotated[int, _make_search_option("The most features.")] = TuneSettings.max_features,
    max_state_bytes: Annotated[
        int,
        _make_search_option("The most that a node must keep between samples. The default fits deep sleep."),
    ] = TuneSettings.max_state_bytes,
    particles: Annotated[int, _make_search_option("The swarm's size.")] = TuneSettings.particles,
    iterations: Annotated[int, _make_search_option("The swarm's moves.")] = TuneSettings.iterations,
    seed: Annotated[int, _make_search_option("The same seed gives the same plan.")] = TuneSettings.seed,
    json: JsonFlag = False,
) -> None:
    """Find the sub-windows and features that make a labelled stream predictable."""
    input_paths = expand_directories(data)
    if not output and not compare:
        raise typer.BadParameter("name the plan to write", param_hint="-o")
    if not label and not all(map(is_site, input_paths)):
        raise typer.BadParameter("name the column that holds the classes", param_hint="--label")
    try:
        settings = TuneSettings(window, selection, max_features, max_state_bytes, particles, iterations, seed)
    except FuzzymoteError as error:
        raise typer.BadParameter(str(error).replace("_", "-")) from None
    if output:
        picture = picture or output.with_name(f"{output.stem or 'plan'}.png")
        if picture.suffix.lower() not in (".png", ".svg", ".pdf") or picture.resolve() == output.resolve():
            raise typer.BadParameter(
                f"give a file other than the plan, in PNG, SVG or PDF, not {picture}", param_hint="--picture"
            )
        for output_path in output, picture:
            check_output_path(output_path, input_paths)
    column_names = split_names(columns) or None
    dataset = load_dataset(input_paths, label, column_names, group, since, table_options)
    print_notes(dataset.notes)

    metrics: dict[str, object] = {"rows": int(dataset.labels.count())}
    if compare:
        with _show_progress() as progress:
            metrics["comparison"] = comparison = compare_methods(dataset, settings, progress)
        if not json:
            _print_comparison(comparison)
    if output and picture:
        with _show_progress() as progress:
            tuned = tune(dataset, settings, progress)
        tuned.plan.save(output)
        save_tuning_figure(tuned, dataset, picture)
        metrics |= _get_tuning_metrics(tuned) | {"picture": str(picture)}
        if not json:
            _print_plan(tuned)
            stdout_console.print(f"Wrote {output} and {picture}. Next: fuzzymote train ... --plan {output}")
    if json:
        print_json(metrics)


@contextmanager
def _show_progress() -> Iterator[ProgressCallback]:
    """Yield a callback that draws a bar on a terminal, and otherwise prints one line per stage."""
    columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(
        *columns, console=stderr_console, transient=True, disable=not stderr_console.is_terminal
    ) as bar:
        task = bar.add_task("Preparing", total=None)

        def update_progress(stage: str, completed_count: int, total_count: int) -> None:
            bar.update(task, description=stage, completed=completed_count, total=total_count)
            if completed_count == 0 and not stderr_console.is_terminal:
                stderr_console.print(f"{stage}...")

        yield update_progress


def _get_tuning_metrics(tuned: Tuned) -> dict[str, object]:
    return {
        "window": sum(tuned.best.layout) or 1,
        "sub_windows": tuned.best.layout,
        "selection": tuned.best.selection,
        "features": tuned.plan.feature_names,
        "state_bytes": tuned.plan.state_bytes,
        "validation": tuned.split,
        "accuracy": tuned.accuracy,
        "plain_accuracy": tuned.plain_accuracy,
        "layouts_tried": len(tuned.fitness_by_layout),
        "interrupted": tuned.is_interrupted,
    }


def _print_plan(tuned: Tuned) -> None:
    if tuned.is_interrupted:
        stdout_console.print("Stopped early; this is the best plan so far.")
    if tuned.best.layout:
        stdout_console.print(f"{tuned.best.description}. Features:")
        stdout_console.print("\n".join(f"  {name}" for name in tuned.plan.feature_names))
    elif tuned.has_failed_cross_check:
        stdout_console.print(
            "The best features won on one stretch but lost on others, so the plan keeps the plain readings."
        )
    else:
        stdout_console.print("No features were clearly better, so the plan keeps the plain readings.")
    if tuned.challenger:
        stdout_console.print(
            f"Validation accuracy on {tuned.split}: {tuned.challenger_accuracy:.1%} with features, "
            f"{tuned.plain_accuracy:.1%} with plain readings."
        )
    else:
        stdout_console.print("It has not been validated.")
    stdout_console.print(f"A node keeps {tuned.plan.state_bytes:,} bytes between samples.")


def _print_comparison(comparison: Comparison) -> None:
    stdout_console.print(
        f"Scored on {comparison.split} ({comparison.test_rows:,} rows), which no method saw."
    )
    headings = "Acc %", "Kappa", "TPR", "FPR", "Prec", "Recall", "F1", "MCC", "ROC", "CPU s"
    for classifier in dict.fromkeys(result.classifier for result in comparison.results):
        table = create_table(classifier, *headings)
        table.padding = 0, 0
        for result in comparison.results:
            if result.classifier == classifier:
                accuracy, *other_measures = result.measures.values()
                cells = [f"{measure:.3f}" for measure in other_measures]
                table.add_row(result.method, f"{100 * accuracy:.1f}", *cells, f"{result.seconds:.1f}")
        stdout_console.print()
        stdout_console.print(table)
