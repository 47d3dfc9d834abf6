"""The `train` command."""

from pathlib import Path
from typing import Annotated

import typer

from fuzzymote.commands import _learning as shared
from fuzzymote.commands._ranges import split_names
from fuzzymote.commands._table_flags import add_table_flags
from fuzzymote.console import JsonFlag, print_json, stderr_console, stdout_console
from fuzzymote.errors import FuzzymoteError
from fuzzymote.learn.options import TrainingOptions
from fuzzymote.tables.options import TableOptions
lazy from fuzzymote.features.plan import Plan
lazy from fuzzymote.learn.dataset import expand_directories, is_site, read_datasets
lazy from fuzzymote.learn.model import get_plan_inputs
lazy from fuzzymote.learn.spark import FileSource, train_on_spark
lazy from fuzzymote.learn.training import train

PANEL = "Classify"


@add_table_flags
def command(
    data: shared.DataArgument,
    output: shared.ModelOutputOption,
    table_options: TableOptions,
    label: shared.LabelOption = None,
    columns: shared.ColumnsOption = None,
    group: shared.GroupOption = None,
    since: shared.SinceOption = None,
    plan: Annotated[
        Path | None, typer.Option("--plan", metavar="PLAN", help="Window features from tune.")
    ] = None,
    parts: Annotated[
        int, typer.Option(min=1, max=1000, metavar="N", help="Learn so many parts apart, then merge them.")
    ] = 1,
    max_rules: shared.MaxRulesOption = 16,
    merge: shared.MergeOption = "moments",
    refine: shared.RefineOption = True,
    score: Annotated[bool, typer.Option(help="Also train without the last fifth, and score on it.")] = True,
    spark: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Train on this Spark cluster, such as spark://host:7077."),
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Learn fuzzy rules from labelled tables or from a site."""
    paths = expand_directories(data)
    shared.check_output_path(output, [*paths, *([plan] if plan else [])])
    if not label and not all(map(is_site, paths)):
        raise typer.BadParameter("name the column that holds the classes", param_hint="--label")
    feature_plan = Plan.load(plan) if plan else None
    column_names = split_names(columns) or None
    inputs = get_plan_inputs(feature_plan) if feature_plan else column_names
    if feature_plan and column_names and len(column_names) < len(feature_plan.inputs):
        raise FuzzymoteError(f"{plan} defines the inputs; remove --columns {columns}")
    options = TrainingOptions(max_rules, parts, merge, refine)
    with stderr_console.status("Training"):
        if spark:
            source = FileSource(paths, label, inputs, group, since, table_options)
            result = train_on_spark(spark, source, options, feature_plan, score)
        else:
            result = train(
                read_datasets(paths, label, inputs, group, since, table_options), options, feature_plan, score
            )
    result.model.save(output)
    shared.print_notes(result.notes)
    if json:
        print_json(
            {"rows": result.row_count, **shared.get_model_metrics(result.model), "held_out": result.held_out}
        )
        return
    stdout_console.print(shared.format_saved_model(result.model, output))
    if held_out := result.held_out:
        stdout_console.print(
            f"Held-out accuracy: {held_out.accuracy:.1%} on {held_out.method} ({held_out.rows:,} rows); "
            f"the commonest class scores {held_out.majority_accuracy:.1%}."
        )
        if result.model.plan:
            stdout_console.print(
                "If `tune` chose the plan on these rows, that is optimistic; `evaluate` on later data."
            )
    stdout_console.print(
        f"The model has learned from all {result.row_count:,} rows. Read it with: fuzzymote rules {output}"
    )
