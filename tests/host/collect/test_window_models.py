"""The global model, end to end through `init`, `simulate` and `export`, compared with central clustering."""

import numpy as np
import pandas as pd
import pytest

from fuzzymote.demo.data import RECORDING
from fuzzymote.site.frames import clusters_frame
from fuzzymote.site.history.numbering import assign_cluster_numbers
from fuzzymote.site.store import MetadataKey
from fuzzymote_math.protocol.records import CENTRES
from tests.host.site.database import execute_sql
from tests.sites import NetworkFixture, make_site
from tools.network_quality import DEMO_CHANNELS, load_shared_recordings, measure_network_quality


def make_centres(*rows):
    return np.array([(weight, 0, coordinate) for weight, coordinate in rows])


def invalidate_window_cache(store):
    execute_sql(store.path, "DELETE FROM facts WHERE name = ?", (MetadataKey.WINDOW_CACHE_BASIS,))


@pytest.mark.parametrize(
    ("centres", "expected_numbers"),
    [
        (make_centres((5, 3000), (20, 2000)), [2, 7]),  # the order by weight is reversed
        (make_centres((9, 2900), (9, 3900)), [7, 2]),  # both move by almost the distance between them
        (make_centres((9, 3000)), [2]),
        (make_centres((9, 2000), (9, 7900), (9, 3000)), [7, 1, 2]),
        (make_centres((9, 7900)), [1]),
    ],
)
def test_cluster_numbers_match_previous_window(centres, expected_numbers):
    previous_centres = make_centres((9, 2000), (9, 3000))
    assert assign_cluster_numbers(centres, previous_centres, [7, 2], 1200) == expected_numbers


def test_cluster_numbers_are_stable_across_windows_and_cache_rebuild(tmp_path):
    network = NetworkFixture(site := make_site(tmp_path), database_path=None)
    for _ in range(12):
        network.run_for(450)
        clusters = clusters_frame(site, network.store)
    assert clusters.groupby(clusters["t"] > 20)["cluster"].nunique().tolist() == [1, 1]
    invalidate_window_cache(network.store)
    assert clusters_frame(site, network.store).equals(clusters)


def test_digests_replace_lost_centres(tmp_path):
    network = NetworkFixture(site := make_site(tmp_path), database_path=None)
    network.run_for(1800)
    network.drain_network()
    expected = clusters_frame(site, network.store)
    execute_sql(network.store.path, "DELETE FROM records WHERE kind = ?", (CENTRES,))
    invalidate_window_cache(network.store)
    pd.testing.assert_frame_equal(clusters_frame(site, network.store), expected, atol=0.1)


def assert_close_to_central(output_directory, recording):
    exact_quality, default_drift_quality = (
        measure_network_quality(output_directory / str(drift), recording, drift) for drift in (0, None)
    )
    assert exact_quality.deviation <= (0.007 if len(recording.columns) == 4 else 0.02)
    assert default_drift_quality.deviation <= 0.05
    assert min(exact_quality.same_count_share, default_drift_quality.same_count_share) >= 0.8


@pytest.mark.parametrize("channel_count", [2, 3, 4])
def test_demo_data_clusters_match_central_clustering(tmp_path, channel_count):
    recording = pd.read_parquet(RECORDING)[["time", "station", *DEMO_CHANNELS[:channel_count]]]
    assert_close_to_central(tmp_path, recording[recording["time"] < "2022-09-03"])


@pytest.mark.parametrize(("name", "duration_hours"), [("intel_lab", 4), ("beijing", 150)])
def test_public_data_clusters_match_central_clustering(tmp_path, shared_data, name, duration_hours):
    recording = load_shared_recordings(shared_data)[name]
    end_time = recording["time"].min() + pd.Timedelta(hours=duration_hours)
    assert_close_to_central(tmp_path, recording[recording["time"] < end_time])
