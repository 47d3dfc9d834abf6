"""`train`: from a dataset to a model for a device, with a held-out score."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from fuzzymote.errors import FuzzymoteError, format_suggestion
from fuzzymote.features.plan import Plan
from fuzzymote.learn.dataset import Dataset
from fuzzymote.learn.engine import classify_counts
from fuzzymote.learn.fitting import fit_rows
from fuzzymote.learn.labelled_rows import LabelledRows
from fuzzymote.learn.model import Model, get_plan_features, get_plan_inputs
from fuzzymote.learn.options import DEFAULT_OPTIONS, TrainingOptions
from fuzzymote.learn.quantising import ModelInput, check_unit, select_decimals, to_counts, to_values
from fuzzymote.learn.rulebase import Floats, Integers
from fuzzymote.learn.stream import BLOCK_VALUE_COUNT, ROW_OVERHEAD_VALUE_COUNT, RowStream
from fuzzymote.learn.system import RuleSystem
from fuzzymote.tables.names import normalise_key
from fuzzymote_math.classifier import MAX_CLASSES

NO_ROWS_MESSAGE = "no row has both a label and a reading; check --label and --since, or add labels"
_MIN_ROWS_TO_SCORE = 20
# A column whose range is below this fraction of its maximum is quantised before learning.
_MIN_RELATIVE_RANGE = 1e-3


class ScoreTotals(NamedTuple):
    """The sums behind a held-out score, which are additive over partitions."""

    correct_weight: float = 0.0  # of the rows that the model classifies correctly
    majority_weight: float = 0.0  # of the rows in the model's most frequent class
    total_weight: float = 0.0
    row_count: int = 0


@dataclass(frozen=True)
class HeldOutScore:
    """The fixed-point score on rows that were excluded from training and validation. Fields are JSON keys."""

    accuracy: float
    majority_accuracy: float
    rows: int
    method: str

    @classmethod
    def from_totals(cls, totals: ScoreTotals, method: str) -> Self:
        """Compute the score from `totals`. `method` describes how the rows were selected."""
        accuracy = float(totals.correct_weight / totals.total_weight)
        majority_accuracy = float(totals.majority_weight / totals.total_weight)
        return cls(accuracy, majority_accuracy, int(totals.row_count), method)


@dataclass(frozen=True)
class TrainingResult:
    """A model trained on all `row_count` usable rows, its held-out score, and notes for the user."""

    model: Model
    row_count: int
    held_out: HeldOutScore | None
    notes: list[str]


def train(
    dataset: Dataset | Iterable[Dataset],
    options: TrainingOptions = DEFAULT_OPTIONS,
    plan: Plan | None = None,
    score: bool = True,
) -> TrainingResult:
    """Learn a model under `options` from `dataset`, or in bounded memory from `read_datasets` batches.

    With a `plan`, the rules use its features. If `score` is true, a second model gives the held-out score.
    """
    pipeline = TrainingPipeline(options, plan)
    pipeline.add_batches([dataset] if isinstance(dataset, Dataset) else dataset)
    if len(pipeline.classes) < 2:
        pipeline.notes.append("every row has the same class, so this model is only good for merging")
    model = pipeline.build_model()
    held_out = None
    if score and (trial := pipeline.build_held_out_trial()):
        held_out = HeldOutScore.from_totals(trial.test_rows.score_model(trial.model), trial.method)
    return TrainingResult(model, pipeline.stream.row_count, held_out, pipeline.notes)


def build_natural_sort_key(name: str) -> list[tuple[float, str]]:
    """Return a sort key for `name` that orders "room 2" before "room 10"."""
    return [
        (float(part), "") if part.isdecimal() else (np.inf, part) for part in re.split(r"(\d+)", name) if part
    ]


def compute_rule_inputs(dataset: Dataset, plan: Plan | None) -> Floats:
    """Return the values that the rules receive for `dataset`: its inputs, or their features under `plan`."""
    if plan is None:
        return dataset.inputs.to_numpy(np.float64)
    counts = to_counts(_select_plan_inputs(dataset, plan).inputs.to_numpy(np.float64), get_plan_inputs(plan))
    return to_values(plan.transform(counts, dataset.groups, dataset.times), get_plan_features(plan))


def _select_plan_inputs(dataset: Dataset, plan: Plan) -> Dataset:
    """Return `dataset` with only the inputs of `plan`, in its order, after checking their units."""
    for name, unit, _ in get_plan_inputs(plan):
        if name not in dataset.inputs:
            raise FuzzymoteError(
                f"the plan needs a column {name!r}; {format_suggestion(name, dataset.inputs.columns)}"
            )
        check_unit(name, dataset.units.get(name, ""), unit, "the data")
    return replace(dataset, inputs=dataset.inputs[[plan_input.name for plan_input in plan.inputs]])


def _iter_blocks(batches: Iterable[Dataset]) -> Iterator[Dataset]:
    """Concatenate `batches` into blocks, so that the rows of several files are sorted by time together."""
    buffer: list[Dataset] = []
    value_count = 0
    for batch in batches:
        buffer.append(batch)
        value_count += batch.inputs.size + ROW_OVERHEAD_VALUE_COUNT * len(batch)
        if value_count >= BLOCK_VALUE_COUNT:
            yield Dataset.concatenate_batches(buffer).sort_by_time()
            buffer, value_count = [], 0
    if buffer:
        yield Dataset.concatenate_batches(buffer).sort_by_time()


@dataclass(frozen=True)
class NamedRows:
    """Rows with the names of their columns and classes, so that any model can be applied to them."""

    rows: LabelledRows
    columns: Sequence[ModelInput]
    classes: Sequence[str]

    def select_values(self, columns: Sequence[ModelInput]) -> Floats:
        """Return the values of `columns`, matched by name."""
        names = [column.name for column in self.columns]
        return self.rows.values[:, [names.index(column.name) for column in columns]]

    def map_labels(self, model: Model) -> Integers:
        """Return each row's index into the classes of `model`, or -1 for a class that it lacks."""
        indices = {normalise_key(name): index for index, name in enumerate(model.classes)}
        return np.array([indices.get(normalise_key(name), -1) for name in self.classes])[self.rows.labels]

    def score_model(self, model: Model) -> ScoreTotals:
        """Return the totals of the fixed-point predictions of `model` on these rows."""
        counts = to_counts(self.select_values(model.sources), model.sources)
        predicted, labels = classify_counts(model.to_device_bytes(), counts).labels, self.map_labels(model)
        majority_label = model.system.summary.class_counts.sum(axis=0).argmax()
        indicators = np.array([predicted == labels, labels == majority_label, np.ones(len(labels))])
        correct_weight, majority_weight, total_weight = indicators @ self.rows.weights
        return ScoreTotals(correct_weight, majority_weight, total_weight, len(labels))


