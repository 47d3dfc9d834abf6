import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from sklearn.cluster import KMeans

from fuzzymote.simulate import sweep
from fuzzymote.simulate.replay import count_readings
from fuzzymote.site.config import load_site
from tests.host.simulate.sites import make_small_site


def test_kmeans_deviation_matches_scikit_learn():
    random = np.random.default_rng(0)
    points, centres = random.random((400, 3)), random.random((4, 3))
    converged = KMeans(4, init=centres, n_init=1, tol=0).fit(points).cluster_centers_
    expected = np.linalg.norm(converged - centres, axis=1).mean() / 0.15
    assert sweep.compute_kmeans_deviation(points, centres, 0.15) == pytest.approx(expected)


def test_sweep_writes_outputs_without_modifying_database(tmp_path, fuzzymote, monkeypatch):
    for name, values in (
        ("PERIODS_S", (30,)),
        ("DENSITIES", (2, 12)),
        ("DRIFTS", (0, 0.4)),
        ("LAYOUTS", ((2, 2, 2), (1, 1, 4))),
    ):
        monkeypatch.setattr(sweep, name, values)
    fuzzymote("init", tmp_path)
    fuzzymote("simulate", tmp_path, "--for", "1h")
    database_bytes = (tmp_path / "site.db").read_bytes()
    result = fuzzymote("simulate", tmp_path, "--sweep", "--for", "6h", "--json").json
    assert (tmp_path / "site.db").read_bytes() == database_bytes
    assert imread(result["plots"]).std() > 0.05
    table = pd.read_csv(result["table"])
    assert len(table) == len(result["rows"])
    studies = dict(list(table.groupby("study")))
    assert studies["channels"]["channels"].tolist() == [1, 2]
    assert studies["period"]["channels"].tolist() == [1, 2, 3, 4]
    assert set(studies["layout"]["uniform"]) == {True, False}
    assert studies["density"]["head_load"].diff().iloc[1] > 0
    zero_drift, high_drift = studies["drift"].itertuples()
    assert zero_drift.centres_sent == 1 > high_drift.centres_sent
    assert zero_drift.deviation_fcm < min(0.01, high_drift.deviation_fcm)
    assert sweep.build_cases(load_site(tmp_path), 0)[0].is_synthetic


def test_sweep_downsamples_fast_site_keeping_its_boards(tmp_path):
    site = make_small_site(tmp_path, 100, node={"board": "c3", "sleep": "deep"}, sample_period="1s")
    cases = sweep.build_cases(site, 0)
    assert max(count_readings(case.replay) for case in cases) < 130_000
    paper_devices = cases[-1].site.devices.values()
    assert {(device.board, device.sleep) for device in paper_devices if device.head} == {("c3", "deep")}
