"""fuzzymote emulate"""

import math
import shlex
import signal
import sys
from contextlib import ExitStack, suppress
from typing import Annotated

import typer

from fuzzymote.commands._site_flags import SiteArgument
from fuzzymote.console import JsonFlag, create_table, print_json, stderr_console, stdout_console
from fuzzymote.errors import FuzzymoteError
lazy from fuzzymote.emulate.ports import RealTimeEmulation
lazy from fuzzymote.emulate.run import emulate_site
lazy from fuzzymote.site.config import Site, load_site
lazy from fuzzymote.site.time_arguments import parse_duration_flag

PANEL = "Try it"

_DEFAULT_DURATION_S = 6 * 3600


def command(
    site_directory: SiteArgument,
    duration: Annotated[
        str | None,
        typer.Option("--for", metavar="SPAN", help="Site time to run for: 6h, or with --ports until Ctrl-C."),
    ] = None,
    loss: Annotated[float, typer.Option(min=0, max=1, help="The chance that a radio frame is lost.")] = 0,
    seed: Annotated[int, typer.Option(help="The same seed gives the same run.")] = 0,
    ports: Annotated[
        bool, typer.Option("--ports", help="Offer each board as a serial port, for flash, collect and push.")
    ] = False,
    blank: Annotated[bool, typer.Option("--blank", help="With --ports: start with nothing flashed.")] = False,
    speed: Annotated[float, typer.Option(min=1, max=1000, help="With --ports: run this much faster.")] = 1,
    json: JsonFlag = False,
) -> None:
    """Run the firmware on virtual boards, one MicroPython process each, into site.db."""
    if not ports and (blank or speed != 1):
        raise typer.BadParameter("--blank and --speed need --ports")
    if ports and loss:
        raise typer.BadParameter(f"--loss {loss:g} cannot be used with --ports")
    if sys.platform != "linux":
        raise FuzzymoteError(
            f"virtual boards need Linux on x86-64, not {sys.platform}; use `fuzzymote simulate`"
        )
    site = load_site(site_directory)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if ports:
        _run_in_real_time(site, parse_duration_flag(duration, "--for", math.inf), blank, speed, json)
        return
    result = emulate_site(site, parse_duration_flag(duration, "--for", _DEFAULT_DURATION_S), loss, seed)
    if json:
        print_json(result.metrics)
    else:
        stdout_console.print("\n".join(result.metrics.format_lines()))
    for name, crash_report in result.crash_reports.items():
        stderr_console.print(f"{name} crashed: {crash_report}")
    if result.crash_reports:
        raise typer.Exit(1)


def _run_in_real_time(site: Site, duration_s: float, blank: bool, speed: float, json: bool) -> None:
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        emulation = RealTimeEmulation(site, stack, blank, speed, None)
        udp_address = f"127.0.0.1:{emulation.udp_port}"
        if json:
            print_json({"ports": emulation.ports, "udp": udp_address})
        else:
            _print_instructions(site, emulation.ports, udp_address, blank)
        sys.stdout.flush()
        emulation.run_for(duration_s)


def _print_instructions(site: Site, serial_ports: dict[str, str], udp_address: str, blank: bool) -> None:
    """Print the table of `serial_ports`, and the `flash` and `collect` commands that use them."""
    table = create_table("Device", "Role", "Link", "Port")
    collect_command = ["fuzzymote", "collect", str(site.directory)]
    for name, device in site.devices.items():
        table.add_row(name, device.role, device.link, serial_ports[name])
        if device.link == "serial":
            collect_command += ["--serial", serial_ports[name]]
    if any(site.devices[name].link == "wifi" for name in site.get_members("")):
        collect_command += ["--udp", udp_address]
    stdout_console.print(table)
    stdout_console.print("\nIn another terminal:")
    if blank:
        for name, port in serial_ports.items():
            flash_command = ["fuzzymote", "flash", str(site.directory), name, "--port", port]
            stdout_console.print(f"  {shlex.join(flash_command)}")
    stdout_console.print(f"  {shlex.join(collect_command)}")
    stdout_console.print(
        "Their readings are made up, and `collect` stores them as real. Ctrl-C ends the boards."
    )
