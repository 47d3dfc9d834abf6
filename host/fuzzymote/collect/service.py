"""The collector's event loop in real time. Code in virtual time uses `dispatch_requests` instead."""

import logging
import math
import select
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

from fuzzymote.collect.clock import HostClock
from fuzzymote.collect.collector import Collector
from fuzzymote.collect.lock import lock_site
from fuzzymote.collect.ports import Port, UdpPort, dispatch_requests
from fuzzymote.errors import FuzzymoteError
from fuzzymote.site.config import Site, load_site
from fuzzymote.site.secrets import load_secrets
from fuzzymote.site.store import Store
lazy from fuzzymote.collect.serial_port import SerialPort

_POLL_INTERVAL_S = 0.01
_CHECK_INTERVAL_S = 0.5
_MAX_SYSTEM_LAG_S = 1000
# A database error counts as resolved when a commit succeeds this long after the last failure.
_RECOVERY_DELAY_S = 60
# Counts of frames and records are logged at most this often, so that traffic cannot flood the log.
_COUNT_LOG_INTERVAL_S = 60

_logger = logging.getLogger(__name__)


class _ThrottledCount:
    """The increase of a counter, released at most once in `_COUNT_LOG_INTERVAL_S`."""

    def __init__(self) -> None:
        self._released_count = 0
        self._release_time_s = -math.inf

    def release_increase(self, total_count: int) -> int:
        """Return the increase of `total_count` since the last release, or 0 if that was too recent."""
        increase = total_count - self._released_count
        if not increase or time.monotonic() - self._release_time_s < _COUNT_LOG_INTERVAL_S:
            return 0
        self._released_count, self._release_time_s = total_count, time.monotonic()
        return increase


class Service:
    """The loop that connects `ports` to `collector`, and applies changes to site.toml and the desired state.

    A failed port, a database error or an invalid edit does not stop it, and is logged once.
    """

    def __init__(self, collector: Collector, ports: Sequence[Port], clock: HostClock) -> None:
        self.collector = collector
        self.ports = ports
        self._clock = clock
        collector.on_device_time = clock.record_device_time
        self._logged_port_states: dict[Port, str] = {}
        self._is_system_clock_behind = False
        self._database_error = ""
        self._check_time_s = self._database_error_time_s = -math.inf
        self._modification_times_ns = self._read_modification_times_ns()
        self._stored_records = _ThrottledCount()
        self._rejected_frames = _ThrottledCount()
        self._unreadable_records = _ThrottledCount()

    def serve_requests(self, timeout_s: float) -> None:
        """Wait at most `timeout_s` for requests, and reply to those that have arrived."""
        self._log_port_changes()
        self._wait_for_input(timeout_s)
        requests = [request for port in self.ports for request in port.receive_requests()]
        try:
            if time.monotonic() - self._check_time_s > _CHECK_INTERVAL_S:
                self._run_periodic_checks()
            dispatch_requests(requests, self.collector)
        except sqlite3.Error as error:
            self._record_database_error(error)
        else:
            if requests:
                self._expire_database_error()

    def _wait_for_input(self, timeout_s: float) -> None:
        descriptors = [port.get_descriptor() for port in self.ports]
        if None in descriptors:
            timeout_s = min(timeout_s, _POLL_INTERVAL_S)
        if open_descriptors := [descriptor for descriptor in descriptors if descriptor is not None]:
            select.select(open_descriptors, [], [], timeout_s)
        else:
            time.sleep(timeout_s)

    def _log_port_changes(self) -> None:
        for port in self.ports:
            if self._logged_port_states.get(port) != port.state:
                self._logged_port_states[port] = port.state
                if port.is_open:
                    _logger.info("Listening: %s", port.state)
                else:
                    _logger.warning("Not listening: %s", port.state)

    def _record_database_error(self, error: sqlite3.Error) -> None:
        self._database_error_time_s = time.monotonic()
        if str(error) != self._database_error:
            self._database_error = str(error)
            _logger.error(
                "The collector cannot store records (%s); devices keep their data until it can", error
            )

    def _expire_database_error(self) -> None:
        if self._database_error and time.monotonic() - self._database_error_time_s > _RECOVERY_DELAY_S:
            self._database_error = ""
            _logger.info("The collector is storing records again")

    def _run_periodic_checks(self) -> None:
        self._check_time_s = time.monotonic()
        self._check_system_clock()
        self._log_counts()
        if (modification_times_ns := self._read_modification_times_ns()) != self._modification_times_ns:
            self._reload_site()
            self._modification_times_ns = modification_times_ns
        if self.collector.refresh_desired_state():
            _logger.info("Queued a request from push, pull or label")

    def _check_system_clock(self) -> None:
        lag_s = self._clock.system_lag_s
        is_behind = lag_s > _MAX_SYSTEM_LAG_S
        if is_behind and not self._is_system_clock_behind:
            _logger.warning(
                "This computer's clock is behind the stored data by %d s, so site time continues from "
                "that data; set the clock",
                lag_s,
            )
        elif self._is_system_clock_behind and not is_behind:
            _logger.info("This computer's clock is no longer behind the stored data")
        self._is_system_clock_behind = is_behind

    def _log_counts(self) -> None:
        collector = self.collector
        if count := self._stored_records.release_increase(collector.stored_record_count):
            _logger.debug("Records stored: %d", count)
        if count := self._rejected_frames.release_increase(collector.rejected_frame_count):
            _logger.warning("Frames rejected as malformed or unauthenticated: %d", count)
        if count := self._unreadable_records.release_increase(collector.unreadable_record_count):
            _logger.warning(
                "Unreadable records quarantined: %d; the last was from %s", count, collector.last_record_error
            )

    def _reload_site(self) -> None:
        current_site = self.collector.site
        try:
            site = load_site(current_site.directory)
            if site.epoch != current_site.epoch:
                raise FuzzymoteError(
                    f"the epoch in site.toml must not change; set it back to {current_site.epoch.isoformat()}"
                )
            self.collector.apply_site_config(site, load_secrets(site))
        except (FuzzymoteError, OSError) as error:
            _logger.error("Rejected an edit, keeping the earlier settings: %s", error)
        else:
            _logger.info("Reloaded site.toml and secrets.toml")

    def _read_modification_times_ns(self) -> list[int]:
        return [path.stat().st_mtime_ns for path in sorted(self.collector.site.directory.glob("s*.toml"))]


@contextmanager
def open_service(site: Site, serial_ports: Sequence[str], udp_addresses: Sequence[str]) -> Iterator[Service]:
    """Lock `site`, open its database, `serial_ports` and `udp_addresses`, and yield their service."""
    secrets = load_secrets(site)
    with ExitStack() as stack:
        stack.enter_context(lock_site(site))
        store = stack.enter_context(Store(site))
        ports: list[Port] = []
        ports.extend(stack.enter_context(closing(UdpPort(address))) for address in udp_addresses)
        ports.extend(stack.enter_context(closing(SerialPort(name))) for name in serial_ports)
        clock = HostClock(site, store)
        yield Service(Collector(site, secrets, store, clock.get_time_ms), ports, clock)
