"""The `evaluate` command."""

import math
from typing import Annotated

import typer

from fuzzymote.commands import _learning as shared
from fuzzymote.commands._table_flags import add_table_flags
from fuzzymote.console import JsonFlag, create_table, print_json, stdout_console
from fuzzymote.tables.options import TableOptions
lazy from fuzzymote.learn.dataset import Dataset, read_datasets
lazy from fuzzymote.learn.evaluation import evaluate
lazy from fuzzymote.learn.model import Model

PANEL = "Classify"


@add_table_flags
def command(
    model_path: shared.ModelArgument,
    data: shared.DataArgument,
    table_options: TableOptions,
    label: Annotated[
        str | None, typer.Option(metavar="COL", help="The column of classes. Default: as in training.")
    ] = None,
    group: shared.GroupOption = None,
    since: shared.SinceOption = None,
    json: JsonFlag = False,
) -> None:
    """Score a model on labelled rows, in the fixed point that devices use."""
    model = Model.load(model_path)
    batches = read_datasets(
        data, label or model.label, model.inputs, group, since, table_options, model.group
    )
    dataset = Dataset.concatenate_batches(list(batches))
    shared.print_notes(dataset.notes)
    result = evaluate(model, dataset)
    if json:
        print_json(result)
        return
    stdout_console.print(
        f"Accuracy {result.accuracy:.2%} on {result.rows:,} rows (in floats {result.float_accuracy:.2%}), "
        f"kappa {result.kappa:.3f}.\n"
        f"The commonest class scores {result.majority_accuracy:.2%}, "
        f"and repeating the last label {result.repeat_last_accuracy:.2%}.\n"
        f"{result.rules} rules in {result.bytes:,} bytes; {result.novel_share:.1%} of the rows are novel.\n"
    )
    score_table = create_table("class", "rows", "precision", "recall", "F1")
    confusion_table = create_table("true \\ predicted", *model.classes)
    for score, counts in zip(result.classes, result.confusion, strict=True):
        metrics = score.precision, score.recall, score.f1
        percentages = ("-" if math.isnan(metric) else f"{metric:.1%}" for metric in metrics)
        score_table.add_row(score.name, f"{score.rows:,}", *percentages)
        confusion_table.add_row(score.name, *(f"{count:,}" for count in counts[: len(model.classes)]))
    for table in score_table, confusion_table:
        for column in table.columns[1:]:
            column.justify, column.overflow = "right", "fold"
        stdout_console.print(table)
        stdout_console.print()
