"""The lock that allows one collector per site. Two would each hold only some of the devices' tickets."""

from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from fuzzymote.errors import FuzzymoteError
from fuzzymote.site.config import Site

_LOCK_TIMEOUT_S = 0.2


class SiteLockedError(FuzzymoteError):
    """Another collector holds the site's lock."""


@contextmanager
def lock_site(site: Site) -> Iterator[None]:
    """Hold the collector lock of `site` until the block ends, or raise SiteLockedError."""
    lock = FileLock(site.directory / "site.db.lock")
    try:
        lock.acquire(timeout=_LOCK_TIMEOUT_S)
    except Timeout:
        raise SiteLockedError(
            f"another fuzzymote is collecting into {site.directory}; stop it first"
        ) from None
    try:
        yield
    finally:
        lock.release()


def is_site_locked(site: Site) -> bool:
    """Return whether a collector is running on `site`."""
    try:
        with lock_site(site):
            return False
    except SiteLockedError:
        return True
