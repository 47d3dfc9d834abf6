"""The `predict` command."""

from pathlib import Path
from typing import Annotated

import typer

from fuzzymote.commands import _learning as shared
from fuzzymote.commands._table_flags import add_table_flags
from fuzzymote.console import JsonFlag, print_json, stderr_console, stdout_console
from fuzzymote.tables.options import TableOptions
lazy from fuzzymote.learn.dataset import Dataset, expand_directories, read_datasets
lazy from fuzzymote.learn.evaluation import build_prediction_table
lazy from fuzzymote.learn.model import Model
lazy from fuzzymote.tables.writer import write_table

PANEL = "Classify"


@add_table_flags
def command(
    model_path: shared.ModelArgument,
    data: shared.DataArgument,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT", help="A CSV or Parquet file.")],
    table_options: TableOptions,
    group: shared.GroupOption = None,
    json: JsonFlag = False,
) -> None:
    """Classify each row exactly as a node would."""
    shared.check_output_path(output, [model_path, *expand_directories(data)])
    model = Model.load(model_path)
    dataset = Dataset.concatenate_batches(
        list(read_datasets(data, None, model.inputs, group, None, table_options, model.group))
    )
    predictions = build_prediction_table(model, dataset)
    write_table(predictions, output)
    shared.print_notes(dataset.notes)
    if dataset.malformed_indices:
        stderr_console.print("each malformed row has a blank answer, so that the rows still line up")
    class_counts = predictions["predicted"].value_counts().reindex(model.classes, fill_value=0).to_dict()
    novel_count = int(predictions["novel"].sum())
    if json:
        print_json({"rows": len(predictions), "novel": novel_count, "classes": class_counts})
    else:
        breakdown = ", ".join(f"{name}: {count:,}" for name, count in class_counts.items())
        stdout_console.print(
            f"Wrote {len(predictions):,} rows to {output} ({breakdown}); {novel_count:,} are novel."
        )
