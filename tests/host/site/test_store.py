"""Opening and migrating site.db, and the store's transactions."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from fuzzymote.errors import FuzzymoteError
from fuzzymote.site.config import load_site
from fuzzymote.site.store import MetadataKey, Store, StoredRecord, migrations
from fuzzymote_math.protocol.frames import NO_MODEL
from fuzzymote_math.protocol.records import CENTRES, HEALTH, READINGS
from tests.host.site.database import execute_sql
from tests.sites import make_site

VERSION_1_DIRECTORY = Path(__file__).parents[2] / "formats" / "v1"
LATEST_VERSION = len(migrations.MIGRATIONS)


@pytest.fixture
def version_1_site(tmp_path):
    """A site whose database was written by the first release."""
    shutil.copy(VERSION_1_DIRECTORY / "site.toml", tmp_path)
    with closing(sqlite3.connect(tmp_path / "site.db")) as connection:
        connection.executescript((VERSION_1_DIRECTORY / "database.sql").read_text(encoding="utf-8"))
    return load_site(tmp_path)


@pytest.fixture
def store(tmp_path):
    with Store(make_site(tmp_path), ":memory:") as store:
        yield store


def dump_database(site):
    """Return the format version and the SQL dump of the database of `site`."""
    with closing(sqlite3.connect(site.directory / "site.db")) as connection:
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        return version, list(connection.iterdump())


def append_migrations(monkeypatch, *steps):
    monkeypatch.setattr(migrations, "MIGRATIONS", (*migrations.MIGRATIONS, *steps))


def add_label_column(connection, site):
    connection.execute("ALTER TABLE labels ADD COLUMN author TEXT")


def fill_label_column(connection, site):
    connection.execute("UPDATE labels SET author = ?", (site.name,))


def fail_after_deleting_records(connection, site):
    connection.execute("DELETE FROM records")
    connection.execute("DROP TABLE no_such_table")


def build_record(kind, time, received_time):
    return StoredRecord(1, kind, time, 0, 0, 1, received_time, b"data")


@pytest.mark.parametrize("has_empty_file", [False, True])
def test_new_database_has_same_schema_as_migrated_release(version_1_site, tmp_path, has_empty_file):
    new_site = make_site(tmp_path / "new")
    if has_empty_file:
        (new_site.directory / "site.db").touch()
    schemas = []
    for site in (new_site, version_1_site):
        Store(site).close()
        path = site.directory / "site.db"
        assert execute_sql(path, "PRAGMA user_version") == [(LATEST_VERSION,)]
        schemas.append(execute_sql(path, "SELECT name, sql FROM sqlite_master ORDER BY name"))
    new_schema, migrated_schema = schemas
    assert new_schema == migrated_schema


def test_migration_runs_each_missing_step_once_in_order(version_1_site, monkeypatch):
    append_migrations(monkeypatch, add_label_column, fill_label_column)
    for _ in range(2):
        Store(version_1_site).close()
    path = version_1_site.directory / "site.db"
    assert execute_sql(path, "PRAGMA user_version") == [(LATEST_VERSION + 2,)]
    assert execute_sql(path, "SELECT class, author FROM labels") == [("warm", version_1_site.name)]


def test_migration_runs_all_steps_when_file_is_new(tmp_path, monkeypatch):
    append_migrations(monkeypatch, add_label_column)
    with Store(make_site(tmp_path)) as store:
        assert execute_sql(store.path, "PRAGMA user_version") == [(LATEST_VERSION + 1,)]
        assert execute_sql(store.path, "SELECT author FROM labels") == []


@pytest.mark.parametrize("is_new_file", [False, True])
def test_migration_changes_nothing_when_step_fails(version_1_site, tmp_path, monkeypatch, is_new_file):
    site = make_site(tmp_path / "new") if is_new_file else version_1_site
    expected = dump_database(site)
    append_migrations(monkeypatch, add_label_column, fail_after_deleting_records)
    with pytest.raises(FuzzymoteError, match="cannot be opened: no such table"):
        Store(site)
    assert dump_database(site) == expected


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        (f"PRAGMA user_version = {LATEST_VERSION + 1}", "written by a newer fuzzymote"),
        ("PRAGMA application_id = 0", "not a fuzzymote database"),
        ("UPDATE facts SET value = value - 86400", "set it back to 2026-01-04T00:00:00+00:00"),
    ],
)
def test_incompatible_database_is_rejected_unchanged(tmp_path, fuzzymote, statement, message):
    with Store(site := make_site(tmp_path)) as store:
        execute_sql(store.path, statement)
    expected = dump_database(site)
    assert message in fuzzymote("status", tmp_path).err
    assert dump_database(site) == expected


def test_non_sqlite_file_is_rejected_unchanged(tmp_path, fuzzymote):
    make_site(tmp_path)
    (tmp_path / "site.db").write_text("my notes\n" * 50)
    assert "cannot be opened" in fuzzymote("status", tmp_path).err
    assert (tmp_path / "site.db").read_text() == "my notes\n" * 50


def test_nested_transaction_is_rolled_back_with_outer_one(store):
    with pytest.raises(RuntimeError), store.open_transaction() as handle:
        assert handle is None
        store.set_pull_token(2, 7)
        raise RuntimeError
    assert store.get_requests() == {}
    assert store.get_metadata(MetadataKey.DESIRED_STATE_REVISION, None) is None


def test_duplicate_record_is_not_inserted(store):
    record = build_record(READINGS, 5, 6.5)
    assert [store.insert_record(record), store.insert_record(record)] == [True, False]
    assert list(store.iter_stored_records()) == [record]


def test_hop_arrivals_assign_centres_to_hop_that_they_end(store):
    for kind, time, received_time in [
        (READINGS, 5, 61),
        (CENTRES, 60, 70),
        (HEALTH, 9, 99),
        (READINGS, 60, 65),
    ]:
        store.insert_record(build_record(kind, time, received_time))
    assert store.get_hop_arrivals(60) == [(60, 70), (120, 65)]


def test_undo_push_restores_previous_target_then_removes_model(store):
    store.record_push({2: 11, 3: 11})
    store.record_push({2: 12, 3: 11})
    assert store.get_last_push_device_ids() == [2]
    revision = store.get_desired_state_revision()
    assert [store.undo_push(2) for _ in range(3)] == [11, NO_MODEL, None]
    assert store.get_desired_state_revision() == revision + 2
    assert store.get_target_models() == {2: (NO_MODEL, ()), 3: (11, ())}
