"""The flags of every command that reads a table."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, get_type_hints

import typer

from fuzzymote.tables.options import TableOptions


class _FlagHelp(NamedTuple):
    metavar: str | None
    text: str


# By field of TableOptions.
_FLAG_HELP = {
    "time_column": _FlagHelp("COL[,COL]", "The time: one column, date and clock, or year,month,day,hour."),
    "station_column": _FlagHelp("COL", "The column that names the station."),
    "station_name": _FlagHelp("NAME", "The station of files that hold only one. Default: the file's name."),
    "wide": _FlagHelp("CHANNEL", "Each column is a station's readings of this channel."),
    "date_order": _FlagHelp(None, "How to read a date such as 01/02/03."),
    "zone": _FlagHelp("ZONE", "The zone of times that state none: Europe/Brussels or -05:00. Default: UTC."),
    "start": _FlagHelp("TIME", "The first row's time, for a table without clock times."),
    "period": _FlagHelp("SPAN", "The time between rows of a table without times, such as 30s."),
    "missing": _FlagHelp("VALUE", "A value that means no reading; COL=VALUE for one column. Repeatable."),
    "keep_value": _FlagHelp("VALUE", "A real reading that looks like a marker; or COL=VALUE. Repeatable."),
    "unit": _FlagHelp("COL=UNIT", "A column's unit, such as wind=m/s. Repeatable."),
    "header": _FlagHelp(None, "Whether the first row holds names."),
    "names": _FlagHelp("A,B,...", "Names for the columns; 1-4 stands for 1,2,3,4."),
    "skip_lines": _FlagHelp("N", "Lines to pass over at the top."),
    "sheet": _FlagHelp("NAME", "The sheet of a workbook, by name or number."),
    "delimiter": _FlagHelp("CHAR", "What separates cells: one character, tab or space."),
    "decimal": _FlagHelp(None, "The decimal mark."),
    "encoding": _FlagHelp("NAME", "The text encoding, such as cp1250."),
}


def _build_parameter(field: str, field_type: Any) -> inspect.Parameter:
    flag_help = _FLAG_HELP[field]
    flag = "--header/--no-header" if field == "header" else f"--{field.replace('_', '-')}"
    option = typer.Option(
        flag,
        metavar=flag_help.metavar,
        help=flag_help.text,
        show_default=False,
        rich_help_panel="Reading files",
    )
    flag_type = list[str] if field_type == tuple[str, ...] else field_type
    return inspect.Parameter(
        field, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[flag_type | None, option]
    )


def add_table_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap `command`, replacing its `table_options` parameter with one flag per field of TableOptions.

    A parameter of `command` that has a field's name, such as `zone`, also sets that field.
    """
    command_parameters = dict(inspect.signature(command, eval_str=True).parameters)
    del command_parameters["table_options"]
    flag_parameters = [
        _build_parameter(field, field_type)
        for field, field_type in get_type_hints(TableOptions).items()
        if field not in command_parameters
    ]

    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        option_values: dict[str, Any] = {
            field: tuple(value) if isinstance(value, list) else value
            for field in _FLAG_HELP
            if (value := arguments.get(field)) is not None
        }
        command(
            **{name: value for name, value in arguments.items() if name in command_parameters},
            table_options=TableOptions(**option_values),
        )

    parameters = [*command_parameters.values(), *flag_parameters]
    run_command.__dict__["__signature__"] = inspect.Signature(parameters)
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command
