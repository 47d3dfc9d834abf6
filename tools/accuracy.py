"""Prints the accuracy tables of docs/methods/panfis.md: `python -m tools.accuracy [SET ...]`."""

import sys
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from river.tree import HoeffdingTreeClassifier
from sklearn import datasets
from sklearn.ensemble import RandomForestClassifier

from fuzzymote.learn.combining import merge_models
from fuzzymote.learn.dataset import Dataset
from fuzzymote.learn.evaluation import evaluate
from fuzzymote.learn.model import Model
from fuzzymote.learn.options import TrainingOptions
from fuzzymote.learn.training import train
from tools.bench.data import find_shared_data
from tools.labelled_sets import DATASET_LOADERS, Split, split_interleaved

_SPLIT_IN_PARTS = ("wifi_rooms", "rfid_wearable", "elec2")


def _iter_splits(requested_names: list[str]) -> Iterator[tuple[str, Split]]:
    data_directory = find_shared_data()
    for name, load in DATASET_LOADERS.items():
        if data_directory and (name in requested_names or not requested_names):
            yield name, load(data_directory)
    for name in ("iris", "wine", "breast_cancer", "digits"):
        if name in requested_names or not requested_names:
            frame = getattr(datasets, f"load_{name}")(as_frame=True).frame
            yield name, split_interleaved(Dataset.from_frame(frame, "target"))


def _train_model(rows: Dataset, options: TrainingOptions) -> Model:
    return train(rows, options, score=False).model


def _score_hoeffding_tree(training: Dataset, test: Dataset) -> float:
    tree = HoeffdingTreeClassifier()
    for row, label in zip(training.inputs.to_dict("records"), training.labels, strict=True):
        tree.learn_one(row, label)
    return float((test.labels == [tree.predict_one(row) for row in test.inputs.to_dict("records")]).mean())


def _score_forest(training: Dataset, test: Dataset) -> float:
    forest = RandomForestClassifier(100, random_state=0).fit(training.inputs, training.labels)
    return float(forest.score(test.inputs, test.labels))


def _score_partitioned_training(training: Dataset, test: Dataset) -> list[float]:
    unrefined = TrainingOptions(refine=False)
    unrefined_options = unrefined, replace(unrefined, parts=12, merge="average"), replace(unrefined, parts=12)
    models = [
        _train_model(training, options)
        for options in (
            *unrefined_options,
            *(TrainingOptions(parts=part_count) for part_count in (1, 12, 50)),
        )
    ]
    partitions = np.array_split(np.arange(len(training)), 12)
    models.append(merge_models([_train_model(training[rows], TrainingOptions()) for rows in partitions]))
    return [evaluate(model, test).accuracy for model in models]


def _format_row(*cells: object) -> str:
    return (
        "| "
        + " | ".join(f"{100 * cell:.1f}" if isinstance(cell, float) else str(cell) for cell in cells)
        + " |"
    )


def _format_header(*names: str) -> str:
    return f"{_format_row(*names)}\n|---|{'--:|' * (len(names) - 1)}"


def main() -> None:
    """Print the tables for the data sets named on the command line, by default for all."""
    print(
        _format_header(
            "Data", "Test rows", "Rules", "Bytes", "Fixed point", "Float", "Hoeffding tree", "Forest"
        )
    )
    partition_rows = []
    for name, (training, test) in _iter_splits(sys.argv[1:]):
        score = evaluate(_train_model(training, TrainingOptions()), test)
        own_cells = f"{score.rows:,}", score.rules, f"{score.bytes:,}", score.accuracy, score.float_accuracy
        print(
            _format_row(
                f"`{name}`", *own_cells, _score_hoeffding_tree(training, test), _score_forest(training, test)
            ),
            flush=True,
        )
        if name in _SPLIT_IN_PARTS:
            partition_rows.append(_format_row(f"`{name}`", *_score_partitioned_training(training, test)))
    unrefined = "One pass", "12 parts, averaged", "12 parts, moments"
    print(
        "",
        _format_header("Data", *unrefined, "Default", "`--parts 12`", "`--parts 50`", "`merge` of 12"),
        *partition_rows,
        sep="\n",
    )


if __name__ == "__main__":
    main()
