"""Out-of-core learning from a stream of rows."""

from dataclasses import replace

import numpy as np

from fuzzymote.learn.fitting import (
    MAX_SUMMARY_RULES,
    fit_rows,
    learn_parts,
    merge_and_refine,
    select_and_scale_inputs,
)
from fuzzymote.learn.labelled_rows import LabelledRows
from fuzzymote.learn.merging import merge_rules
from fuzzymote.learn.options import TrainingOptions
from fuzzymote.learn.rulebase import Integers, RuleBase
from fuzzymote.learn.system import RuleSystem

BLOCK_VALUE_COUNT = 4_000_000
# A row's label, group, part, weight and sampling key occupy the memory of about this many values.
ROW_OVERHEAD_VALUE_COUNT = 4
_MAX_RESERVOIR_ROWS = 60_000


class RowStream:
    """A learner for batches of rows, which learns each full block as a part and retains only a sample of it.

    Until the first block is full, the result is exactly that of `fit_rows` with `options` and `columns`.
    """

    def __init__(self, options: TrainingOptions, columns: Integers | None = None) -> None:
        self.options = options
        self.row_count = 0
        self.requested_columns = columns
        self._rng = np.random.default_rng(0)
        self._buffer: list[LabelledRows] = []
        self._buffered_value_count = 0
        self._reservoir: LabelledRows | None = None  # a sample of the blocks already learned
        self._columns = columns
        self._bases: list[RuleBase] = []  # in physical units, as the scaling changes with each block
        self._rules_before_merge = 0

    def add_rows(self, rows: LabelledRows) -> None:
        """Buffer `rows`, and learn from the buffer if it fills a block."""
        self._buffer.append(replace(rows, sampling_keys=self._rng.random(len(rows))))
        self._buffered_value_count += rows.values.size + ROW_OVERHEAD_VALUE_COUNT * len(rows)
        self.row_count += len(rows)
        if self._buffered_value_count >= BLOCK_VALUE_COUNT:
            self._learn_block()

    def get_sample(self) -> LabelledRows:
        """Return all rows so far, or a weighted sample once a block has been learned."""
        reservoir = [] if self._reservoir is None else [self._reservoir]
        return LabelledRows.concatenate_batches(reservoir + self._buffer)

    def build_system(self, class_count: int, options: TrainingOptions | None = None) -> RuleSystem:
        """Return the rules for `class_count` classes from all rows. `options` overrides the stream's."""
        options = options or self.options
        if self._reservoir is None:
            return fit_rows(self.get_sample(), class_count, options, self._columns)
        if self._buffer:
            self._learn_block()
        selection = select_and_scale_inputs(self._reservoir, self._columns)
        bases = [selection.scaling.to_scaled(base.remap_classes(class_count)) for base in self._bases]
        return merge_and_refine(bases, self._rules_before_merge, self._reservoir, selection, options)

    def _learn_block(self) -> None:
        block = LabelledRows.concatenate_batches(self._buffer)
        self._buffer, self._buffered_value_count = [], 0
        batches = [block] if self._reservoir is None else [self._reservoir, block]
        self._reservoir = LabelledRows.concatenate_batches(batches).subsample_rows(_MAX_RESERVOIR_ROWS)
        selection = select_and_scale_inputs(self._reservoir, self._columns)
        self._columns, scaling = selection
        class_count = int(self._reservoir.labels.max()) + 1
        bases = learn_parts(block, class_count, selection, self.options.parts)
        self._rules_before_merge += sum(map(len, bases))
        bases += [scaling.to_scaled(base.remap_classes(class_count)) for base in self._bases]
        self._bases = [scaling.to_physical(merge_rules(bases, MAX_SUMMARY_RULES, self.options.merge))]
