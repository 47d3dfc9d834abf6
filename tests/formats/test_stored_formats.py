"""Files as each released format stored them. Never regenerate one: add a directory for a new version."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from fuzzymote import Model, Plan, Store, load_site
from fuzzymote.site.frames import clusters_frame, readings_frame

VERSION_1_DIRECTORY = Path(__file__).with_name("v1")


def test_version_1_files_give_same_readings_clusters_and_predictions(tmp_path, fuzzymote):
    shutil.copy(VERSION_1_DIRECTORY / "site.toml", tmp_path)
    with closing(sqlite3.connect(tmp_path / "site.db")) as connection:
        connection.executescript((VERSION_1_DIRECTORY / "database.sql").read_text(encoding="utf-8"))
    site = load_site(tmp_path)
    with Store(site) as store:
        readings, clusters = readings_frame(site, store), clusters_frame(site, store)
    assert readings["station"].value_counts().to_dict() == {"a": 20, "solo": 20, "b": 4}
    assert readings.loc[0, ["t", "rh", "label"]].tolist() == [27.65, 35.7, "warm"]
    assert readings["predicted"].value_counts().to_dict() == {"falling": 21, "rising": 11}
    assert clusters["weight"].tolist() == [20, 10, 20, 10]
    assert clusters["t"].tolist() == pytest.approx([28.72, 14.33, 28.72, 14.32], abs=0.3)
    devices = fuzzymote("status", tmp_path, "--json").json["devices"]
    assert [device["model"] for device in devices] == [None, "trend", "trend", "trend"]

    # The model file still gives the classes that a node gave.
    node_readings = readings[readings["station"] == "solo"].dropna(subset="predicted")
    model = Model.load(VERSION_1_DIRECTORY / "model.json")
    assert model.predict(node_readings)["predicted"].tolist() == node_readings["predicted"].tolist()
    assert Plan.load(VERSION_1_DIRECTORY / "plan.json") == model.plan
