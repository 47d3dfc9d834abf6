"""Default tuning of the public data sets, scored in fixed point on rows that it did not use."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest

from fuzzymote.learn.dataset import load_dataset
from fuzzymote.learn.evaluation import evaluate
from fuzzymote.learn.training import train
from fuzzymote.tune.tuning import tune


class TuningCase(NamedTuple):
    """A data set, its test rows, and the expected result of tuning on its other rows."""

    label: str
    select_test_rows: Callable
    min_accuracy: float  # about two points below the figure in docs/methods/cpso.md
    has_features: bool = False
    file_name: str = ""  # empty for every file of the directory
    columns: list[str] | None = None
    group: str | None = None


def select_every_third_group(dataset):
    return dataset.groups % 3 == 0


# By directory name.
CASES = {
    "elec2": TuningCase(
        file_name="elec.csv.gz",
        label="class",
        select_test_rows=lambda dataset: np.arange(len(dataset)) >= 0.7 * len(dataset),
        min_accuracy=0.975,
        has_features=True,
    ),
    "home_activity": TuningCase(
        file_name="HT_Sensor_per_minute.csv.gz",
        label="class",
        columns=[*(f"R{number}" for number in range(1, 9)), "Temp", "Humidity"],
        group="id",
        select_test_rows=select_every_third_group,
        min_accuracy=0.70,
    ),
    "gas_drift": TuningCase(
        label="1", select_test_rows=lambda dataset: dataset.groups >= 6, min_accuracy=0.685
    ),
    "rfid_wearable": TuningCase(
        label="9", columns=list("23456"), select_test_rows=select_every_third_group, min_accuracy=0.955
    ),
}


@pytest.mark.long
@pytest.mark.parametrize("name", CASES)
def test_tuned_model_is_at_most_one_point_below_plain_or_challenger(shared_data, name):
    case = CASES[name]
    dataset = load_dataset(shared_data / name / case.file_name, case.label, case.columns, case.group)
    test_mask = case.select_test_rows(dataset)
    training_set, test_set = dataset[~test_mask], dataset[test_mask]
    tuned = tune(training_set)
    # The tuned model equals one of the other two, so it is compared with both.
    tuned_model, plain_model, challenger_model = (
        train(training_set, plan=plan, score=False).model
        for plan in (tuned.plan, None, tuned.challenger.plan)
    )
    assert plain_model.plan is None and challenger_model.plan is not None
    tuned_accuracy, plain_accuracy, challenger_accuracy = (
        evaluate(model, test_set).accuracy for model in (tuned_model, plain_model, challenger_model)
    )
    print(
        f"{name}: plain {plain_accuracy:.2%}, challenger {challenger_accuracy:.2%}, "
        f"tuned {tuned_accuracy:.2%}, {tuned.plan.feature_names}"
    )
    assert (tuned_model.plan is not None) == case.has_features
    assert tuned_accuracy >= max(plain_accuracy, challenger_accuracy) - 0.01
    assert tuned_accuracy >= case.min_accuracy
