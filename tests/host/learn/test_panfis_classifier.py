"""The estimator on realistic data: outliers, missing values, drift, rare classes and long streams."""

import doctest
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_moons
from sklearn.utils.estimator_checks import check_estimator

from fuzzymote.learn import classifier, stream
from fuzzymote.learn.classifier import PanfisClassifier
from fuzzymote.learn.dataset import Dataset
from fuzzymote.learn.evaluation import evaluate
from fuzzymote.learn.options import DEFAULT_REGULARISATION, TrainingOptions
from fuzzymote.learn.training import train
from tests.host.learn.samples import FAST_OPTIONS, compute_accuracy, make_weather_frame, train_model
from tools import labelled_sets


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("setting", [DEFAULT_REGULARISATION, pytest.param(None, marks=pytest.mark.long)])
def test_estimator_passes_scikit_learn_checks(setting):
    check_estimator(PanfisClassifier(setting=setting))


def test_docstring_example_passes():
    assert doctest.testmod(classifier) == (0, 2)


def add_outliers(frame):
    frame.loc[::50, "humidity"] = 1e15
    frame.loc[7::50, "wind"] = -np.inf
    return frame


def add_noise_columns(frame):
    noise = np.random.default_rng(len(frame)).normal(size=(len(frame), 40))
    return pd.concat([pd.DataFrame(noise).add_prefix("noise"), frame], axis=1)


DEFECTS = {
    "sorted by class": lambda frame: frame.sort_values("sky"),
    "constant and empty columns": lambda frame: frame.assign(stuck=7.0, zero=0.0, dead=np.nan),
    "duplicate column": lambda frame: frame.assign(duplicate=frame["wind"]),
    "extreme scales": lambda frame: frame.assign(
        wind=frame["wind"] * 1e13, humidity=frame["humidity"] * 1e-13
    ),
    "large offset": lambda frame: frame.assign(temperature=frame["temperature"] + 101_325),
    "range below one count": lambda frame: frame.assign(humidity=frame["humidity"] + 1.7e9),
    "outliers": add_outliers,
    "missing values": lambda frame: frame.assign(humidity=frame["humidity"].where(frame.index % 4 > 0)),
    "too many columns": add_noise_columns,
}


@pytest.mark.parametrize("defect", DEFECTS)
def test_training_is_accurate_when_table_has_defects(defect):
    model = train_model(DEFECTS[defect](make_weather_frame()))
    assert len(model.inputs) <= 16
    assert compute_accuracy(model, DEFECTS[defect](make_weather_frame(150, seed=1))) >= 0.98


def test_rare_class_is_learned_when_between_common_classes():
    common = make_weather_frame(1500, classes=("fog", "heat"))
    rare = make_weather_frame(40, classes=("storm",)).assign(
        wind=5.0, humidity=lambda frame: frame["humidity"] - 15
    )
    model = train_model(pd.concat([common, rare[:6]]), TrainingOptions())
    assert compute_accuracy(model, rare[6:]) > 0.9 and compute_accuracy(model, common) == 1


def test_input_selection_retains_interacting_inputs():
    values = np.random.default_rng(0).normal(size=(2000, 24))
    labels = values[:, 20] * values[:, 22] > 0
    fitted = PanfisClassifier(setting=DEFAULT_REGULARISATION).fit(values[:1500], labels[:1500])
    assert fitted.system_.setting == DEFAULT_REGULARISATION
    assert {20, 22} <= set(fitted.system_.columns) and fitted.score(values[1500:], labels[1500:]) > 0.85


def test_validation_selects_accurate_regularisation_for_curves_and_drift():
    values, labels = make_moons(900, noise=0.1, random_state=0)
    assert PanfisClassifier().fit(values[:600], labels[:600]).score(values[600:], labels[600:]) > 0.98
    rng, times = np.random.default_rng(0), np.arange(3000)
    is_occupied = times % 100 < 30
    light = 400 * is_occupied + rng.normal(100, 60, 3000)
    values = np.column_stack([light, 20 + times / 300 + is_occupied + rng.normal(0, 0.1, 3000)])
    fitted = PanfisClassifier().fit(values[:1000], is_occupied[:1000])
    assert fitted.score(values[1000:], is_occupied[1000:]) > 0.97


