"""Runs the live page and MQTT in a subprocess, so that they cannot delay the replies to devices."""

import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path

from fuzzymote.publish.mqtt_broker import Broker
from fuzzymote.publish.web_server import Listener, serve_page

# Only the subprocess resolves these: they load pandas, and paho-mqtt is optional.
lazy from fuzzymote.publish.live_site import LiveSite
lazy from fuzzymote.publish.mqtt import MqttPublisher

logger = logging.getLogger(__name__)

_PACKAGE_LOGGER_NAME = "fuzzymote"
_POLL_INTERVAL_S = 0.5
_STOP_TIMEOUT_S = 3
_NICE_INCREMENT = 5


class _PipeHandler(logging.Handler):
    """Sends the logger name, level and formatted message of each record through `connection`."""

    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self._connection = connection

    def emit(self, record: logging.LogRecord) -> None:
        # The pipe is broken once the parent has exited.
        with suppress(OSError):
            self._connection.send((record.name, record.levelno, self.format(record)))


@contextmanager
def run_publisher_process(
    site_directory: Path, listener: Listener | None, broker: Broker | None
) -> Iterator[None]:
    """Serve the site in `site_directory` on `listener` and publish it to `broker`, until the context exits.

    Either may be None. The subprocess's log records are handled by this process's loggers.
    """
    context = multiprocessing.get_context("spawn")
    stop_receiver, stop_sender = context.Pipe(duplex=False)
    log_receiver, log_sender = context.Pipe(duplex=False)
    log_level = logging.getLogger(_PACKAGE_LOGGER_NAME).getEffectiveLevel()
    process = context.Process(
        target=_run_publishers,
        args=(site_directory, listener, broker, stop_receiver, log_sender, log_level),
        daemon=True,
    )
    process.start()
    stop_receiver.close()
    log_sender.close()
    if listener:
        listener.socket.close()
    log_thread = threading.Thread(
        target=_forward_log_records, args=(log_receiver, stop_sender, process), daemon=True
    )
    log_thread.start()
    try:
        yield
    finally:
        # The subprocess stops at end of file, so it also stops if this process is killed.
        stop_sender.close()
        process.join(_STOP_TIMEOUT_S)
        process.kill()
        log_thread.join(_STOP_TIMEOUT_S)


def _forward_log_records(log_receiver: Connection, stop_sender: Connection, process: BaseProcess) -> None:
    """Log the messages from `log_receiver` until `process` exits, an error if `stop_sender` is open."""
    with log_receiver, suppress(EOFError, OSError):
        while True:
            logger_name, level, message = log_receiver.recv()
            logging.getLogger(logger_name).log(level, "%s", message)
    process.join(_STOP_TIMEOUT_S)
    # A SIGTERM for the process group can arrive before the subprocess has started to ignore it.
    if not stop_sender.closed and process.exitcode != -signal.SIGTERM:
        logger.error(
            "The live page and MQTT have stopped; collection continues. Restart collect to resume them."
        )


def _run_publishers(
    site_directory: Path,
    listener: Listener | None,
    broker: Broker | None,
    stop_receiver: Connection,
    log_sender: Connection,
    log_level: int,
) -> None:
    """Run the subprocess until `stop_receiver` reaches end of file."""
    # Ctrl-C and systemd signal the whole process group, and the parent then stops this process.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)
    if hasattr(os, "nice"):
        os.nice(_NICE_INCREMENT)
    package_logger = logging.getLogger(_PACKAGE_LOGGER_NAME)
    package_logger.setLevel(log_level)
    package_logger.addHandler(_PipeHandler(log_sender))
    live_site = LiveSite(site_directory)
    with ExitStack() as stack, suppress(ConnectionError):
        if listener:
            stack.enter_context(serve_page(listener, live_site.get_page))
        publisher = stack.enter_context(MqttPublisher(broker, live_site)) if broker else None
        while not stop_receiver.poll(_POLL_INTERVAL_S):
            if publisher:
                publisher.publish_changes()
