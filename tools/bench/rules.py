"""Rule inference on the chips, the single pass against River, and training and predicting as users do.

`python -m tools.bench.rules` trains on ten million rows instead, which takes longer.
"""

import resource
import subprocess
import sys
import tempfile
from array import array
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from river.tree import HoeffdingTreeClassifier
from sklearn.ensemble import RandomForestClassifier

from fuzzymote.learn.classifier import PanfisClassifier
from fuzzymote.learn.dataset import Dataset
from fuzzymote.learn.evolving import EvolvingRules
from fuzzymote.learn.fitting import select_and_scale_inputs
from fuzzymote.learn.labelled_rows import LabelledRows
from fuzzymote.learn.model import Model
from fuzzymote.learn.options import TrainingOptions
from fuzzymote.learn.quantising import to_counts
from fuzzymote.learn.training import train
from fuzzymote.tables.writer import write_table
from fuzzymote_math.classifier import Classifier
from tools import labelled_sets
from tools.bench.data import find_shared_data
from tools.bench.timing import measure_call_s, measure_command_s
from tools.machine_code.runner import count_instructions

_COUNTED_ROW_COUNT = 100
_LARGE_ROW_COUNT = 1_000_000
# Runs the command as its only child, whose peak memory is then the children's.
_PEAK_MEMORY_SCRIPT = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, capture_output=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def measure_metrics() -> dict[str, float]:
    """Measure a synthetic table, and the public data sets if they are present."""
    metrics = _measure_large_table(_LARGE_ROW_COUNT)
    if data_directory := find_shared_data():
        wifi, wifi_test = labelled_sets.load_wifi_rooms(data_directory)
        elec, elec_test = labelled_sets.load_elec2(data_directory)
        metrics |= _count_inference_instructions(wifi, wifi_test) | _measure_interfaces(
            "small", wifi, wifi_test
        )
        metrics |= _measure_interfaces("medium", elec, elec_test)
        ratios = (
            _compare_with_river(elec),
            _compare_with_river(labelled_sets.load_rfid_wearable(data_directory)[0]),
        )
        metrics |= dict(zip(("train_vs_river_elec2", "train_vs_river_rfid"), ratios, strict=True))
        metrics["train_vs_river"] = min(ratios)
    return metrics


def _count_inference_instructions(training: Dataset, test: Dataset) -> dict[str, float]:
    """Count with all 16 rules, on shuffled rows, so that the previous winner does not predict the next."""
    setting = train(training, score=False).model.system.setting
    assert setting is not None
    model = train(
        training, TrainingOptions(prune=False, setting=replace(setting, split=True)), score=False
    ).model
    assert model.rule_count == 16
    counts = np.random.default_rng(0).permutation(to_counts(test.inputs.to_numpy(), model.inputs))
    engine = Classifier(model.to_device_bytes())

    def classify_rows() -> list[int]:
        return [engine.classify(array("i", row)) for row in counts[:_COUNTED_ROW_COUNT]]

    return {
        "infer_xtensa_instr": count_instructions("xtensawin", classify_rows) / _COUNTED_ROW_COUNT,
        "infer_rv32_instr": count_instructions("rv32imc", classify_rows) / _COUNTED_ROW_COUNT,
    }


def _compare_with_river(training: Dataset) -> float:
    """Compare one pass from raw arrays, scaling included, with `learn_one` on prepared dicts."""
    labels, classes = training.labels.factorize()
    values = training.inputs.to_numpy()
    records = list(zip(training.inputs.to_dict("records"), labels.tolist(), strict=True))
    scaling = select_and_scale_inputs(LabelledRows.from_arrays(values, labels))[1]

    def train_panfis() -> None:
        learner = EvolvingRules(values.shape[1], len(classes))
        learner.learn_rows(scaling.transform(values), labels)
        learner.to_rule_base()

    def train_river() -> None:
        tree = HoeffdingTreeClassifier()
        for row, label in records:
            tree.learn_one(row, label)

    return measure_call_s(train_river, 3, 3) / measure_call_s(train_panfis, 3, 12)


def _measure_interfaces(size: str, training: Dataset, test: Dataset) -> dict[str, float]:
    classifier, forest = PanfisClassifier(), RandomForestClassifier(100, random_state=0)
    fit = measure_call_s(lambda: classifier.fit(training.inputs, training.labels), 1)
    forest_fit = measure_call_s(lambda: forest.fit(training.inputs, training.labels), 1)
    model = classifier.to_model()
    predict = measure_call_s(lambda: model.predict(test.inputs))
    metrics = {
        f"fit_api_{size}_s": fit,
        f"fit_vs_forest_{size}": forest_fit / fit,
        f"predict_api_{size}_s": predict,
        f"predict_vs_forest_{size}": measure_call_s(lambda: forest.predict(test.inputs), 2) / predict,
    }
    with tempfile.TemporaryDirectory() as temporary_directory:
        table_path, model_path = (
            Path(temporary_directory, "rows.csv"),
            Path(temporary_directory, "model.json"),
        )
        write_table(training.inputs.assign(label=training.labels), table_path)
        metrics[f"train_cli_{size}_s"] = measure_command_s(
            "train", table_path, "--label", "label", "-o", model_path, repeat_count=1
        )
        metrics[f"evaluate_cli_{size}_s"] = measure_command_s(
            "evaluate", model_path, table_path, repeat_count=1
        )
    return metrics


def _measure_large_table(row_count: int) -> dict[str, float]:
    """Train and predict on a CSV file of `row_count` rows, with four noisy classes in eight inputs."""
    random = np.random.default_rng(0)
    labels = random.integers(4, size=row_count)
    frame = pd.DataFrame((random.normal(size=(4, 8))[labels] + random.normal(size=(row_count, 8))).round(2))
    frame = frame.add_prefix("input")
    with tempfile.TemporaryDirectory() as temporary_directory:
        table_path, model_path = (
            Path(temporary_directory, "rows.csv"),
            Path(temporary_directory, "model.json"),
        )
        write_table(frame.assign(label=labels), table_path)
        command = [
            sys.executable,
            "-m",
            "fuzzymote",
            "train",
            str(table_path),
            "--label",
            "label",
            "-o",
            str(model_path),
        ]
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        peak_kb = int(subprocess.check_output([sys.executable, "-c", _PEAK_MEMORY_SCRIPT, *command]))
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        model, subset = Model.load(model_path), frame[:_LARGE_ROW_COUNT]
        return {
            "train_cli_large_rows": row_count,
            "train_cli_large_s": after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime,
            "train_cli_large_peak_mb": peak_kb / 1024,
            "predict_api_large_rows_per_s": len(subset) / measure_call_s(lambda: model.predict(subset), 1),
        }


if __name__ == "__main__":
    print(_measure_large_table(10_000_000))
