"""Arguments and output shared by the classification commands."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from fuzzymote.console import stderr_console
from fuzzymote.errors import FuzzymoteError
from fuzzymote.learn.options import MergeMethod
lazy from fuzzymote.learn.model import Model

DataArgument = Annotated[
    list[Path], typer.Argument(metavar="DATA...", help="Tables, directories of tables, or a site.")
]
ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL", help="A model from train, merge or pull.")]
ModelOutputOption = Annotated[
    Path,
    typer.Option("--output", "-o", metavar="MODEL", help="JSON, or a device's bytes if it ends in .bin."),
]
LabelOption = Annotated[
    str | None, typer.Option(metavar="COL", help="The column of classes. A site has its own labels.")
]
ColumnsOption = Annotated[
    str | None, typer.Option(metavar="A,B", help="The inputs. Default: every other column of readings.")
]
GroupOption = Annotated[
    str | None, typer.Option(metavar="COL", help="The column that tells devices, people or trials apart.")
]
SinceOption = Annotated[str | None, typer.Option(metavar="TIME", help="Use only rows from this time on.")]
MaxRulesOption = Annotated[int, typer.Option(min=1, max=32, metavar="N", help="The rule budget.")]
MergeOption = Annotated[
    MergeMethod, typer.Option("--merge", help="Match moments, or average as the paper does.")
]
RefineOption = Annotated[bool, typer.Option(help="Tune the merged rules to tell the classes apart.")]

_MAX_FILE_NOTES = 6


def print_notes(notes: list[str]) -> None:
    """Print `notes` to standard error, with one line in place of many files that had no rows excluded."""
    complete_file_notes = [note for note in notes if ": used " in note and ";" not in note]
    if len(complete_file_notes) > _MAX_FILE_NOTES:
        other_notes = (note for note in notes if note not in set(complete_file_notes))
        notes = [f"used every row of {len(complete_file_notes)} files", *other_notes]
    for note in notes:
        stderr_console.print(note)


def check_output_path(output_path: Path, input_paths: Iterable[Path]) -> None:
    """Raise FuzzymoteError if `output_path` is a directory or one of `input_paths`."""
    if output_path.is_dir():
        raise FuzzymoteError(f"{output_path} is a directory; pass a file name to -o")
    if output_path.exists() and any(path.exists() and output_path.samefile(path) for path in input_paths):
        raise FuzzymoteError(f"{output_path} is also an input; pass another name to -o")


def get_model_metrics(model: Model) -> dict[str, object]:
    """Return the size, inputs and classes of `model` under their --json keys."""
    return {
        "rules": model.rule_count,
        "rules_before_merge": model.system.rules_before_merge,
        "bytes": len(model.to_device_bytes()),
        "inputs": [model_input.name for model_input in model.inputs],
        "classes": model.classes,
    }


def format_saved_model(model: Model, path: Path) -> str:
    """Return the lines that report saving `model` to `path`."""
    input_names = ", ".join(model_input.name for model_input in model.inputs)
    return (
        f"Wrote {path}: {model.rule_count} rules (from {model.system.rules_before_merge}), "
        f"{len(model.to_device_bytes()):,} bytes on a device.\n"
        f"Inputs: {input_names}\nClasses: {', '.join(model.classes)}"
    )
