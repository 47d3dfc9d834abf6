"""The format versions of site.db, and the steps that take a file from each version to the next."""

import sqlite3
from collections.abc import Callable

from fuzzymote.errors import FuzzymoteError
from fuzzymote.site.config import Site

_APPLICATION_ID = int.from_bytes(b"fzmt")

_VERSION_1_SCHEMA = """
CREATE TABLE facts (name TEXT PRIMARY KEY, value) WITHOUT ROWID;
CREATE TABLE records (
    id INTEGER PRIMARY KEY AUTOINCREMENT, device INT, kind INT, time INT, part INT,
    variant INT, sender INT, received REAL, record BLOB, UNIQUE (device, kind, time, part, variant));
CREATE INDEX records_by_time ON records (time);
CREATE TABLE unreadable (record BLOB PRIMARY KEY, sender INT, received REAL);
CREATE TABLE schemes (id INTEGER PRIMARY KEY, json BLOB);
CREATE TABLE stations (id INTEGER PRIMARY KEY, name TEXT);
CREATE TABLE memberships (head INT, device INT, PRIMARY KEY (head, device));
CREATE TABLE labels (id INTEGER PRIMARY KEY AUTOINCREMENT, device INT, class TEXT, start INT, end INT);
CREATE TABLE models (id INTEGER PRIMARY KEY, name TEXT, inputs BLOB, classes BLOB, json BLOB, bytes BLOB);
CREATE TABLE pushes (id INTEGER PRIMARY KEY AUTOINCREMENT, device INT, model INT, push INT);
CREATE TABLE requests (device INTEGER PRIMARY KEY, pull INT DEFAULT 0, live_until INT DEFAULT 0);
CREATE TABLE runs (device INT, run INT, started INT, time INT, health BLOB, PRIMARY KEY (device, run));
CREATE TABLE windows (end INTEGER PRIMARY KEY, centres BLOB, numbers BLOB)
"""


def _migrate_to_version_1(connection: sqlite3.Connection, site: Site) -> None:
    for statement in _VERSION_1_SCHEMA.split(";"):
        connection.execute(statement)
    connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
    connection.execute("INSERT INTO facts VALUES ('epoch', ?)", (site.epoch_s,))


# Step n takes a file from version n to n + 1; an empty file has version 0. Append a step to change the
# format, and never edit a released one. The steps share one transaction, so none may commit.
MIGRATIONS: tuple[Callable[[sqlite3.Connection, Site], None], ...] = (_migrate_to_version_1,)


def prepare_database(connection: sqlite3.Connection, path: str, site: Site, is_durable: bool) -> None:
    """Migrate the file at `path`, open as `connection`, to the latest version, completely or not at all.

    Without `is_durable`, commits are not flushed. Raise FuzzymoteError if the file is another program's,
    has a newer version, or has another epoch than `site`.
    """
    try:
        connection.execute(f"PRAGMA synchronous = {'FULL' if is_durable else 'OFF'}")
        if _read_version(connection, path) < len(MIGRATIONS):
            _run_migrations(connection, path, site)
    except sqlite3.DatabaseError as error:
        raise FuzzymoteError(f"{path} cannot be opened: {error}") from None
    (stored_epoch_s,) = connection.execute("SELECT value FROM facts WHERE name = 'epoch'").fetchone() or (0,)
    if stored_epoch_s != site.epoch_s:
        stored_epoch = site.to_datetime(stored_epoch_s - site.epoch_s).isoformat()
        raise FuzzymoteError(
            f"the epoch in site.toml has changed, which would shift every time; set it back to {stored_epoch}"
        )


def _run_migrations(connection: sqlite3.Connection, path: str, site: Site) -> None:
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        # Read the version again: another process may have migrated the file before the lock was taken.
        for migrate in MIGRATIONS[_read_version(connection, path) :]:
            migrate(connection, site)
        connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")


def _read_version(connection: sqlite3.Connection, path: str) -> int:
    """Return the file's version, or raise FuzzymoteError if no migration step applies to it."""
    if connection.execute("SELECT 1 FROM sqlite_master LIMIT 1").fetchone() is None:
        return 0
    if _read_pragma(connection, "application_id") != _APPLICATION_ID:
        raise FuzzymoteError(f"{path} is not a fuzzymote database; move it out of the site")
    version = _read_pragma(connection, "user_version")
    if not 1 <= version <= len(MIGRATIONS):
        raise FuzzymoteError(
            f"{path} was written by a newer fuzzymote (format {version}; this one reads up to "
            f"{len(MIGRATIONS)}); upgrade fuzzymote"
        )
    return version


def _read_pragma(connection: sqlite3.Connection, name: str) -> int:
    (value,) = connection.execute(f"PRAGMA {name}").fetchone()
    return int(value)
