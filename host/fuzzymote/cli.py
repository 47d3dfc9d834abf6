"""The `fuzzymote` command: registers the modules in `commands` and prints expected failures as one line."""

import atexit
import gc
import importlib
import pkgutil
import sqlite3
import sys
from collections.abc import Sequence
from typing import Annotated, NoReturn
lazy from importlib.metadata import version

import typer

from fuzzymote import commands
from fuzzymote.errors import FuzzymoteError

HELP_PANELS = ("Try it", "Run a network", "Analyse", "Classify")


def build_app(command_name: str = "") -> typer.Typer:
    """Build the application. If `command_name` is a command, register only it, which starts faster."""
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback(help="ESP32 sensor networks that cluster and classify their own readings.")(
        _parse_global_flags
    )
    names = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    modules = {
        name: importlib.import_module(f"{commands.__name__}.{name}")
        for name in ([command_name] if command_name in names else names)
        if not name.startswith("_")
    }
    for name, module in sorted(modules.items(), key=lambda item: HELP_PANELS.index(item[1].PANEL)):
        app.command(name, rich_help_panel=module.PANEL)(module.command)
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line on `arguments`, by default the process's, and raise SystemExit."""
    if arguments is None:
        arguments = sys.argv[1:]
        # Garbage collection over the large libraries' objects, during import and again at exit, is slow.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
    try:
        build_app(arguments[0] if arguments else "")(arguments, prog_name="fuzzymote")
    except FuzzymoteError as error:
        _exit_with_error(str(error))
    except OSError as error:
        _exit_with_error(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except sqlite3.Error as error:
        _exit_with_error(f"site.db cannot be used: {error}")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"fuzzymote {version('fuzzymote')}")
        raise typer.Exit


def _parse_global_flags(
    show_version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Declare the flags that precede the command; their callbacks do the work."""


def _exit_with_error(message: str) -> NoReturn:
    print(f"fuzzymote: {message}", file=sys.stderr)
    raise SystemExit(1)
