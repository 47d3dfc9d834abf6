"""Arguments and flags that the site commands share. `site.time_arguments` parses the times."""

from pathlib import Path
from typing import Annotated

import typer

SiteArgument = Annotated[
    Path, typer.Argument(metavar="SITE", help="The site's directory.", show_default=False)
]
SerialFlag = Annotated[
    list[str] | None, typer.Option("--serial", metavar="PORT", help="A board's serial port. Repeatable.")
]
UdpFlag = Annotated[
    list[str] | None, typer.Option("--udp", metavar="HOST:PORT", help="An address to listen on. Repeatable.")
]
FromFlag = Annotated[
    str | None,
    typer.Option(
        "--from", metavar="TIME", help="As in '2025-06-01 14:00', '14:00' or '2h ago', in the site's zone."
    ),
]
ToFlag = Annotated[
    str | None, typer.Option("--to", metavar="TIME", help="The end, itself left out; or 'now'.")
]
DevicesFlag = Annotated[
    list[str] | None, typer.Option("--device", metavar="NAME", help="A device. Repeatable.")
]
TimeoutFlag = Annotated[
    str | None,
    typer.Option("--timeout", metavar="SPAN", help="How long to wait. Default: a little over one hop."),
]
