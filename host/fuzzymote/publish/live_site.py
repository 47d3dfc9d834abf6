"""Caches the page and the latest view of a site that is being collected, and rebuilds them on change."""

import logging
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fuzzymote.errors import FuzzymoteError
from fuzzymote.report.page import render_page
from fuzzymote.report.survey import MAX_STEP_COUNT, SiteView, survey_hop, survey_span
from fuzzymote.site.config import load_site
from fuzzymote.site.history.digest_table import DigestTableReader
from fuzzymote.site.store import Store

logger = logging.getLogger(__name__)

# Entries also expire with time, because a station becomes stale without any new record.
_MAX_CACHE_AGE_S = 15
# Rebuilds are separated by this multiple of their CPU time, which leaves the processor to the collector.
_IDLE_TIME_FACTOR = 3


@dataclass
class _CacheEntry[T]:
    value: T | None = None
    version: object = None
    next_check_time_s: float = 0  # on the monotonic clock
    error_message: str | None = None  # of the latest rebuild, if it failed


class LiveSite:
    """A thread-safe cache for the site in `site_directory`. After an error it returns its previous values."""

    def __init__(self, site_directory: Path) -> None:
        self._config_path = site_directory / "site.toml"
        self._config_mtime_ns = self._config_path.stat().st_mtime_ns
        self.site = load_site(site_directory)
        self._reader = DigestTableReader(max_hop_count=MAX_STEP_COUNT)
        self._lock = threading.Lock()
        self._page_entry = _CacheEntry[str]()
        self._view_entry = _CacheEntry[SiteView]()

    def get_page(self) -> str | None:
        """Return the HTML of the live page, or None if it has never been rendered successfully."""
        return self._get_cached_value(
            self._page_entry,
            lambda store: render_page(
                survey_span(self.site, store, reader=self._reader), store, is_live=True
            ),
        )

    def get_latest_view(self) -> SiteView | None:
        """Return the view of the current hop, or None if it has never been built successfully."""
        return self._get_cached_value(
            self._view_entry, lambda store: survey_hop(self.site, store, reader=self._reader)
        )

    def _get_cached_value[T](self, entry: _CacheEntry[T], build_value: Callable[[Store], T]) -> T | None:
        with self._lock:
            if time.monotonic() >= entry.next_check_time_s:
                start_cpu_time_s, is_first_build = time.thread_time(), entry.version is None
                try:
                    self._refresh_entry(entry, build_value)
                    if entry.error_message is not None:
                        logger.info("The live page and MQTT are being updated again.")
                    entry.error_message = None
                except (FuzzymoteError, OSError, sqlite3.Error) as error:
                    if str(error) != entry.error_message:
                        logger.warning("The live page and MQTT are not being updated: %s", error)
                    entry.error_message = str(error)
                # The first build loads libraries and the full history, so it does not predict later ones.
                idle_time_s = (
                    0 if is_first_build else _IDLE_TIME_FACTOR * (time.thread_time() - start_cpu_time_s)
                )
                entry.next_check_time_s = time.monotonic() + idle_time_s
            return entry.value

    def _refresh_entry[T](self, entry: _CacheEntry[T], build_value: Callable[[Store], T]) -> None:
        self._reload_config()
        with Store(self.site) as store:
            version = (
                store.get_newest_record_id(),
                store.get_desired_state_revision(),
                self._config_mtime_ns,
                time.time() // _MAX_CACHE_AGE_S,
            )
            if version != entry.version:
                entry.value, entry.version = build_value(store), version

    def _reload_config(self) -> None:
        mtime_ns = self._config_path.stat().st_mtime_ns
        if mtime_ns != self._config_mtime_ns:
            self._config_mtime_ns = mtime_ns
            # The collector reports an invalid site.toml, and also keeps the previous configuration.
            with suppress(FuzzymoteError):
                self.site = load_site(self.site.directory)
