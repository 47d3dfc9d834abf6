"""Adding, removing, importing and exporting labels."""

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fuzzymote.site.config import load_site
from fuzzymote.site.labels import Label, add_labels, clear_labels
from fuzzymote.site.store import Store
from tests.sites import NetworkFixture, make_site


@pytest.fixture
def site_directory(tmp_path):
    """A site in Brussels. `collect_readings` stores two hours for it, from 01:00 on 6 January."""
    path = make_site(tmp_path / "s", forward_readings=True).directory / "site.toml"
    path.write_text('timezone = "Europe/Brussels"\n' + path.read_text(encoding="utf-8"), encoding="utf-8")
    return path.parent


def collect_readings(site_directory):
    network = NetworkFixture(load_site(site_directory), database_path=None)
    network.run_for(7200)
    network.drain_network()
    network.store.close()


def run_label_command(fuzzymote, site_directory, class_name, device_name, start, end, *flags):
    time_flags = ["--from", f"2026-01-06 {start}", "--to", f"2026-01-06 {end}"]
    return fuzzymote(
        "label", site_directory, *filter(None, [class_name]), "--device", device_name, *time_flags, *flags
    )


@given(st.lists(st.tuples(st.sampled_from(["x", "y", None]), st.integers(0, 20), st.integers(1, 10))))
def test_latest_edit_determines_label_of_each_second(tmp_path_factory, edits):
    with Store(make_site(tmp_path_factory.mktemp("s")), ":memory:") as store:
        expected = {}
        for name, start, duration_s in edits:
            if name:
                add_labels(store, [Label(2, name, start, start + duration_s)])
            else:
                clear_labels(store, 2, start, start + duration_s)
            expected |= dict.fromkeys(range(start, start + duration_s), name)
        actual = [
            (second, label.class_name)
            for label in store.get_labels()
            for second in range(label.start, label.end)
        ]
    assert actual == sorted((second, name) for second, name in expected.items() if name)


def test_labels_reach_export_and_training_when_readings_arrive_later(site_directory, fuzzymote, tmp_path):
    assert run_label_command(fuzzymote, site_directory, "Warm", "a", "01:00", "03:00").code == 0
    run_label_command(fuzzymote, site_directory, "cool", "b", "01:00", "03:00")
    run_label_command(fuzzymote, site_directory, " warm ", "solo", "01:30", "02:00")
    run_label_command(fuzzymote, site_directory, None, "a", "01:10", "01:20", "--remove")
    collect_readings(site_directory)
    fuzzymote("export", site_directory, "readings", "-o", tmp_path / "out.csv")
    frame = pd.read_csv(tmp_path / "out.csv").dropna(subset="label")
    assert frame.value_counts(["station", "label"]).to_dict() == {
        ("a", "Warm"): 110,
        ("b", "cool"): 120,
        ("solo", "Warm"): 30,
    }
    assert frame.query("station == 'solo'")["time"].iloc[0] == "2026-01-06T00:30:00Z"
    assert fuzzymote("train", site_directory, "--columns", "t,rh", "-o", tmp_path / "m.json").code == 0
    assert fuzzymote("evaluate", tmp_path / "m.json", site_directory, "--json").json["accuracy"] == 1


def test_labels_round_trip_through_export(site_directory, fuzzymote, tmp_path):
    run_label_command(fuzzymote, site_directory, "=door open", "a", "01:00", "02:00")
    run_label_command(fuzzymote, site_directory, "2", "b", "01:00", "01:30")
    expected = fuzzymote("label", site_directory, "--json").json
    fuzzymote("export", site_directory, "labels", "-o", tmp_path / "labels.csv")
    fuzzymote("label", site_directory, "--remove", "--from", "2026-01-01")
    assert "No labels" in fuzzymote("label", site_directory).out
    assert fuzzymote("label", site_directory, "--import", tmp_path / "labels.csv").code == 0
    assert fuzzymote("label", site_directory, "--json").json == expected


def test_label_import_is_atomic_in_site_time_zone(site_directory, fuzzymote, tmp_path):
    text = "Device;Class;From;To\r\nA;rain;26.01.2026 08:00;26.01.2026 09:30\r\n"
    (tmp_path / "l.csv").write_text(text + "sollo;dry;26.01.2026 08:00;26.01.2026 09:30\r\n")
    error_text = fuzzymote("label", site_directory, "--import", tmp_path / "l.csv").err
    assert "line 3" in error_text
    assert "did you mean 'solo'" in error_text
    assert fuzzymote("label", site_directory, "--json").json == {"labels": []}
    (tmp_path / "l.csv").write_text(text)
    (label,) = fuzzymote("label", site_directory, "--import", tmp_path / "l.csv", "--json").json["labels"]
    assert (label["start"], label["end"]) == ("2026-01-26T08:00:00+01:00", "2026-01-26T09:30:00+01:00")


@pytest.mark.parametrize(
    ("start", "end", "message"),
    [
        ("2026-10-25 02:30", "2026-10-25 04:00", "change of summer time"),
        ("03/04/2026", "now", "write 2025-06-01 14:00"),
        ("now", "2h ago", "--to must be later"),
    ],
)
def test_label_command_rejects_ambiguous_or_invalid_time(site_directory, fuzzymote, start, end, message):
    assert (
        message in fuzzymote("label", site_directory, "x", "--device", "a", "--from", start, "--to", end).err
    )
