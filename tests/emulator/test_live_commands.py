"""The commands that wait for devices, with a virtual board in real time."""

import pandas as pd

from fuzzymote.emulate.ports import offered_boards
from fuzzymote.learn.model import Model
from tests.sites import make_site, train_climate_model

DESK = {"id": 1, "sensors": [{"type": "sht4x", "channels": {"temperature": "t", "humidity": "rh"}}]}


def test_push_label_and_pull_run_own_collector(fuzzymote, tmp_path):
    site = make_site(tmp_path / "site", {"desk": DESK}, sample_period="1s", window="2s")
    pushed_path, pulled_path = tmp_path / "climate.json", tmp_path / "pulled.json"
    train_climate_model().save(pushed_path)
    with offered_boards(site) as emulation:
        flags = ("--serial", emulation.ports["desk"], "--json")
        push_result = fuzzymote("push", site.directory, pushed_path, "--timeout", "1m", *flags).json
        assert push_result == {"devices": ["desk"], "waiting": []}
        label_result = fuzzymote("label", site.directory, "indoors", "--now", "--for", "3s", *flags).json
        pull_result = fuzzymote("pull", site.directory, "desk", "-o", pulled_path, *flags).json
    assert Model.load(pulled_path).to_device_bytes() == train_climate_model().to_device_bytes()
    assert sum(pull_result["hits"]) >= 3
    fuzzymote("export", site.directory, "readings", "-o", export_path := tmp_path / "readings.csv")
    readings = pd.read_csv(export_path)
    rows = readings[readings.label == "indoors"]
    assert label_result["samples"] <= len(rows)
    assert rows.predicted.iloc[-1] in ("cool", "warm")
