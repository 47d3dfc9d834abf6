"""site.db: records as they arrived, the user's labels and models, and caches that can be rebuilt.

All SQL is in this package, one module for each group of tables. Times are site times.
"""

from fuzzymote.errors import FuzzymoteError
from fuzzymote.site.store.labels import LabelTable
from fuzzymote.site.store.metadata import MetadataKey
from fuzzymote.site.store.models import ModelTables
from fuzzymote.site.store.records import RecordTables, StoredRecord
from fuzzymote.site.store.registry import RegistryTables
from fuzzymote.site.store.windows import WindowTable

__all__ = ["MetadataKey", "Store", "StoredRecord"]


class Store(RecordTables, RegistryTables, LabelTable, ModelTables, WindowTable):
    """A connection to the database of `site`, for one thread. Readers and the collector do not block.

    `path` defaults to site.db in the site's directory. The file is created or migrated on opening.
    With `is_durable` false, commits are not flushed to disk.
    """

    @property
    def is_simulated(self) -> bool:
        """Whether the records come from a simulation or an emulation."""
        return bool(self.get_metadata(MetadataKey.SIMULATED))

    def clear_simulated_records(self) -> None:
        """Delete a simulation's records and caches, and keep the labels, models and desired states.

        Raise FuzzymoteError if the records come from real boards.
        """
        with self.open_transaction():
            if self.get_latest_time() is not None and not self.is_simulated:
                raise FuzzymoteError(
                    f"{self.path} holds data from real boards, which a simulation would replace; "
                    "copy the site's other files to a new directory and simulate there"
                )
            for table in ("records", "unreadable", "runs", "windows"):
                self._execute(f"DELETE FROM {table}")
            self._execute(
                "DELETE FROM facts WHERE name NOT IN (?, ?)",
                (MetadataKey.EPOCH, MetadataKey.DESIRED_STATE_REVISION),
            )
