"""The SQLite connection that the table classes share."""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from fuzzymote.errors import FuzzymoteError
from fuzzymote.site.config import Site
from fuzzymote.site.store.migrations import prepare_database

_BUSY_TIMEOUT_S = 30


class Database:
    """An open, migrated site.db, with transactions. Only its subclasses execute SQL."""

    def __init__(self, site: Site, path: str | None = None, *, is_durable: bool = True) -> None:
        self.path = path or str(site.directory / "site.db")
        file = Path(self.path).absolute()
        self.is_read_only = file.is_file() and not (
            os.access(file, os.W_OK) and os.access(file.parent, os.W_OK)
        )
        address = self.path
        if self.is_read_only:
            # Without a write-ahead log there is no writer, and SQLite cannot create its -shm file.
            mode = "mode=ro" if Path(f"{file}-wal").exists() else "immutable=1"
            address = f"{file.as_uri()}?{mode}"
        try:
            self._connection = sqlite3.connect(
                address, timeout=_BUSY_TIMEOUT_S, isolation_level=None, uri=self.is_read_only
            )
        except sqlite3.Error:
            raise FuzzymoteError(
                f"{self.path} cannot be opened; check the write permission of its directory"
            ) from None
        try:
            prepare_database(self._connection, self.path, site, is_durable)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connection."""
        self._connection.close()

    @contextmanager
    def open_transaction(self, is_write: bool = True) -> Iterator[None]:
        """Run the block atomically and commit at its end. A nested transaction joins the outer one.

        With `is_write` false, the block reads one snapshot and takes no write lock.
        """
        if self._connection.in_transaction:
            yield
            return
        self._execute("BEGIN IMMEDIATE" if is_write else "BEGIN")
        with self._connection:
            yield

    def _execute(self, statement: str, parameters: Sequence[object] = ()) -> sqlite3.Cursor:
        return self._connection.execute(statement, parameters)

    def _execute_many(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        self._connection.executemany(statement, rows)

    def _fetch_value(self, statement: str, parameters: Sequence[object] = (), default: Any = None) -> Any:
        """Return the only column of the first row, or `default` if there is no row or it is NULL."""
        (value,) = self._connection.execute(statement, parameters).fetchone() or (None,)
        return default if value is None else value
