"""Batch inference with the device's own kernel."""

import inspect
from binascii import crc32
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fuzzymote.learn.quantising import Counts
from fuzzymote_math import rule_kernel
from fuzzymote_math.classifier import Classifier
from fuzzymote_math.cpython_numba import cached_njit
from fuzzymote_math.rule_kernel import CONFIDENCE, NOVEL, WINNER

_infer_class = rule_kernel.infer_class.compiled


class Predictions(NamedTuple):
    """The kernel's outputs, with one element for each row."""

    labels: NDArray[np.int8]  # class indices
    confidence_percent: NDArray[np.int8]
    novelty_flags: NDArray[np.int8]
    winner_indices: NDArray[np.int8]


def classify_counts(blob: bytes, counts: Counts) -> Predictions:
    """Classify each row of `counts` with the model in `blob`. Columns are its inputs or plan features."""
    classifier = Classifier(blob)
    column_count = classifier.features.feature_count if classifier.features else len(classifier.inputs)
    if counts.shape[1] != column_count:
        raise ValueError(f"counts has {counts.shape[1]} columns, but the model has {column_count}")
    predictions = Predictions._make(np.empty((len(Predictions._fields), len(counts)), np.int8))
    buffers = bytearray(blob), classifier.workspace, classifier.decay_table, classifier.hit_counts
    _compile_row_loop()(np.require(counts, np.int32, ["C", "W"]), predictions, *map(np.array, buffers))
    return predictions


@cache
def _compile_row_loop() -> Any:
    # Numba's cache detects changes to this file and to a closure's values, but not to the inlined kernel.
    kernel_checksum = crc32(inspect.getsource(rule_kernel).encode())

    def classify_rows(
        counts: Counts, predictions: Predictions, blob: Any, workspace: Any, decay_table: Any, hit_counts: Any
    ) -> int:
        for row in range(len(counts)):
            predictions.labels[row] = _infer_class(blob, 0, workspace, counts[row], decay_table, hit_counts)
            predictions.confidence_percent[row] = workspace[CONFIDENCE]
            predictions.novelty_flags[row] = workspace[NOVEL]
            predictions.winner_indices[row] = workspace[WINNER]
        return kernel_checksum

    return cached_njit(classify_rows, nogil=True)
