import signal
import subprocess
import sys

import pandas as pd
import pytest

from fuzzymote.features.plan import Plan
from fuzzymote.learn.model import Model
from fuzzymote.tune.compare import MEASURES, METHODS
from fuzzymote_math.classifier import Classifier
from fuzzymote_math.counts import to_count
from tests.host.tune.streams import make_labelled_walk

SMALL_SEARCH_FLAGS = "--particles", 4, "--iterations", 2, "--selection", "cfs"


@pytest.fixture
def table_path(tmp_path):
    frame, labels = make_labelled_walk(700)
    frame.assign(state=labels).rename(columns={"level": r"$\level$"}).to_csv(tmp_path / "a.csv", index=False)
    return tmp_path / "a.csv"


def test_tuned_model_predictions_match_node_that_restores_state_each_sample(fuzzymote, table_path, tmp_path):
    plan_path, model_path = tmp_path / "plan.json", tmp_path / "model.json"
    predictions_path = tmp_path / "out.csv"
    metrics = fuzzymote(
        "tune", table_path, "--label", "state", *SMALL_SEARCH_FLAGS, "-o", plan_path, "--json"
    ).json
    assert metrics["accuracy"] > metrics["plain_accuracy"] + 0.1
    assert metrics["features"] == Plan.load(plan_path).feature_names
    assert (tmp_path / "plan.png").read_bytes().startswith(b"\x89PNG")
    assert (
        fuzzymote(
            "train", table_path, "--label", "state", "--plan", plan_path, "--no-score", "-o", model_path
        ).code
        == 0
    )
    assert fuzzymote("predict", model_path, table_path, "-o", predictions_path).code == 0
    blob, saved_state, node_predictions = Model.load(model_path).to_device_bytes(), None, []
    for row in pd.read_csv(table_path).to_dict("records"):
        node = Classifier(blob)
        if saved_state:
            node.features.restore(saved_state)
        counts = [
            to_count(row[name], decimals) for name, decimals in zip(node.inputs, node.decimals, strict=True)
        ]
        node_predictions.append(node.classes[node.classify(counts)])
        saved_state = bytes(node.features.state)
    assert node_predictions == pd.read_csv(predictions_path).predicted.tolist()


def test_tune_uses_labelled_readings_when_given_site(fuzzymote, tmp_path):
    frame, labels = make_labelled_walk(400)
    times = pd.Series(pd.date_range("2024-01-01", periods=401, freq="5min", tz="UTC"))
    recording = pd.DataFrame({"time": times[:-1], "station": "mast", "temperature": 20 + frame.level / 10})
    recording.round({"temperature": 2}).to_csv(tmp_path / "recording.csv", index=False)
    pd.DataFrame({"station": ["mast"], "x": 0, "y": 0}).to_csv(tmp_path / "stations.csv", index=False)
    spans = pd.DataFrame({"station": "mast", "label": labels, "start": times, "end": times.shift(-1)})
    spans[50:-1].to_csv(tmp_path / "labels.csv", index=False)
    site_directory, plan_path = tmp_path / "site", tmp_path / "plan.json"
    source_flags = "--replay", tmp_path / "recording.csv", "--stations", tmp_path / "stations.csv"
    assert fuzzymote("init", site_directory, *source_flags, "--forward-readings").code == 0
    assert fuzzymote("simulate", site_directory).code == 0
    assert fuzzymote("label", site_directory, "--import", tmp_path / "labels.csv").code == 0
    metrics = fuzzymote(
        "tune", site_directory, *SMALL_SEARCH_FLAGS, "--window", 12, "-o", plan_path, "--json"
    ).json
    assert metrics["rows"] == 350 and "temperature minus its mean over the last 12" in metrics["features"]
    assert (Plan.load(plan_path).step_ms, Plan.load(plan_path).feature_units[0]) == (300_000, "°C")


def test_compare_scores_six_methods_under_two_classifiers(fuzzymote, table_path):
    pytest.importorskip("river")
    comparison = fuzzymote(
        "tune", table_path, "--label", "state", *SMALL_SEARCH_FLAGS, "--compare", "--json"
    ).json["comparison"]
    scores = {
        (result["classifier"], result["method"]): result["measures"] for result in comparison["results"]
    }
    assert list(scores) == [(name, method) for name in ("Hoeffding tree", "PANFIS") for method in METHODS]
    assert all(tuple(measures) == MEASURES for measures in scores.values())
    assert scores["PANFIS", "cpso-subw-var"]["accuracy"] > scores["PANFIS", "original"]["accuracy"] + 0.1


@pytest.mark.parametrize(
    ("arguments", "exit_code", "message"),
    [
        ("--label state", 2, "name the plan"),
        ("-o plan.json", 2, "holds the classes"),
        ("--label state -o plan.json --max-features 17", 2, "max-features must be from 1 to 16"),
        ("--label state -o plan.png", 2, "other than the plan"),
        ("--label state -o a.csv", 1, "also an input"),
        ("--label noise -o plan.json", 1, "from 2 to 16 classes"),
    ],
)
def test_tune_rejects_invalid_arguments_before_writing_files(
    fuzzymote, table_path, monkeypatch, arguments, exit_code, message
):
    monkeypatch.chdir(table_path.parent)
    result = fuzzymote("tune", table_path, *arguments.split())
    assert result.code == exit_code and message in result.err
    assert list(table_path.parent.iterdir()) == [table_path]


@pytest.mark.long
def test_tune_writes_plan_when_interrupted(table_path, tmp_path):
    arguments = [
        "tune",
        table_path,
        "--label",
        "state",
        "--iterations",
        "10000",
        "-o",
        tmp_path / "plan.json",
    ]
    with subprocess.Popen(
        [sys.executable, "-m", "fuzzymote", *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A test run in the background inherits a SIGINT that is ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert any(line.startswith("Searching") for line in process.stderr)
        process.send_signal(signal.SIGINT)
        stdout, _ = process.communicate(timeout=120)
    assert process.returncode == 0 and "Stopped early" in stdout
    assert Plan.load(tmp_path / "plan.json").features
