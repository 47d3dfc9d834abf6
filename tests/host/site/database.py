"""Direct access to a site.db, for tests that inspect or damage the file."""

import sqlite3
from contextlib import closing


def execute_sql(path, statement, parameters=()):
    """Execute `statement` with `parameters` on the file at `path`, commit, and return the rows."""
    assert str(path) != ":memory:", "a second connection cannot reach an in-memory database"
    with closing(sqlite3.connect(path, timeout=30)) as connection, connection:
        return connection.execute(statement, parameters).fetchall()
