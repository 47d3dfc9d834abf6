"""A dataset prepared for tuning: quantised, sorted, and split into search and validation rows."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fuzzymote.errors import FuzzymoteError
from fuzzymote.features.kernel_rows import RESTART_COLUMN, build_kernel_rows, to_seconds
from fuzzymote.features.plan import NO_GAP, PlanInput
from fuzzymote.learn.dataset import Dataset
from fuzzymote.learn.fitting import select_and_scale_inputs
from fuzzymote.learn.labelled_rows import LabelledRows
from fuzzymote.learn.quantising import ModelInput, to_counts
from fuzzymote.tune.fitting import fit_input
from fuzzymote.tune.stream import UNLABELLED, Stream, to_floats
from fuzzymote_math.classifier import MAX_CLASSES

_FOLD_COUNT = 3
_NO_FOLD = -1


class OrderedSamples:
    """The rows of `dataset` in time order, with numbered classes. Unlabelled rows still fill the windows."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset = dataset.sort_by_time()
        self.values = dataset.inputs.to_numpy(np.float64)
        if dataset.inputs.columns.empty:
            raise FuzzymoteError(
                f"there are no columns of numbers to predict {dataset.label!r} from; name them with --columns"
            )
        self.classes, class_names = pd.factorize(dataset.labels.where(np.isfinite(self.values).any(axis=1)))
        self.labelled_mask = self.classes != UNLABELLED
        self.class_count = len(class_names)
        if not 2 <= self.class_count <= MAX_CLASSES:
            raise FuzzymoteError(
                f"tuning needs from 2 to {MAX_CLASSES} classes, and {dataset.label!r} has "
                f"{self.class_count:,}; check --label, or the labels themselves"
            )

    def select_rows(self, values: NDArray[np.float64], row_mask: NDArray[np.bool_]) -> LabelledRows:
        """Return the rows of `values` in `row_mask` with their classes, grouped as `train` groups them."""
        groups = self.dataset.groups if self.dataset.has_validation_groups else None
        return LabelledRows.from_arrays(
            values[row_mask], self.classes[row_mask], None if groups is None else groups[row_mask]
        )

    def select_held_out(self) -> tuple[NDArray[np.bool_], str]:
        """Return a mask of the rows that `train` holds out, and a description of that split."""
        labelled_rows = self.select_rows(self.values[:, :0], self.labelled_mask)
        held_out_mask = np.zeros_like(self.labelled_mask)
        held_out_mask[self.labelled_mask], split = labelled_rows.select_held_out()
        if not held_out_mask.any():
            raise FuzzymoteError(
                f"there are too few labelled rows ({self.labelled_mask.sum():,}) to hold any out; label more"
            )
        return held_out_mask, split

    def fit_inputs(self, row_mask: NDArray[np.bool_]) -> tuple[tuple[PlanInput, ...], NDArray[np.int32]]:
        """Select and scale inputs as `train` would from the rows in `row_mask`.

        Return them, and their counts in every row.
        """
        dataset = self.dataset
        column_indices, _ = select_and_scale_inputs(self.select_rows(self.values, row_mask))
        model_inputs = [
            ModelInput(name, dataset.units.get(name, ""), int(dataset.decimals[name]))
            for name in dataset.inputs.columns[column_indices]
        ]
        counts = to_counts(self.values[:, column_indices], model_inputs)
        return tuple(map(fit_input, model_inputs, to_floats(counts[row_mask]).T, strict=True)), counts


@dataclass(frozen=True)
class Problem:
    """A stream and its split. Arrays are in the stream's order; nothing is fitted to `validation_mask`."""

    inputs: tuple[PlanInput, ...]
    stream: Stream
    search_mask: NDArray[np.bool_]
    validation_mask: NDArray[np.bool_]
    split: str  # describes the validation rows
    step_ms: int
    folds: NDArray[np.intp]  # each row's third of the search rows or groups, or _NO_FOLD

    @classmethod
    def from_samples(cls, samples: OrderedSamples) -> Self:
        """Split `samples` as `train` would, and fit the inputs to the search rows."""
        validation_mask, split = samples.select_held_out()
        search_mask = samples.labelled_mask & ~validation_mask
        inputs, counts = samples.fit_inputs(search_mask)
        times = samples.dataset.times
        order, rows = build_kernel_rows(counts, samples.dataset.groups, times)
        steps_s = np.empty(0)
        if times is not None:
            steps_s = np.diff(to_seconds(times)[order])[rows[1:, RESTART_COLUMN] == 0]
        step_ms = min(round(1000 * np.median(steps_s[steps_s > 0])), NO_GAP) if steps_s.any() else 0
        stream = Stream(rows, samples.classes[order])
        search_rows = samples.select_rows(samples.values[:, :0], search_mask)
        folds = np.full(len(rows), _NO_FOLD)
        folds[search_mask] = search_rows.compute_relative_positions() * _FOLD_COUNT
        return cls(inputs, stream, search_mask[order], validation_mask[order], split, step_ms, folds[order])

    def build_folds(self) -> list[Self]:
        """Return one copy of the problem per third of the search rows, with that third for validation."""
        fold_masks = [self.folds == fold for fold in np.unique(self.folds[self.search_mask])]
        labelled_mask = self.search_mask | self.validation_mask
        return [replace(self, search_mask=labelled_mask & ~mask, validation_mask=mask) for mask in fold_masks]
