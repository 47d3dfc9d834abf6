"""train, evaluate, predict, rules and merge, as a user runs them."""

import importlib.util
import json
import os
import subprocess
import sys
from functools import partial

import pandas as pd
import pytest
from sklearn import metrics

from fuzzymote.learn import dataset
from fuzzymote.learn.model import Model
from tests.host.learn.samples import compute_accuracy, make_weather_frame, train_model


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """Change to a temporary directory that holds a table and a model trained on it."""
    monkeypatch.chdir(tmp_path)
    make_weather_frame(120).to_csv("rows.csv", index=False)
    train_model(make_weather_frame(120)).save("model.json")
    return tmp_path


def test_trained_model_works_with_predict_rules_and_merge(fuzzymote, working_directory):
    run = fuzzymote(
        "train", "rows.csv", "--label", "Sky", "--parts", 3, "--max-rules", 4, "-o", "m.json", "--json"
    )
    assert "used 120 of 120 rows" in run.err
    assert run.json["rules"] <= 4 < run.json["rules_before_merge"]
    assert run.json["held_out"]["rows"] == 24 and run.json["held_out"]["accuracy"] == 1

    new_frame = make_weather_frame(30, seed=1)
    new_frame.loc[3, "wind"] = None
    new_frame[["wind", "humidity", "temperature"]].to_csv("new.csv", index=False)
    assert fuzzymote("predict", "m.json", "new.csv", "-o", "out.csv", "--json").json["rows"] == 30
    predictions = pd.read_csv("out.csv")
    assert predictions["predicted"].tolist() == new_frame["sky"].tolist()
    assert predictions["confidence"].between(0.5, 1).all()

    rules_run = fuzzymote("rules", "m.json", "--plot", "rules.png", "--device-file", "m.bin")
    assert "storm" in rules_run.out and (working_directory / "rules.png").read_bytes().startswith(b"\x89PNG")
    assert (working_directory / "m.bin").read_bytes() == Model.load("m.json").to_device_bytes()
    merged = fuzzymote("merge", "m.bin", "model.json", "--no-refine", "-o", "both.json", "--json").json
    assert merged["rules"] < merged["rules_before_merge"]
    assert compute_accuracy(Model.load("both.json"), make_weather_frame()) == 1


def test_evaluate_matches_scikit_learn_metrics(fuzzymote, working_directory):
    frame = make_weather_frame(200, seed=2)
    predicted = Model.load("model.json").predict(frame)["predicted"]
    frame.loc[:39, "sky"] = ["fog"] * 35 + ["snow"] * 5
    frame.to_csv("test.csv", index=False)
    evaluation, labels = fuzzymote("evaluate", "model.json", "test.csv", "--json").json, frame["sky"]
    names = ["fog", "heat", "storm", "snow"]
    assert evaluation["accuracy"] == evaluation["float_accuracy"] == metrics.accuracy_score(labels, predicted)
    assert evaluation["kappa"] == pytest.approx(metrics.cohen_kappa_score(labels, predicted))
    assert evaluation["confusion"] == metrics.confusion_matrix(labels, predicted, labels=names).tolist()
    f1 = metrics.f1_score(labels, predicted, labels=names, average=None)
    assert [score["f1"] for score in evaluation["classes"]] == pytest.approx(f1)
    assert evaluation["majority_accuracy"] == labels.value_counts().max() / 200
    assert evaluation["repeat_last_accuracy"] == (labels == labels.shift()).sum() / 199
    assert "snow" in fuzzymote("evaluate", "model.json", "test.csv").out


def test_train_gives_same_model_when_file_formats_differ(fuzzymote, working_directory):
    frame = make_weather_frame(120)
    frame[:60].to_csv("a.csv", index=False, sep=";", decimal=",", encoding="utf-8-sig")
    second_half = frame[60:].assign(sky=" " + frame["sky"].str.upper()).rename(columns=str.title)
    second_half[second_half.columns[::-1]].to_parquet("b.parquet")
    fuzzymote("train", "rows.csv", "--label", "sky", "--no-score", "-o", "clean.json")
    fuzzymote("train", "a.csv", "b.parquet", "--label", "sky", "--no-score", "-o", "mixed.json")
    assert (working_directory / "clean.json").read_text() == (working_directory / "mixed.json").read_text()


def test_train_excludes_row_counter_columns(fuzzymote, working_directory):
    frame = (
        make_weather_frame(120)
        .sort_values("sky")
        .assign(sample=range(120), t=lambda rows: rows["sample"] / 10)
    )
    frame.assign(stuck=1).to_csv("sorted.csv", index=False)
    command = "train", "sorted.csv", "--label", "sky", "--no-refine", "-o", "m.json", "--json"
    run = fuzzymote(*command)
    assert run.json["inputs"] == ["temperature", "humidity", "wind", "stuck"] and "sample, t" in run.err
    assert fuzzymote(*command, "--columns", "wind,t").json["inputs"] == ["wind", "t"]


def test_since_excludes_earlier_rows(fuzzymote, working_directory):
    frame = make_weather_frame(96).assign(time=pd.date_range("2026-03-01", periods=96, freq="h"))
    frame.loc[:47, "sky"] = "old"
    frame.loc[90:, "sky"] = None
    frame[::-1].to_csv("timed.csv", index=False)
    run = fuzzymote("train", "timed.csv", "--label", "sky", "--since", "2026-03-03", "-o", "m.json", "--json")
    assert run.json["classes"] == ["fog", "heat", "storm"] and run.json["rows"] == 42
    assert "left out 48 before --since; left out 6 without a label" in run.err


