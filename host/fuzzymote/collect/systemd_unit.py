"""A systemd unit that keeps `collect` running on an unattended host."""

import getpass
import sys
from collections.abc import Sequence
from pathlib import Path

_UNIT_TEMPLATE = """\
[Unit]
Description=fuzzymote collector
# The clock need not be right: collect never sends a time earlier than its stored data.
After=network.target
StartLimitIntervalSec=0

[Service]
User={user}
WorkingDirectory={working_directory}
ExecStart={command}
Restart=always
RestartSec=5
NoNewPrivileges=true
ProtectSystem=full

[Install]
WantedBy=multi-user.target
"""


def format_systemd_unit(arguments: Sequence[str]) -> str:
    """Return a unit that runs `fuzzymote` with `arguments`, as the current user in the current directory."""
    return _UNIT_TEMPLATE.format(
        user=getpass.getuser(),
        working_directory=str(Path.cwd()).replace("%", "%%"),
        command=" ".join(map(_quote_argument, [sys.executable, "-m", "fuzzymote", *arguments])),
    )


def _quote_argument(argument: str) -> str:
    for character, escape in (("\\", "\\\\"), ('"', '\\"'), ("\n", "\\n"), ("%", "%%"), ("$", "$$")):
        argument = argument.replace(character, escape)
    return f'"{argument}"'
