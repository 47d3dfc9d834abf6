"""The `rules` command."""

from pathlib import Path
from typing import Annotated

import typer

from fuzzymote.commands import _learning as shared
from fuzzymote.console import JsonFlag, create_table, print_json, stdout_console
from fuzzymote.errors import FuzzymoteError
from fuzzymote.files import write_atomically
lazy from fuzzymote.learn.model import Model
lazy from fuzzymote.learn.plot import rules_figure
lazy from fuzzymote.learn.sentences import describe

PANEL = "Classify"


def command(
    model_path: shared.ModelArgument,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also draw the rules, as PNG, SVG or PDF.")
    ] = None,
    device_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also write the bytes for your own MicroPython program."),
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Show a model's rules in words and physical units."""
    model = Model.load(model_path)
    if plot:
        if plot.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise FuzzymoteError(f"cannot plot to {plot}; its suffix must be .png, .svg or .pdf")
        with write_atomically(plot) as temporary_path:
            rules_figure(model).savefig(temporary_path, dpi=130)
    if device_file:
        shared.check_output_path(device_file, [model_path])
        with write_atomically(device_file) as temporary_path:
            temporary_path.write_bytes(model.to_device_bytes())
    rule_texts = describe(model)
    if json:
        print_json({"label": model.label, "classes": model.classes, "rules": rule_texts})
        return
    table = create_table("rule", "rows", "sure", *(["hits"] if model.hits else []), "")
    for column in table.columns[:-1]:
        column.justify = "right"
    table.columns[-1].overflow = "fold"
    for rule_text in rule_texts:
        hits = [f"{rule_text.hits:,}"] if model.hits else []
        table.add_row(
            str(rule_text.number),
            f"{rule_text.share:.0%}",
            f"{rule_text.confidence:.0%}",
            *hits,
            rule_text.sentence,
        )
    stdout_console.print(table, soft_wrap=False)
    stdout_console.print("\nrows: the rule's share of the training rows. sure: its confidence at its centre.")
