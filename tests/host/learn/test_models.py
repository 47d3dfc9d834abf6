"""Model files, device bytes, plans, merging and rule sentences."""

import json
import random
from array import array
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from fuzzymote.errors import FuzzymoteError
from fuzzymote.features.plan import Feature, Plan, PlanInput
from fuzzymote.learn.combining import merge_models
from fuzzymote.learn.dataset import Dataset
from fuzzymote.learn.model import Model
from fuzzymote.learn.options import Regularisation
from fuzzymote.learn.quantising import ModelInput
from fuzzymote.learn.sentences import describe
from fuzzymote.learn.training import train
from fuzzymote_math.classifier import Classifier
from tests.host.learn.samples import (
    FAST_OPTIONS,
    compute_accuracy,
    make_random_model,
    make_weather_frame,
    sample_rows_near_rules,
    train_model,
)


def test_model_round_trips_through_json_and_device_bytes():
    model = make_random_model(7, 9, 4).replace_hits(range(9))
    decoded = Model.from_json(model.to_json())
    assert (decoded.to_device_bytes(), decoded.to_json(), decoded.hits) == (
        model.to_device_bytes(),
        model.to_json(),
        model.hits,
    )
    pulled = Model.from_json(Model.from_device_bytes(model.to_device_bytes()).to_json())
    frame = sample_rows_near_rules(model, 300)
    assert (pulled.inputs, pulled.classes, pulled.label) == (model.inputs, model.classes, model.label)
    assert pulled.predict(frame).equals(model.predict(frame))
    assert pulled.predict_probabilities(frame) == pytest.approx(model.predict_probabilities(frame), abs=0.05)


def test_model_file_stores_regularisation_under_format_1_keys():
    model = make_random_model(2, 2, 2)
    setting = Regularisation(width_padding=0.5, label_noise=0.25, l2_penalty=100, shrinkage=3, split=True)
    text = replace(model, system=replace(model.system, setting=setting)).to_json()
    expected = {"blur": 0.5, "doubt": 0.25, "stiffness": 100, "shrinkage": 3, "split": True}
    assert json.loads(text)["setting"] == expected
    assert Model.from_json(text).system.setting == setting


def iter_json_entries(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from iter_json_entries(node[key])


def test_corrupt_model_file_is_rejected_or_usable():
    model, rng = make_random_model(2, 2, 2), random.Random(0)
    values, rejected_count = sample_rows_near_rules(model, 5).to_numpy(), 0
    for _ in range(400):
        content = json.loads(model.to_json())
        node, key = rng.choice(list(iter_json_entries(content)))
        node[key] = rng.choice([None, 0, -1, 1e308, -1e308, 1e-320, 1 << 70, 5, "", "a\0b", [], [[]], {}])
        try:
            loaded = Model.from_json(json.dumps(content))
        except FuzzymoteError:
            rejected_count += 1
            continue
        frame = pd.DataFrame(values, columns=[model_input.name for model_input in loaded.inputs])
        assert len(loaded.predict(frame)) == 5
        assert len(describe(loaded)) == 2
    assert rejected_count > 200


@pytest.mark.parametrize("text", [b"", b"[]", b"\xff\xfe", b'{"version": 1}', b"[" * 100_000])
def test_from_json_rejects_other_content(text):
    with pytest.raises(FuzzymoteError, match="not a valid model"):
        Model.from_json(text)


def test_from_json_reports_newer_version():
    with pytest.raises(FuzzymoteError, match="newer"):
        Model.from_json(b'{"format": "fuzzymote-model", "version": 2, "rules": "anything"}')


def test_plan_is_embedded_in_model():
    level = np.random.default_rng(0).choice([-1, 1], 600).cumsum() / 10
    frame = pd.DataFrame({"level": level, "tank": np.arange(600) // 300})
    frame["trend"] = np.where(np.diff(level, prepend=0) > 0, "rising", "falling")
    plan = Plan(inputs=(PlanInput("level", "m", 1),), features=(Feature("difference", 0, 1, 1),))
    model = train(Dataset.from_frame(frame, "trend", group="tank"), FAST_OPTIONS, plan, score=False).model
    expected = model.predict(frame, frame["tank"])
    assert (expected["predicted"] == frame["trend"]).mean() > 0.99
    for copy in Model.from_json(model.to_json()), Model.from_device_bytes(model.to_device_bytes()):
        assert copy.plan == plan and copy.predict(frame, frame["tank"]).equals(expected)
    classifier = Classifier(model.to_device_bytes())
    predicted = [
        classifier.classes[classifier.classify(array("i", [round(10 * value)]))] for value in level[300:]
    ]
    assert predicted == expected["predicted"][300:].tolist()
    assert plan.feature_names[0] in describe(model)[0].sentence
    assert compute_accuracy(merge_models([model, model], FAST_OPTIONS), frame) > 0.99
    with pytest.raises(FuzzymoteError, match="different plans"):
        merge_models([model, train_model(frame, label="trend")])


def test_merge_accepts_different_ranges_classes_and_column_order():
    cold_model = train_model(make_weather_frame(classes=("fog", "storm")))
    hot_model = train_model(
        make_weather_frame(classes=("heat",)).round()[["wind", "sky", "temperature", "humidity"]]
    )
    pulled_upper_case = Model.from_device_bytes(
        replace(cold_model, classes=("FOG", "STORM")).to_device_bytes()
    )
    merged = merge_models([hot_model, cold_model, pulled_upper_case], replace(FAST_OPTIONS, max_rules=4))
    assert merged.classes == ("fog", "heat", "storm") and merged.rule_count <= 4
    assert {model_input.decimals for model_input in merged.inputs} == {1}
    assert compute_accuracy(merged, make_weather_frame(seed=1)) == 1


def test_merge_error_names_incompatibility():
    model = make_random_model(2, 2, 2)
    first, second = model.inputs
    with pytest.raises(FuzzymoteError, match=r"different inputs.*light"):
        merge_models([model, replace(model, inputs=(first, ModelInput("light", "lx", 0)))])
    with pytest.raises(FuzzymoteError, match="temperature_1 in °F, not °C"):
        merge_models([model, replace(model, inputs=(first, second._replace(unit="°F")))])
    with pytest.raises(FuzzymoteError, match="18 classes"):
        merge_models([make_random_model(2, 2, 16), replace(model, classes=("a", "b"))])


def test_describe_gives_class_centres_in_physical_units():
    dataset = replace(Dataset.from_frame(make_weather_frame(), "sky"), units={"wind": "km/h"})
    texts = describe(train(dataset, replace(FAST_OPTIONS, max_rules=3), score=False).model)
    assert [text.conclusion for text in texts] == ["fog", "heat", "storm"]
    assert [text.share for text in texts] == pytest.approx([1 / 3] * 3)
    assert [condition.centre for condition in texts[2].conditions] == pytest.approx([14, 80, 45], abs=3)
    assert texts[2].sentence.startswith("If wind is very high (") and " km/h)" in texts[2].sentence