@pytest.mark.parametrize("batch_row_count", [49, 250_000])
def test_predict_writes_blank_row_for_each_malformed_row(
    fuzzymote, working_directory, monkeypatch, batch_row_count
):
    monkeypatch.setattr(dataset, "read_batches", partial(dataset.read_batches, rows=batch_row_count))
    header, *lines = (working_directory / "rows.csv").read_text().splitlines()
    malformed_rows = (6, 7, 50, 119)
    lines = [line + ",1,2" * (row in malformed_rows) for row, line in enumerate(lines)]
    (working_directory / "malformed.csv").write_text(
        "\n".join([header, *lines[:30], "", header, *lines[30:]])
    )
    assert fuzzymote("predict", "model.json", "malformed.csv", "malformed.csv", "-o", "out.csv").code == 0
    expected = [
        "" if row in malformed_rows else sky for row, sky in enumerate(make_weather_frame(120)["sky"])
    ]
    assert pd.read_csv("out.csv")["predicted"].fillna("").tolist() == 2 * expected


def test_learn_modules_import_only_required_libraries():
    script = """if True:
        import sys, fuzzymote.learn.sentences
        assert not {"pandas", "numba", "scipy"} & set(sys.modules)
        import fuzzymote.learn.training, fuzzymote.tune.tuning
        assert not {"sklearn", "scipy.stats", "matplotlib"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_class_names_are_not_interpreted_as_markup_or_formulas(fuzzymote, working_directory):
    names = {"fog": "=1+1", "heat": "[red]$x^$", "storm": "ünï"}
    train_model(make_weather_frame(60).replace(names)).save("odd.json")
    assert "[red]$x^$" in fuzzymote("rules", "odd.json", "--plot", "rules.svg").out
    fuzzymote("predict", "odd.json", "rows.csv", "-o", "out.csv")
    assert pd.read_csv("out.csv")["predicted"][:3].tolist() == ["'=1+1", "[red]$x^$", "ünï"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("train rows.csv --label skye -o m.json", "did you mean 'sky'"),
        ("train rows.csv --label wind -o m.json", "at most 16 classes"),
        ("train rows.csv --label sky -o rows.csv", "also an input"),
        ("train rows.csv --label sky --since 2026-01-01 -o m.json", "no times"),
        ("train rows.csv --label sky --since tuesday -o m.json", "--since is 'tuesday'"),
        ("train rows.csv --label wind --columns wind,humidity -o m.json", "cannot be an input"),
        ("train rows.csv --label sky --plan model.json -o m.json", "not a plan"),
        ("train absent.csv --label sky -o m.json", "No such file"),
        ("evaluate rows.csv rows.csv", "not a valid model"),
        ("evaluate model.json rows.csv --label wind", "check --label"),
        ("predict model.json rows.csv --names a,b,c,d -o m.json", "no column 'temperature'"),
        ("rules model.json --plot rules.doc", ".png"),
    ],
)
def test_invalid_arguments_report_cause_without_writing_files(fuzzymote, working_directory, arguments, cause):
    original_files = {path: path.read_bytes() for path in working_directory.iterdir()}
    run = fuzzymote(*arguments.split())
    assert run.code == 1 and cause in run.err.splitlines()[-1]
    assert {path: path.read_bytes() for path in working_directory.iterdir()} == original_files


def test_evaluate_rejects_table_in_different_unit(fuzzymote, working_directory):
    fuzzymote("train", "rows.csv", "--label", "sky", "--unit", "wind=km/h", "--no-refine", "-o", "m.json")
    assert "wind in m/s, not km/h" in fuzzymote("evaluate", "m.json", "rows.csv", "--unit", "wind=m/s").err


def test_spark_option_reports_missing_pyspark(working_directory):
    script = "import sys; sys.modules['pyspark'] = None; from fuzzymote import cli; cli.main()"
    arguments = ["train", "rows.csv", "--label", "sky", "--spark", "local", "-o", "m.json"]
    run = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True, timeout=280
    )
    assert run.returncode == 1 and run.stderr.startswith("fuzzymote: --spark needs pyspark")


@pytest.mark.long
@pytest.mark.skipif(not (importlib.util.find_spec("pyspark") or "CI" in os.environ), reason="needs pyspark")
def test_spark_training_matches_local_accuracy(working_directory):
    def make_noisy_frame(row_count, seed):
        frame = make_weather_frame(row_count, seed)
        return frame.assign(sky=frame["sky"].where(frame["wind"] < 46, "gale"))

    make_noisy_frame(400, 0).to_csv("a.csv", index=False)
    make_noisy_frame(400, 1).to_parquet("b.parquet")
    command = [sys.executable, "-m", "fuzzymote", "train", "a.csv", "b.parquet", "--label", "sky", "--json"]
    command += ["--spark", "local-cluster[2,1,1024]", "-o", "spark.json"]
    report = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE, timeout=280).stdout)
    assert report["rows"] == 800 and report["held_out"]["rows"] == 160
    assert report["held_out"]["accuracy"] > 0.9
    local_model, test_frame = (
        train_model(pd.concat([make_noisy_frame(400, 0), make_noisy_frame(400, 1)])),
        make_noisy_frame(3000, 2),
    )
    assert (
        compute_accuracy(Model.load("spark.json"), test_frame)
        >= compute_accuracy(local_model, test_frame) - 0.01
    )
