"""The `windows` table, a cache of each window's global model."""

from collections.abc import Mapping
from itertools import starmap
from typing import NamedTuple

from fuzzymote.site.store.metadata import MetadataKey, MetadataTable


class StoredWindow(NamedTuple):
    """The encoded centres and cluster numbers of the window that ends at `end`."""

    end: int
    centres_blob: bytes
    numbers_json: bytes | str


class WindowTable(MetadataTable):
    """The cache of window models. A window is identified by its end."""

    def shadow_window_cache(self) -> None:
        """Switch to temporary copies of the cache and the metadata, which a read-only site can update."""
        for table, key in (("windows", "end"), ("facts", "name")):
            self._execute(f"CREATE TEMP TABLE IF NOT EXISTS {table} AS SELECT * FROM main.{table}")
            self._execute(f"CREATE UNIQUE INDEX IF NOT EXISTS temp.{table}_key ON {table} ({key})")

    def reset_window_cache(self, basis: str) -> None:
        """Empty the cache, and record `basis` as the method and scheme of its future contents."""
        with self.open_transaction():
            self._execute("DELETE FROM windows")
            self.set_metadata(MetadataKey.WINDOW_CACHE_BASIS, basis)
            self.set_metadata(MetadataKey.WINDOW_CACHE_RECORD_ID, 0)

    def get_windows(self, start: int, end: int) -> list[StoredWindow]:
        """Return the windows that end within (`start`, `end`], in time order."""
        rows = self._execute(
            "SELECT end, centres, numbers FROM windows WHERE end > ? AND end <= ? ORDER BY end", (start, end)
        )
        return list(starmap(StoredWindow, rows))

    def find_previous_window_end(self, end: int) -> int | None:
        """Return the end of the last window before the one that ends at `end`, or None."""
        previous_end: int | None = self._fetch_value("SELECT max(end) FROM windows WHERE end < ?", (end,))
        return previous_end

    def replace_windows(self, centres_blobs: Mapping[int, bytes]) -> None:
        """Store `centres_blobs`, by window end, without cluster numbers. An empty blob deletes its window."""
        with self.open_transaction():
            self._execute_many("DELETE FROM windows WHERE end = ?", [(end,) for end in centres_blobs])
            self._execute_many(
                "INSERT INTO windows VALUES (?, ?, '[]')",
                [(end, blob) for end, blob in centres_blobs.items() if blob],
            )

    def set_cluster_numbers(self, numbers_jsons: Mapping[int, bytes]) -> None:
        """Store the encoded cluster numbers `numbers_jsons`, by window end."""
        with self.open_transaction():
            self._execute_many(
                "UPDATE windows SET numbers = ? WHERE end = ?",
                [(numbers_json, end) for end, numbers_json in numbers_jsons.items()],
            )