def test_novelty_flags_outliers_but_not_typical_or_partly_missing_rows():
    model = train_model(make_weather_frame(900))
    assert model.predict(make_weather_frame(900, seed=1))["novel"].mean() < 0.02
    rows = [[4, 96, 3], [4, np.nan, 3], [33, 96, 45], [4, 96, 1e30], [-60, 96, 3], [np.nan] * 3]
    predictions = model.predict(pd.DataFrame(rows, columns=["temperature", "humidity", "wind"]))
    assert predictions["novel"].tolist() == [False, False, True, True, True, True]
    assert predictions["predicted"][:2].tolist() == ["fog", "fog"]


def test_partial_fit_equals_fit_for_any_batch_sizes():
    frame = make_weather_frame().sort_values("sky")
    values, labels = frame.drop(columns="sky"), frame["sky"]
    streamed = PanfisClassifier()
    for rows in np.split(np.arange(300), [1, 2, 100, 200]):
        streamed.partial_fit(values.iloc[rows], labels.iloc[rows], classes=labels.unique())
        assert streamed.score(values.iloc[rows], labels.iloc[rows]) == 1
    fitted = PanfisClassifier().fit(values, labels)
    assert np.array_equal(streamed.predict_proba(values), fitted.predict_proba(values))
    assert compute_accuracy(fitted.to_model(label="sky"), frame) == 1


def test_long_stream_is_learned_in_blocks_with_bounded_sample(monkeypatch):
    monkeypatch.setattr(stream, "BLOCK_VALUE_COUNT", 3000)
    monkeypatch.setattr(stream, "_MAX_RESERVOIR_ROWS", 450)
    monkeypatch.setattr("fuzzymote.learn.training.BLOCK_VALUE_COUNT", 3000)
    batches = [
        make_weather_frame(500, seed, [label]) for label in ("storm", "fog", "heat") for seed in range(3)
    ]
    result = train((Dataset.from_frame(batch, "sky") for batch in batches), FAST_OPTIONS)
    assert result.row_count == 4500 and result.held_out.rows == 90
    assert result.model.system.summary.class_counts.sum(axis=0) == pytest.approx([1500] * 3, abs=3)
    assert result.model.classes == ("fog", "heat", "storm")
    assert compute_accuracy(result.model, make_weather_frame()) == 1


def test_held_out_score_is_low_when_model_memorises_groups():
    rng = np.random.default_rng(0)
    trials = np.repeat(np.arange(40), 10)
    values = rng.normal(size=(40, 4))[trials] + rng.normal(0, 0.01, (400, 4))
    frame = pd.DataFrame(values).assign(trial=trials, coin=trials % 2).sample(frac=1, random_state=0)
    dataset = Dataset.from_frame(frame, "coin", group="trial")
    result = train(dataset, replace(FAST_OPTIONS, setting=replace(DEFAULT_REGULARISATION, l2_penalty=0.1)))
    assert evaluate(result.model, dataset).accuracy > 0.95 and result.held_out.accuracy < 0.8


@pytest.mark.parametrize(("name", "target"), [("wifi_rooms", 0.98), ("rfid_wearable", 0.97), ("elec2", 0.73)])
def test_public_data_accuracy_meets_target_for_any_part_count(shared_data, name, target):
    training, test = labelled_sets.DATASET_LOADERS[name](shared_data)
    model = train(training, score=False).model
    single_part = evaluate(model, test)
    assert single_part.accuracy >= target and single_part.rules <= 16
    assert single_part.accuracy == pytest.approx(single_part.float_accuracy, abs=0.002)
    for part_count in (12, 50):
        merged = train(
            training, TrainingOptions(parts=part_count, setting=model.system.setting), score=False
        ).model
        assert evaluate(merged, test).accuracy >= single_part.accuracy - 0.005
