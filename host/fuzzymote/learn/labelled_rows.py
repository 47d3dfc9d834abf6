"""Labelled rows in time order: stratified subsampling, sample weights and the held-out split."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fuzzymote.learn.rulebase import Floats, Integers

_HELD_OUT_FRACTION = 0.2
# A rare class is weighted up to this fraction of all rows, by no more than this factor.
_MIN_CLASS_FRACTION, _MAX_CLASS_WEIGHT = 0.02, 10
_MIN_GROUP_COUNT = 5


class HeldOutSplit(NamedTuple):
    """A mask of the rows to score on, and a description of how they were selected."""

    is_held_out: NDArray[np.bool_]
    method: str


@dataclass(frozen=True)
class LabelledRows:
    """Numeric rows in time order, each with a class index, group, part and weight."""

    values: Floats  # n x p, NaN where missing
    labels: Integers  # class indices
    groups: Integers  # the rows of one group are never split between training and scoring
    parts: Integers  # each part is learned in a separate pass
    weights: Floats  # the number of original rows that each row represents
    sampling_keys: Floats  # drawn once, so that subsampling a stream in steps equals subsampling it at once

    @classmethod
    def from_arrays(
        cls,
        values: Floats,
        labels: Integers,
        groups: Integers | None = None,
        parts: Integers | None = None,
        seed: int = 0,
    ) -> Self:
        """Wrap `values` and `labels` with unit weights and sampling keys drawn from `seed`.

        If `groups` or `parts` is None, all rows share one group or part.
        """
        zeros = np.zeros(len(labels), np.int32)
        groups, parts = zeros if groups is None else groups, zeros if parts is None else parts
        sampling_keys = np.random.default_rng(seed).random(len(labels))
        return cls(values, labels, groups, parts, np.ones(len(labels)), sampling_keys)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, indices: Any) -> Self:
        return type(self)(*(getattr(self, field.name)[indices] for field in fields(self)))

    @classmethod
    def concatenate_batches(cls, batches: Sequence[Self]) -> Self:
        """Return the rows of all `batches`, in order."""
        return cls(
            *(np.concatenate([getattr(rows, field.name) for rows in batches]) for field in fields(cls))
        )

    def subsample_rows(self, max_row_count: int) -> Self:
        """Return up to `max_row_count` rows, in order. Common classes shrink first and keep their weight."""
        if len(self) <= max_row_count:
            return self
        class_sizes = np.bincount(self.labels)
        sorted_sizes = np.sort(class_sizes)
        remaining_capacities = max_row_count - np.cumsum(sorted_sizes) + sorted_sizes
        quota = max(1, int((remaining_capacities // np.arange(len(class_sizes), 0, -1)).max()))
        max_keys = np.ones(len(class_sizes))
        for label in np.flatnonzero(class_sizes > quota):
            max_keys[label] = np.partition(self.sampling_keys[self.labels == label], quota - 1)[quota - 1]
        sample = self[self.sampling_keys <= max_keys[self.labels]]
        weight_by_class = np.bincount(self.labels, self.weights) / np.clip(class_sizes, 1, quota)
        return replace(sample, weights=weight_by_class[sample.labels])

    def compute_sample_weights(self) -> Floats:
        """Return weights that sum to about the row count, raised so that rare classes are learned."""
        class_fractions = np.bincount(self.labels, self.weights)[self.labels] / self.weights.sum()
        class_weights = np.clip(_MIN_CLASS_FRACTION / class_fractions, 1, _MAX_CLASS_WEIGHT)
        return np.asarray(self.weights / self.weights.mean() * class_weights)

    def can_split_by_group(self) -> bool:
        """Return whether entire groups can be held out without removing most of a class."""
        group_label_pairs = np.unique(self.groups.astype(np.int64) << 16 | self.labels)
        is_class_in_few_groups = np.bincount(group_label_pairs & 0xFFFF)[self.labels] < 3
        group_count = len(np.unique(group_label_pairs >> 16))
        return group_count >= _MIN_GROUP_COUNT and bool(is_class_in_few_groups.mean() < 0.05)

    def compute_relative_positions(self) -> Floats:
        """Return each row's position in its class, from 0 to 1, or its group's if `can_split_by_group`."""
        positions = np.empty(len(self))
        for label in np.unique(self.labels):
            is_in_class = self.labels == label
            positions[is_in_class] = np.arange(is_in_class.sum()) / is_in_class.sum()
        if not self.can_split_by_group():
            return positions
        groups = np.unique(self.groups, return_inverse=True)[1]
        order = np.argsort(np.bincount(groups, positions) / np.bincount(groups), kind="stable")
        return np.asarray(np.argsort(order)[groups] / len(order))

    def select_held_out(self) -> HeldOutSplit:
        """Select the last fifth of the groups, else of the rows if classes are mixed, else of each class."""
        start = 1 - _HELD_OUT_FRACTION
        if self.can_split_by_group():
            return HeldOutSplit(self.compute_relative_positions() >= start, "the last fifth of the groups")
        is_late = np.cumsum(self.weights) > start * self.weights.sum()
        sizes = np.bincount(self.labels)
        late_sizes = np.bincount(self.labels[is_late], minlength=len(sizes))
        if np.count_nonzero(late_sizes) > np.count_nonzero(sizes) / 2 and (late_sizes <= sizes / 2).all():
            return HeldOutSplit(is_late, "the last fifth of the rows")
        return HeldOutSplit(self.compute_relative_positions() >= start, "the last fifth of each class")
