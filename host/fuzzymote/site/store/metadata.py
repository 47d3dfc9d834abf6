"""The key-value table, `facts`."""

from enum import StrEnum
from typing import Any

from fuzzymote.site.store.connection import Database


class MetadataKey(StrEnum):
    """The stored keys of the `facts` table."""

    EPOCH = "epoch"  # in Unix seconds
    SIMULATED = "simulated"  # also set by an emulation
    EMULATED = "emulated"
    SYNTHETIC = "synthetic"  # the simulation's weather was generated
    LAST_VIRTUAL_RECORD = "last_virtual_record"  # records up to this id came from virtual boards
    REJECTED_FRAMES = "rejected"
    REPEATED_FRAMES = "repeated"
    DESIRED_STATE_REVISION = "wishes"
    WINDOW_CACHE_BASIS = "modelled_under"  # the method version and scheme of the cached window models
    WINDOW_CACHE_RECORD_ID = "modelled_upto"  # the newest record that they include


class MetadataTable(Database):
    """Flags and counters of the site."""

    def get_metadata(self, key: MetadataKey, default: Any = 0) -> Any:
        """Return the value of `key`, or `default` if it is not set."""
        return self._fetch_value("SELECT value FROM facts WHERE name = ?", (key,), default)

    def set_metadata(self, key: MetadataKey, value: object) -> None:
        """Set `key` to `value`."""
        self._execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", (key, value))

    def increment_counter(self, key: MetadataKey, amount: int = 1) -> None:
        """Add `amount` to the counter `key`, which starts at 0."""
        self._execute(
            "INSERT INTO facts VALUES (?, ?) ON CONFLICT DO UPDATE SET value = value + excluded.value",
            (key, amount),
        )
