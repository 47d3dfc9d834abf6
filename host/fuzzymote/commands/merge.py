"""The `merge` command."""

from pathlib import Path
from typing import Annotated

import typer

from fuzzymote.commands import _learning as shared
from fuzzymote.console import JsonFlag, print_json, stdout_console
from fuzzymote.learn.options import TrainingOptions
lazy from fuzzymote.learn.combining import merge_models
lazy from fuzzymote.learn.model import Model

PANEL = "Classify"


def command(
    models: Annotated[list[Path], typer.Argument(metavar="MODEL...", help="Models with the same inputs.")],
    output: shared.ModelOutputOption,
    max_rules: shared.MaxRulesOption = 16,
    merge: shared.MergeOption = "moments",
    refine: shared.RefineOption = True,
    json: JsonFlag = False,
) -> None:
    """Make one rule base from models that were trained apart."""
    options = TrainingOptions(max_rules, merge=merge, refine=refine)
    merged = merge_models([Model.load(path) for path in models], options, [str(path) for path in models])
    merged.save(output)
    if json:
        print_json(shared.get_model_metrics(merged))
    else:
        stdout_console.print(shared.format_saved_model(merged, output))
