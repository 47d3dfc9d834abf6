"""fuzzymote pull"""

from typing import Annotated

import typer

from fuzzymote.commands._learning import ModelOutputOption, check_output_path, get_model_metrics
from fuzzymote.commands._site_flags import SerialFlag, SiteArgument, TimeoutFlag, UdpFlag
from fuzzymote.console import JsonFlag, print_json, stderr_console, stdout_console
from fuzzymote.errors import FuzzymoteError
from fuzzymote.files import reject_site_file
lazy from fuzzymote.collect.device_polling import get_default_timeout_s, has_boards, poll_while_collecting
lazy from fuzzymote.deploy.models import read_pulled_model, request_pull
lazy from fuzzymote.durations import format_approximate_duration
lazy from fuzzymote.site.config import load_site
lazy from fuzzymote.site.store import Store
lazy from fuzzymote.site.time_arguments import parse_duration_flag

PANEL = "Classify"


def command(
    site_directory: SiteArgument,
    device: Annotated[str, typer.Argument(metavar="DEVICE", help="Its name in site.toml.")],
    output: ModelOutputOption,
    timeout: TimeoutFlag = None,
    serial: SerialFlag = None,
    udp: UdpFlag = None,
    json: JsonFlag = False,
) -> None:
    """Fetch the model that a device runs, and how often each of its rules has fired."""
    site = load_site(site_directory)
    check_output_path(output, ())
    reject_site_file(output)
    timeout_s = parse_duration_flag(timeout, "--timeout", get_default_timeout_s(site))
    with Store(site) as store:
        if has_boards(site, serial, udp):
            previous_time = request_pull(site, store, device)
            stderr_console.print(
                f"Waiting up to {format_approximate_duration(timeout_s)} for {device} to call."
            )
            replies = (
                read_pulled_model(site, store, device, previous_time)
                for _ in poll_while_collecting(site, serial, udp, timeout_s)
            )
            model = next(filter(None, replies), None)
            replies.close()
            remedy = "check `fuzzymote status`, or give a longer --timeout"
        else:
            model = read_pulled_model(site, store, device, 0)
            remedy = "push a model and simulate, or give --serial or --udp"
    if model is None:
        raise FuzzymoteError(f"no model was received from {device}; {remedy}")
    model.save(output)
    if json:
        print_json(get_model_metrics(model) | {"hits": model.hits})
    else:
        stdout_console.print(
            f"Wrote {output}: {model.rule_count} rules, "
            f"which have classified {sum(model.hits or ()):,} samples."
        )
