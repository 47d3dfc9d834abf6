"""Pushing, classifying and pulling, on the real firmware in virtual time."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from fuzzymote.deploy import models
from fuzzymote.errors import FuzzymoteError
from fuzzymote.learn.combining import merge_models
from fuzzymote.site.frames import classes_frame, readings_frame
from fuzzymote.site.history.status import read_site_status
from fuzzymote.site.labels import Label, add_labels
from fuzzymote.site.training import read_training_table
from tests.host.site.database import execute_sql
from tests.sites import START_S, NetworkFixture, make_site, train_climate_model


@pytest.fixture
def network(tmp_path):
    return NetworkFixture(make_site(tmp_path, forward_readings=True), database_path=None)


def push_and_wait(network, model, name="climate", devices=()):
    targets = models.push_model(network.site, network.store, model, name, devices)
    network.run_for(1900)
    return models.find_outdated_devices(network.site, network.store, targets, 0)


def get_active_model_names(network):
    return [device.model for device in read_site_status(network.site, network.store).devices]


def test_node_classes_equal_host_predictions(network):
    network.medium.loss = 0.2
    assert push_and_wait(network, model := train_climate_model()) == []
    network.run_for(3600)
    network.drain_network()
    readings = readings_frame(network.site, network.store).dropna(subset="predicted")
    assert set(readings["station"]) == {"a", "b", "solo"}
    assert readings["rh"].isna().any()
    for column in ("predicted", "confidence", "novel"):
        assert readings[column].tolist() == model.predict(readings)[column].tolist()
    counts = classes_frame(network.site, network.store).groupby("class")["count"].sum()
    assert counts.to_dict() == readings["predicted"].value_counts().to_dict()


def test_sustained_class_change_is_reported_immediately(network):
    push_and_wait(network, train_climate_model())
    network.weather["b"].compute_counts = lambda time_s: [1400, 500]
    for temperature_count in (1700, 2000 - 300, 2000 - 100, 2200, 2400, 2400):
        network.weather["b"].compute_counts = lambda time_s, count=temperature_count: [count, 500]
        network.run_for(60)
    latest = readings_frame(network.site, network.store).query("station == 'b'").iloc[-1]
    assert latest["predicted"] == "warm"
    assert network.now_s - network.site.to_site_time(latest["time"]) < 60


def test_rollback_restores_previous_model_then_no_model(network):
    push_and_wait(network, train_climate_model(18), "first")
    push_and_wait(network, train_climate_model(22), "second", ["a"])
    assert get_active_model_names(network) == [None, "second", "first", "first"]
    for expected in ([None, "first", "first", "first"], [None] * 4):
        models.roll_back_model(network.site, network.store)
        network.run_for(1900)
        assert get_active_model_names(network) == expected
    with pytest.raises(FuzzymoteError, match="nothing to roll back"):
        models.roll_back_model(network.site, network.store)


def test_device_keeps_previous_model_when_new_model_is_damaged(network):
    push_and_wait(network, train_climate_model(18), "good")
    blob = train_climate_model(22).to_device_bytes()
    with pytest.raises(FuzzymoteError, match="a refused the model and keeps its old one: damaged model"):
        push_and_wait(
            network, replace(train_climate_model(22), pulled_bytes=blob[:40] + b"?" + blob[41:]), "bad", ["a"]
        )
    assert get_active_model_names(network)[1] == "good"


def test_push_rejects_mismatched_channel_name_or_unit(network):
    with pytest.raises(
        FuzzymoteError, match=re.escape("needs a channel 'RH', which site.toml lacks; did you mean 'rh'")
    ):
        push_and_wait(network, train_climate_model(columns=("t", "RH")))
    model = train_climate_model()
    with pytest.raises(FuzzymoteError, match="t in °C, not °F"):
        push_and_wait(network, replace(model, inputs=(model.inputs[0]._replace(unit="°F"), model.inputs[1])))
    assert not execute_sql(network.store.path, "SELECT * FROM pushes")


@pytest.mark.parametrize("is_model_deleted", [False, True])
def test_pull_returns_model_with_hit_counts(network, is_model_deleted):
    push_and_wait(network, model := train_climate_model())
    if is_model_deleted:
        execute_sql(network.store.path, "DELETE FROM models")
        execute_sql(network.store.path, "DELETE FROM pushes")
    previous_pull = models.request_pull(network.site, network.store, "a")
    assert models.read_pulled_model(network.site, network.store, "a", previous_pull) is None
    network.weather["a"].end_time_s = network.now_s
    network.run_for(1900)
    pulled = models.read_pulled_model(network.site, network.store, "a", previous_pull)
    assert pulled.to_device_bytes() == model.to_device_bytes()
    assert (pulled.pulled_bytes is not None) == is_model_deleted
    classified = (
        readings_frame(network.site, network.store).query("station == 'a'").dropna(subset="predicted")
    )
    rule_indices = model.predict(classified)["rule"] - 1
    assert list(pulled.hits) == np.bincount(rule_indices, minlength=model.rule_count).tolist()
    assert set(merge_models([pulled, model]).classes) == {"cool", "warm"}


def test_head_classifies_member_readings_joined_by_time(network):
    model = train_climate_model(28, ("a.t", "b.rh"))
    assert models.push_model(network.site, network.store, model, "joint").keys() == {"h1"}
    network.run_for(3000)
    network.weather["b"].end_time_s = network.now_s
    network.run_for(3000)
    network.drain_network()
    add_labels(network.store, [Label(1, "porch", START_S, START_S + 600)])
    joined, units, _ = read_training_table(network.site.directory, ["a.t", "B.rh"], None)
    assert (units, joined["label"].count()) == ({"a.t": "°C", "b.rh": "%"}, 10)
    head_readings = readings_frame(network.site, network.store).query("station == 'h1'")
    rows = pd.merge(head_readings[["time", "predicted"]], joined, on="time")
    assert len(rows) == 100
    assert rows["predicted"].tolist() == model.predict(rows)["predicted"].tolist()
    assert rows["predicted"].nunique() == 2


def test_status_reports_rising_novelty_rate(network):
    push_and_wait(network, train_climate_model())
    network.run_for(600 * 18)
    network.weather["a"].temperature_offset = 6000
    network.run_for(600 * 5)
    faults = {
        device.name: " ".join(device.faults)
        for device in read_site_status(network.site, network.store).devices
    }
    assert "novel input is rising" in faults["a"]
    assert "novel" not in faults["b"]


def test_live_reporting_forwards_each_sample_until_deadline(tmp_path):
    network = NetworkFixture(make_site(tmp_path))
    network.store.set_live_until(2, START_S + 1800)
    network.run_for(1500)
    assert len(readings_frame(network.site, network.store).query("station == 'a'")) == 25
    network.run_for(3000)
    times = readings_frame(network.site, network.store).query("station == 'a'")["time"]
    assert network.site.to_site_time(times.max()) == START_S + 1740
