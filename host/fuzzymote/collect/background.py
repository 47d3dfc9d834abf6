"""Periodic tasks in a separate thread, so that they never delay a reply to a device."""

import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from fuzzymote.collect.collector import Collector
from fuzzymote.errors import FuzzymoteError
from fuzzymote.site.config import Site
from fuzzymote.site.store import Store

type BackgroundTask = Callable[[Site, Store], object]

_MIN_PAUSE_S = 1
# The pause is at least this multiple of the tasks' run time, which leaves most of the CPU to the collector.
_PAUSE_FACTOR = 5
_JOIN_TIMEOUT_S = 10

_logger = logging.getLogger(__name__)


@contextmanager
def run_background_tasks(collector: Collector, tasks: Mapping[str, BackgroundTask]) -> Iterator[None]:
    """Call each of `tasks` about once a second with the current site of `collector`, until the block ends.

    A task's key names it in the log, which records when it starts to fail and when it recovers.
    """
    stop_event = threading.Event()
    thread = threading.Thread(target=_repeat_tasks, args=(collector, tasks, stop_event), daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join(_JOIN_TIMEOUT_S)


def _repeat_tasks(
    collector: Collector, tasks: Mapping[str, BackgroundTask], stop_event: threading.Event
) -> None:
    active_errors: dict[str, str] = {}
    with Store(collector.site) as store:
        pause_s = 0.0
        while not stop_event.wait(pause_s):
            start_time_s = time.monotonic()
            for name, task in tasks.items():
                try:
                    task(collector.site, store)
                except (FuzzymoteError, OSError, sqlite3.Error) as error:
                    if active_errors.get(name) != str(error):
                        active_errors[name] = str(error)
                        _logger.error("The %s failed: %s", name, error)
                else:
                    if active_errors.pop(name, None) is not None:
                        _logger.info("The %s has recovered", name)
            pause_s = max(_MIN_PAUSE_S, _PAUSE_FACTOR * (time.monotonic() - start_time_s))
