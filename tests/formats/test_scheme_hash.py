"""Every record names its scheme by a hash of the scheme's JSON, so neither may change."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec

from fuzzymote import load_site
from fuzzymote.site.scheme import build_scheme

V1 = Path(__file__).with_name("v1")


def test_scheme_id_and_json_match_released_database(tmp_path):
    shutil.copy(V1 / "site.toml", tmp_path)
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript((V1 / "database.sql").read_text(encoding="utf-8"))
        expected = database.execute("SELECT id, json FROM schemes").fetchone()
    scheme = build_scheme(load_site(tmp_path))
    assert (scheme.id, msgspec.json.encode(scheme)) == expected
