"""A model's fixed-point predictions for a dataset, and their metrics beside two baselines."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fuzzymote.errors import FuzzymoteError
from fuzzymote.learn.dataset import Dataset
from fuzzymote.learn.model import Model
from fuzzymote.learn.rulebase import Integers
from fuzzymote.tables.names import normalise_key

_MAX_UNKNOWN_CLASSES = 32


@dataclass(frozen=True)
class ClassScore:
    """The metrics of one class. Fields are JSON keys."""

    name: str
    rows: int
    precision: float  # NaN if the class was never predicted
    recall: float  # NaN if it never occurred
    f1: float


@dataclass(frozen=True)
class Evaluation:
    """The metrics of a model on a dataset. Fields are JSON keys."""

    rows: int
    accuracy: float
    float_accuracy: float
    kappa: float
    majority_accuracy: float  # of always predicting the dataset's most frequent class
    repeat_last_accuracy: float  # of predicting the label of the previous row in the same group
    novel_share: float
    rules: int
    bytes: int
    classes: list[ClassScore]  # the model's classes, then any that only the dataset has
    confusion: list[list[int]]  # a row for each true class, a column for each predicted class


def build_prediction_table(model: Model, dataset: Dataset) -> pd.DataFrame:
    """Return the prediction of `model`, with time and station, for each row of the files of `dataset`.

    A malformed row yields a blank row.
    """
    predictions = model.predict(dataset.inputs, dataset.groups, dataset.times)
    keys = {"time": dataset.times, "station": dataset.stations}
    table = pd.DataFrame({name: key for name, key in keys.items() if key is not None} | dict(predictions))
    if not dataset.malformed_indices:
        return table
    row_indices = np.insert(np.arange(len(table)), dataset.malformed_indices, -1)
    return table.astype({"novel": "boolean", "rule": "Int8"}).reindex(row_indices).reset_index(drop=True)


def evaluate(model: Model, dataset: Dataset) -> Evaluation:
    """Score `model` on the labelled rows of `dataset`. Raise FuzzymoteError if its labels do not match."""
    dataset = dataset.sort_by_time()
    is_labelled = dataset.labels.notna().to_numpy()
    if not is_labelled.any():
        raise FuzzymoteError(
            f"no row has a label in column {dataset.label!r} to score against; check --label and --since"
        )
    codes, label_names = pd.factorize(dataset.labels[is_labelled])
    model_classes = {normalise_key(name): name for name in model.classes}
    unknown_classes = [name for name in label_names if normalise_key(name) not in model_classes]
    if len(unknown_classes) == len(label_names) or len(unknown_classes) > _MAX_UNKNOWN_CLASSES:
        raise FuzzymoteError(
            f"column {dataset.label!r} contains {', '.join(unknown_classes[:4])}, "
            f"but the model's classes are {', '.join(model.classes)}; check --label"
        )
    classes = [*model.classes, *unknown_classes]
    labels = np.array([classes.index(model_classes.get(normalise_key(name), name)) for name in label_names])
    labels = labels[codes]
    row_count, class_count = len(labels), len(classes)

    predictions = model.predict(dataset.inputs, dataset.groups, dataset.times)[is_labelled]
    probabilities = model.predict_probabilities(dataset.inputs, dataset.groups, dataset.times)[is_labelled]
    predicted = pd.Index(classes).get_indexer(pd.Index(predictions["predicted"]))
    confusion = np.bincount(labels * class_count + predicted, minlength=class_count**2).reshape(
        class_count, -1
    )
    correct_counts = confusion.diagonal()
    true_counts, predicted_counts = confusion.sum(axis=1), confusion.sum(axis=0)
    accuracy = correct_counts.sum() / row_count
    chance_accuracy = (true_counts / row_count) @ (predicted_counts / row_count)
    with np.errstate(invalid="ignore", divide="ignore"):
        precisions, recalls = correct_counts / predicted_counts, correct_counts / true_counts
        f1_scores = 2 * correct_counts / (true_counts + predicted_counts)
        kappa = (accuracy - chance_accuracy) / (1 - chance_accuracy)
    class_metrics = (metric.tolist() for metric in (true_counts, precisions, recalls, f1_scores))
    groups = None if dataset.groups is None else dataset.groups[is_labelled]
    return Evaluation(
        rows=row_count,
        accuracy=float(accuracy),
        float_accuracy=float((probabilities.argmax(axis=1) == labels).mean()),
        kappa=float(kappa),
        majority_accuracy=float(true_counts.max() / row_count),
        repeat_last_accuracy=_compute_repeat_last_accuracy(labels, groups),
        novel_share=float(predictions["novel"].mean()),
        rules=model.rule_count,
        bytes=len(model.to_device_bytes()),
        classes=list(map(ClassScore, classes, *class_metrics, strict=True)),
        confusion=confusion.tolist(),
    )


def _compute_repeat_last_accuracy(labels: Integers, groups: Integers | None) -> float:
    current = pd.Series(labels)
    previous = current.shift() if groups is None else current.groupby(groups).shift()
    return float((previous == current).sum() / max(1, previous.count()))
