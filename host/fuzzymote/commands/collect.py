"""fuzzymote collect"""

import logging
import math
import signal
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated, Literal

import typer
lazy from rich.live import Live

from fuzzymote.commands._site_flags import SerialFlag, SiteArgument, UdpFlag
from fuzzymote.console import JsonFlag, print_json, stdout_console
from fuzzymote.errors import FuzzymoteError
lazy from fuzzymote.collect.background import BackgroundTask, run_background_tasks
lazy from fuzzymote.collect.log_config import log_to_stderr
lazy from fuzzymote.collect.port_selection import select_ports
lazy from fuzzymote.collect.service import Service, open_service
lazy from fuzzymote.collect.systemd_unit import format_systemd_unit
lazy from fuzzymote.commands._status_view import build_status_view
lazy from fuzzymote.publish.mqtt_broker import parse_broker
lazy from fuzzymote.publish.publisher_process import run_publisher_process
lazy from fuzzymote.publish.web_server import open_listener
lazy from fuzzymote.site.config import Site, load_site
lazy from fuzzymote.site.history.status import read_site_status
lazy from fuzzymote.site.history.window_models import refresh_window_models
lazy from fuzzymote.site.store import Store
lazy from fuzzymote.site.time_arguments import parse_duration_flag

PANEL = "Run a network"

_SERVE_TIMEOUT_S = 0.2

_logger = logging.getLogger(__name__)


def command(
    site_directory: SiteArgument,
    serial_ports: SerialFlag = None,
    udp_addresses: UdpFlag = None,
    duration: Annotated[
        str | None, typer.Option("--for", metavar="SPAN", help="Stop after this long.")
    ] = None,
    web: Annotated[bool, typer.Option("--web", help="Serve the report, live, to this computer.")] = False,
    web_address: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Serve it here instead of on 127.0.0.1:8470.")
    ] = None,
    mqtt_url: Annotated[
        str | None,
        typer.Option(
            "--mqtt",
            metavar="URL",
            help="Publish to mqtt://HOST or mqtts://HOST. The password is in secrets.toml.",
        ),
    ] = None,
    mqtt_ca: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The authority that signed the broker's certificate.")
    ] = None,
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"],
        typer.Option(
            metavar="LEVEL",
            case_sensitive=False,
            help="The lowest level logged to standard error: debug, info, warning or error.",
        ),
    ] = "info",
    print_unit: Annotated[
        bool, typer.Option("--print-unit", help="Print a systemd unit that runs this command, and stop.")
    ] = False,
    json: JsonFlag = False,
) -> None:
    """Receive and store what the devices send, and merge it into each window's clusters."""
    site = load_site(site_directory)
    if print_unit:
        print(
            format_systemd_unit([argument for argument in sys.argv[1:] if argument != "--print-unit"]), end=""
        )
        return
    duration_s = parse_duration_flag(duration, "--for", math.inf)
    # A service manager stops the collector with SIGTERM.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        stack.enter_context(log_to_stderr(log_level))
        service = stack.enter_context(open_service(site, *select_ports(site, serial_ports, udp_addresses)))
        _start_publishers(stack, site, web_address or ("" if web else None), mqtt_url, mqtt_ca)
        tasks: dict[str, BackgroundTask] = {}
        if stdout_console.is_terminal and not json:
            tasks["live table update"] = _start_live_table(stack)
        tasks["cluster update"] = _update_clusters
        stack.enter_context(run_background_tasks(service.collector, tasks))
        _run_service(service, duration_s)
    record_count = service.collector.stored_record_count
    if json:
        print_json({"records_stored": record_count})
    else:
        stdout_console.print(f"Stored {record_count:,} records.")


def _run_service(service: Service, duration_s: float) -> None:
    """Serve requests for `duration_s`, or until SIGINT or SIGTERM."""
    collector = service.collector
    deadline_s = time.monotonic() + duration_s
    with suppress(KeyboardInterrupt):
        _logger.info("Started collecting into %s", collector.store.path)
        if collector.store.is_simulated:
            _logger.warning("site.db holds a simulation, which the first record from a board will replace.")
        while time.monotonic() < deadline_s:
            service.serve_requests(_SERVE_TIMEOUT_S)
    _logger.info(
        "Stopped collecting; records stored: %d, frames rejected: %d",
        collector.stored_record_count,
        collector.rejected_frame_count,
    )


def _update_clusters(site: Site, store: Store) -> None:
    # Resolving this lazy import in the background thread keeps numba's load time from delaying replies.
    refresh_window_models(site, store)


def _start_publishers(
    stack: ExitStack, site: Site, web_address: str | None, mqtt_url: str | None, mqtt_ca: Path | None
) -> None:
    """Serve the live page unless `web_address` is None, and publish to `mqtt_url` if it is set."""
    if mqtt_ca and not mqtt_url:
        raise FuzzymoteError(f"--mqtt-ca needs a broker to use {mqtt_ca} with; add --mqtt mqtts://HOST")
    if web_address is None and not mqtt_url:
        return
    broker = parse_broker(mqtt_url, mqtt_ca) if mqtt_url else None
    listener = None if web_address is None else open_listener(web_address)
    if listener and listener.is_loopback:
        _logger.info("Live page: %s", listener.url)
    elif listener:
        _logger.warning("Live page: %s (it has no password: anyone on the network can read it)", listener.url)
    stack.enter_context(run_publisher_process(site.directory, listener, broker))


def _start_live_table(stack: ExitStack) -> BackgroundTask:
    """Display the status table until `stack` closes, and return the task that redraws it."""
    # The console's soft wrapping would truncate long log lines.
    stack.callback(setattr, stdout_console, "soft_wrap", True)
    stdout_console.soft_wrap = False
    # Log lines for a terminal are printed above the table. Those for a file or a pipe must stay there.
    live = stack.enter_context(
        Live(console=stdout_console, auto_refresh=False, redirect_stderr=sys.stderr.isatty())
    )
    return lambda site, store: live.update(
        build_status_view(site, read_site_status(site, store)), refresh=True
    )
