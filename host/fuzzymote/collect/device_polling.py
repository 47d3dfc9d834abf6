"""Polling for devices' responses, beside a running `collect` or with a temporary collector."""

import time
from collections.abc import Generator, Sequence
from contextlib import ExitStack

from fuzzymote.collect.lock import is_site_locked
from fuzzymote.collect.port_selection import select_ports
from fuzzymote.collect.service import open_service
from fuzzymote.site.config import Site

_POLL_INTERVAL_S = 0.25
_TIMEOUT_MARGIN_S = 60


def has_boards(site: Site, serial_ports: Sequence[str] | None, udp_addresses: Sequence[str] | None) -> bool:
    """Return whether a device of `site` could respond.

    None can if the site has a recording, no collector runs, and `serial_ports` and `udp_addresses` are empty.
    """
    return bool(serial_ports or udp_addresses) or not site.recording_path.exists() or is_site_locked(site)


def get_default_timeout_s(site: Site) -> int:
    """Return the time for a sleeping node of `site` to fetch an update and report the result."""
    return site.hop_s + site.grace_s + _TIMEOUT_MARGIN_S


def poll_while_collecting(
    site: Site, serial_ports: Sequence[str] | None, udp_addresses: Sequence[str] | None, duration_s: float
) -> Generator[None]:
    """Yield four times a second for `duration_s`.

    Unless a collector is running on `site`, serve `serial_ports` and `udp_addresses` between the yields.
    """
    deadline_s = time.monotonic() + duration_s
    with ExitStack() as stack:
        service = None
        if not is_site_locked(site):
            service = stack.enter_context(
                open_service(site, *select_ports(site, serial_ports, udp_addresses))
            )
        while (now_s := time.monotonic()) < deadline_s:
            yield
            while (remaining_s := now_s + _POLL_INTERVAL_S - time.monotonic()) > 0:
                if service:
                    service.serve_requests(remaining_s)
                else:
                    time.sleep(remaining_s)
        yield
