"""A report on part of a site reads only that part, and never modifies the site."""

import os
import shutil
from dataclasses import replace

import numpy as np
import pytest

from fuzzymote.report.summary import build_findings
from fuzzymote.report.survey import survey_hop, survey_span
from fuzzymote.site.config import DeviceSection
from fuzzymote.site.history.digest_table import NO_DATA, STALE, DigestTableReader
from fuzzymote.site.history.records import History
from fuzzymote.site.store import MetadataKey, Store
from tests.host.report.helpers import (
    START_TIME,
    WEATHER_CHANNELS,
    generate_weather,
    mask_hours,
    read_view,
    simulate_replay,
)
from tests.host.site.database import execute_sql

DAY_S = 86400


@pytest.fixture(scope="module")
def long_site(tmp_path_factory):
    """14 days, without fire ratings. Station b stops on the second day, and a freezes on the twelfth."""
    frame = generate_weather(["a", "b"], day_count=14, period_minutes=30)
    frame.loc[mask_hours(frame, "a", 11 * 24, 12 * 24), ["temperature", "humidity"]] = 12.3, 80
    channels = {name: WEATHER_CHANNELS[name] for name in ("temperature", "humidity")}
    return simulate_replay(
        tmp_path_factory.mktemp("long_site"), frame[~mask_hours(frame, "b", 30, 999)], channels
    )


def test_span_view_matches_full_view_from_fewer_rows(long_site):
    start, full_view = long_site.to_site_time(START_TIME) + 11 * DAY_S + 23 * 3600, read_view(long_site)
    with Store(long_site) as store:
        span_view = survey_span(long_site, store, start, start + 7200)
        hop_view = survey_hop(long_site, store, start + 3600)
    steps = np.searchsorted(full_view.times, span_view.times)
    assert len(span_view.table.hop_starts) < len(full_view.table.hop_starts) / 3
    assert (len(steps), span_view.states[0, 1]) == (2, STALE)
    for name in ("states", "values", "last_times"):
        np.testing.assert_array_equal(getattr(span_view, name), getattr(full_view, name)[steps])
        np.testing.assert_array_equal(getattr(hop_view, name)[0], getattr(span_view, name)[0])


def test_incremental_reader_evicts_old_rows(long_site, tmp_path):
    database_path = shutil.copy(long_site.directory / "site.db", tmp_path)
    execute_sql(database_path, "CREATE TABLE pending AS SELECT * FROM records ORDER BY time")
    execute_sql(database_path, "DELETE FROM records")
    with Store(long_site, database_path) as store:
        reader, row_counts = DigestTableReader(max_hop_count=24), []
        for day_count in (1, 8, 13, 14):
            end = long_site.to_site_time(START_TIME) + day_count * DAY_S
            execute_sql(
                database_path, "INSERT OR IGNORE INTO records SELECT * FROM pending WHERE time < ?", (end,)
            )
            table = reader.read(long_site, store)
            row_counts.append(len(table.hop_starts))
        expected_table = DigestTableReader(max_hop_count=24).read(long_site, store)
    assert row_counts[1] == row_counts[2] == row_counts[3]
    np.testing.assert_array_equal(table.last_times, expected_table.last_times)


def test_status_skips_records_between_restarts(long_site, fuzzymote, tmp_path, monkeypatch):
    site_directory = shutil.copytree(long_site.directory, tmp_path / "site")
    database_path, restart_time = site_directory / "site.db", long_site.to_site_time(START_TIME) + DAY_S
    execute_sql(
        database_path, "INSERT INTO runs SELECT device, run + 1, ?1, ?1, health FROM runs", (restart_time,)
    )
    execute_sql(
        database_path, "UPDATE runs SET started = ? WHERE time > ?", (restart_time + 60, restart_time)
    )
    spans_s, read_segments = [], History.read_segments

    def record_span(history, start, end, *arguments):
        spans_s.append(end - start)
        return read_segments(history, start, end, *arguments)

    monkeypatch.setattr(History, "read_segments", record_span)
    devices = fuzzymote("status", site_directory, "--json").json["devices"]
    assert {device["restarts"] for device in devices} == {1}
    assert max(spans_s) <= DAY_S


@pytest.mark.parametrize("file_name", ["site.toml", "secrets.toml", "site.db", "recording.parquet"])
def test_output_path_is_rejected_when_it_is_site_file(long_site, fuzzymote, tmp_path, file_name):
    target_path = long_site.directory / file_name
    original_content = target_path.read_bytes()
    (link_path := tmp_path / "link.html").symlink_to(target_path)
    for command in (["export", long_site.directory, "stations"], ["pull", long_site.directory, "a"]):
        assert "a site's own files" in fuzzymote(*command, "-o", target_path).err
    assert "a site's own files" in fuzzymote("report", long_site.directory, "-o", link_path).err
    assert target_path.read_bytes() == original_content


def test_read_only_site_is_exported_when_cache_is_stale(faulty_site, fuzzymote, tmp_path, monkeypatch):
    site_directory = shutil.copytree(
        faulty_site.directory, tmp_path / "site", ignore=shutil.ignore_patterns("*.lock")
    )
    with Store(faulty_site, str(site_directory / "site.db")) as store:
        store.set_metadata(MetadataKey.WINDOW_CACHE_BASIS, "an earlier site.toml")
    original_contents = {path: path.read_bytes() for path in site_directory.iterdir()}
    expected_path, actual_path = tmp_path / "expected.csv", tmp_path / "actual.csv"
    fuzzymote("export", faulty_site.directory, "clusters", "-o", expected_path)
    # Tests may run as root, to whom file permissions do not apply.
    monkeypatch.setattr(
        os, "access", lambda path, mode: mode != os.W_OK or str(site_directory) not in str(path)
    )
    assert fuzzymote("export", site_directory, "clusters", "-o", actual_path).code == 0
    assert actual_path.read_text() == expected_path.read_text()
    label_result = fuzzymote("label", site_directory, "x", "--device", "a", "--from", "1h ago", "--to", "now")
    assert "readonly" in label_result.err
    assert {path: path.read_bytes() for path in site_directory.iterdir()} == original_contents


def test_findings_do_not_report_removed_device_or_beacon_as_missing(long_site):
    devices = {name: device for name, device in long_site.devices.items() if name != "b"}
    beacon = DeviceSection(9, head="head", sleep="light", link="espnow", sensors=({"type": "beacon"},))
    view = read_view(replace(long_site, devices=devices | {"tag": beacon}))
    assert (view.stations, view.states[-1, 1]) == (["a", "b"], NO_DATA)
    assert not any("Left off" in sentence for sentence in build_findings(view))
