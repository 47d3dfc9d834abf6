"""Pushed models on virtual nodes, compared with `predict` on the host."""

import pytest

from fuzzymote.deploy.models import find_outdated_devices, push_model
from tests.emulator.networks import HEAD, EmulatedNetwork, make_nodes, train_trend_model
from tests.sites import START_S, make_site, train_climate_model


@pytest.mark.parametrize(
    ("link", "sleep", "train_model"),
    [
        ("wifi", "light", train_climate_model),
        ("serial", "light", train_climate_model),
        ("serial", "deep", train_trend_model),
    ],
)
def test_node_classes_equal_host_predictions(tmp_path, link, sleep, train_model):
    devices = {"h": HEAD | {"link": link}} | make_nodes(2, sleep=sleep)
    site = make_site(tmp_path, devices, sample_period="30s", window="4m", forward_readings=True)
    model = train_model()
    with EmulatedNetwork(site) as network:
        network.run_to(START_S + 10)
        target_model_ids = push_model(site, network.store, model, "pushed")
        network.run_until(
            lambda: not find_outdated_devices(site, network.store, target_model_ids, 0),
            within_s=600,
            every_s=60,
        )
        network.run_for(1200 if model.plan else 300)
        network.assert_all_samples_stored()
        rows = network.read_readings().dropna(subset="predicted")
    expected = model.predict(rows, rows.station, rows.time)
    assert len(rows) >= 20 and set(rows.predicted) == set(model.classes)
    for column in ("predicted", "confidence", "novel"):
        assert rows[column].tolist() == expected[column].tolist()