@dataclass(frozen=True)
class HeldOutTrial:
    """A model trained without `test_rows`; `method` describes how those were selected."""

    model: Model
    test_rows: NamedRows
    method: str


class TrainingPipeline:
    """An encoder of datasets for a `RowStream`, which builds a `Model` from the stream's rules.

    `options` and `plan` are as in `train`. `columns` fixes the indices of the inputs or features to use.
    """

    def __init__(self, options: TrainingOptions, plan: Plan | None, columns: Integers | None = None) -> None:
        self.stream = RowStream(options, columns)
        self.classes: list[str] = []  # in the order of the stream's class indices
        self.notes: list[str] = []
        self._requested_plan = plan
        # A plan of only raw readings needs no windows, so omitting it saves a node their code and memory.
        self._plan = plan if plan and any(feature.kind != "reading" for feature in plan.features) else None
        self._schema: Dataset | None = None  # the latest block, without its rows

    def add_batches(self, batches: Iterable[Dataset]) -> None:
        """Add the rows of `batches` that have a label and a reading to the stream."""
        if plan := self._requested_plan:
            batches = (_select_plan_inputs(batch, plan) for batch in batches)
        for block in _iter_blocks(batches):
            self.notes += block.notes
            self._schema = block[np.arange(0)]
            if block.inputs.columns.empty:
                raise FuzzymoteError(
                    f"there are no numeric columns to learn {block.label!r} from; name them with --columns"
                )
            block = block if self._plan else self._quantise_narrow_columns(block)
            values, labels = compute_rule_inputs(block, self._plan), self._encode_labels(block)
            is_labelled = labels >= 0
            is_usable = is_labelled & np.isfinite(values).any(axis=1)
            if empty_count := is_labelled.sum() - is_usable.sum():
                self.notes.append(f"left out {empty_count:,} labelled rows that have no readings")
            if is_usable.any():
                groups = block.groups if block.has_validation_groups else None
                rows = LabelledRows.from_arrays(values, labels, groups, block.parts)
                self.stream.add_rows(rows if is_usable.all() else rows[is_usable])

    def _quantise_narrow_columns(self, block: Dataset) -> Dataset:
        """Round columns with a large offset, so that rules do not depend on changes below one count."""
        for name, column in block.inputs.items():
            if 0 < column.max() - column.min() < _MIN_RELATIVE_RANGE * abs(column.max()):
                rounded = column.round(select_decimals(column.to_numpy()))
                block = replace(block, inputs=block.inputs.assign(**{str(name): rounded}))
                if rounded.max() == rounded.min():
                    self.notes.append(f"{name} changes too little for its size to count; subtract its offset")
        return block

    def _encode_labels(self, block: Dataset) -> Integers:
        """Return each row's index into `classes`, which grows as needed, or -1 if it is unlabelled."""
        codes, names = pd.factorize(block.labels)
        if (class_count := len({*names, *self.classes})) > MAX_CLASSES:
            raise FuzzymoteError(
                f"column {block.label!r} has {class_count:,} distinct values, and a device supports at most "
                f"{MAX_CLASSES} classes; check --label, or merge some classes"
            )
        self.classes += sorted(set(names) - set(self.classes), key=build_natural_sort_key)
        return np.array([*map(self.classes.index, names), -1], np.int64)[codes]

    def get_sample(self) -> NamedRows:
        """Return the stream's sample with its names. Raise FuzzymoteError if no row was usable."""
        if not self.stream.row_count or self._schema is None:
            raise FuzzymoteError(NO_ROWS_MESSAGE)
        rows, units, decimals = self.stream.get_sample(), self._schema.units, self._schema.declared_decimals
        if self._plan:
            return NamedRows(rows, get_plan_features(self._plan), self.classes)
        columns = [
            ModelInput(
                name, units.get(name, ""), decimals[name] if name in decimals else select_decimals(values)
            )
            for name, values in zip(self._schema.inputs.columns, rows.values.T, strict=True)
        ]
        return NamedRows(rows, columns, self.classes)

    def build_model(self) -> Model:
        """Return the model learned from all rows so far."""
        columns = self.get_sample().columns
        return self._convert_to_model(self.stream.build_system(len(self.classes)), columns)

    def build_held_out_trial(self) -> HeldOutTrial | None:
        """Train a second model without the held-out rows. Return None if there are too few rows to split."""
        sample = self.get_sample()
        is_held_out, method = sample.rows.select_held_out()
        if len(sample.rows) < _MIN_ROWS_TO_SCORE or is_held_out.all() or not is_held_out.any():
            return None
        if len(sample.rows) < self.stream.row_count:
            method += ", sampled"
        system = fit_rows(
            sample.rows[~is_held_out], len(self.classes), self.stream.options, self.stream.requested_columns
        )
        model = self._convert_to_model(system, sample.columns)
        return HeldOutTrial(model, replace(sample, rows=sample.rows[is_held_out]), method)

    def _convert_to_model(self, system: RuleSystem, columns: Sequence[ModelInput]) -> Model:
        assert self._schema is not None
        classes = sorted(self.classes, key=build_natural_sort_key)
        indices = [classes.index(name) for name in self.classes]
        rules, summary = (
            base.remap_classes(len(classes), indices) for base in (system.rules, system.summary)
        )
        system = replace(system, rules=rules, summary=summary)
        return Model.from_rule_system(
            system, columns, classes, self._schema.label, self._plan, self._schema.group
        )
