"""fuzzymote push"""

from pathlib import Path
from typing import Annotated

import typer

from fuzzymote.commands._site_flags import DevicesFlag, SerialFlag, SiteArgument, TimeoutFlag, UdpFlag
from fuzzymote.console import JsonFlag, print_json, stderr_console, stdout_console
from fuzzymote.errors import FuzzymoteError
lazy from fuzzymote.collect.device_polling import get_default_timeout_s, has_boards, poll_while_collecting
lazy from fuzzymote.deploy import models
lazy from fuzzymote.durations import format_approximate_duration
lazy from fuzzymote.learn.model import Model
lazy from fuzzymote.site.config import load_site
lazy from fuzzymote.site.store import Store
lazy from fuzzymote.site.time_arguments import parse_duration_flag

PANEL = "Classify"


def command(
    site_directory: SiteArgument,
    model: Annotated[
        Path | None, typer.Argument(metavar="[MODEL]", help="From train, merge or pull.")
    ] = None,
    devices: DevicesFlag = None,
    rollback: Annotated[
        bool, typer.Option("--rollback", help="Go back to the model before the last push.")
    ] = False,
    remove: Annotated[bool, typer.Option("--remove", help="Stop classifying.")] = False,
    wait: Annotated[bool, typer.Option(help="Wait until the devices run it.")] = True,
    timeout: TimeoutFlag = None,
    serial: SerialFlag = None,
    udp: UdpFlag = None,
    json: JsonFlag = False,
) -> None:
    """Send a model to the devices that have its inputs, sleeping ones too."""
    if bool(model) + rollback + remove != 1:
        raise typer.BadParameter("give a MODEL, or --rollback, or --remove")
    site = load_site(site_directory)
    timeout_s = parse_duration_flag(timeout, "--timeout", get_default_timeout_s(site))
    with Store(site) as store:
        start_time = min(site.get_current_time(), store.get_latest_time() or 0)
        if model:
            targets = models.push_model(site, store, Model.load(model), model.stem, devices or ())
        else:
            targets = (models.roll_back_model if rollback else models.remove_model)(
                site, store, devices or ()
            )
        outdated = models.find_outdated_devices(site, store, targets, start_time + 1)
        if outdated and wait and has_boards(site, serial, udp):
            stderr_console.print(
                f"Stored. Waiting up to {format_approximate_duration(timeout_s)} for the devices to call; "
                "Ctrl-C stops only the waiting."
            )
            for _ in poll_while_collecting(site, serial, udp, timeout_s):
                previous, outdated = (
                    outdated,
                    models.find_outdated_devices(site, store, targets, start_time + 1),
                )
                for name in previous:
                    if name not in outdated:
                        stderr_console.print(f"{name}: done")
                if not outdated:
                    break
            else:
                raise FuzzymoteError(
                    f"timed out after {timeout_s} s waiting for {', '.join(outdated[:8])} to confirm "
                    "the model; the update stays queued until they next connect to `collect`"
                )
    if json:
        print_json({"devices": list(targets), "waiting": outdated})
    elif outdated:
        stdout_console.print(
            f"Stored for {len(outdated)} of {len(targets)} devices to take on at the next collect, "
            "simulate or emulate."
        )
    else:
        stdout_console.print(f"Every device is up to date ({len(targets)}).")
