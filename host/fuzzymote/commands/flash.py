"""fuzzymote flash"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from fuzzymote.commands._site_flags import SiteArgument
from fuzzymote.console import JsonFlag, print_json, stderr_console, stdout_console
lazy from fuzzymote.deploy.build.bundle import MANIFEST_FILE, write_bundle
lazy from fuzzymote.deploy.build.crosscompile import get_host_arch
lazy from fuzzymote.deploy.flash.install import FlashResult, flash_device
lazy from fuzzymote.site.config import Site, load_site

PANEL = "Run a network"


def command(
    site_directory: SiteArgument,
    device: Annotated[str, typer.Argument(metavar="DEVICE", help="Its name in site.toml.")],
    port: Annotated[
        str | None,
        typer.Option("--port", metavar="PORT", help="A serial port or URL; by default the one ESP32 on USB."),
    ] = None,
    bundle: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write the files here instead, for `mpremote mip install`."),
    ] = None,
    virtual: Annotated[
        bool, typer.Option("--virtual", help="Build the bundle for one of `emulate`'s boards.")
    ] = False,
    json: JsonFlag = False,
) -> None:
    """Install a device's firmware, settings and key on a board, and report its self-test."""
    if (bundle and port) or (virtual and not bundle):
        raise typer.BadParameter("--bundle takes no --port, and --virtual needs --bundle")
    site = load_site(site_directory)
    if site.get_device(device).role == "node" and not site.devices[device].sensors:
        stderr_console.print(f"{device} has no sensors in site.toml, so it will measure nothing.")
    if bundle is None:
        result = flash_device(site, device, port, stderr_console.print)
        if json:
            print_json(result)
        else:
            _print_result(site, result)
        return
    files = write_bundle(site, device, bundle, get_host_arch() if virtual else None)
    stderr_console.print(f"{bundle} holds the key of {device}, and any Wi-Fi password: keep it private.")
    if json:
        print_json({"device": device, "files": list(files), "bytes": sum(map(len, files.values()))})
        return
    stdout_console.print("To install it, in place of any main.py on the board:")
    stdout_console.print(f"  mpremote mip install {shlex.quote((bundle / MANIFEST_FILE).as_posix())} + reset")


def _print_result(site: Site, result: FlashResult) -> None:
    for old_path, new_path in result.kept.items():
        stdout_console.print(f"Your {old_path} is kept on the board as {new_path}.")
    if result.earlier_data:
        stdout_console.print(
            f"The board was another device. Any data it had not sent stays in {result.earlier_data}."
        )
    changes = f"{len(result.written)} files written" if result.written else "already up to date"
    changes += f", {len(result.removed)} stale removed" if result.removed else ""
    stdout_console.print(
        f"Flashed {result.device} ({result.chip}, MicroPython {result.micropython}): {changes}."
    )
    stdout_console.print(f"Self-test passed, with {result.free_heap // 1000} kB of memory free.")
    readings = [
        f"{name} {value:.10g} {site.channels[name].unit}".strip()
        for name, value in result.readings.items()
        if value is not None
    ]
    if readings:
        stdout_console.print(f"First reading: {', '.join(readings)}.")
    for fault in result.faults:
        stdout_console.print(f"Sensor fault: {fault}.", style="yellow")
