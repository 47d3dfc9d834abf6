"""Training on a Spark cluster. Rows stay on the executors, which return rules and then normal equations."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

# pyspark is optional; `_connect_to_cluster` reports its absence.
lazy from py4j.protocol import Py4JError
lazy from pyspark import SparkConf, SparkContext
lazy from pyspark.errors import PySparkException
lazy from pyspark.find_spark_home import _find_spark_home

from fuzzymote.errors import FuzzymoteError
from fuzzymote.features.plan import Plan
from fuzzymote.learn.combining import merge_models
from fuzzymote.learn.dataset import Dataset, is_site, read_datasets
from fuzzymote.learn.fitting import select_and_scale_inputs
from fuzzymote.learn.labelled_rows import LabelledRows
from fuzzymote.learn.model import Model
from fuzzymote.learn.options import TrainingOptions
from fuzzymote.learn.quantising import ModelInput
from fuzzymote.learn.refitting import compute_normal_equations, refit_consequents
from fuzzymote.learn.rulebase import Floats, Integers
from fuzzymote.learn.training import (
    NO_ROWS_MESSAGE,
    HeldOutScore,
    NamedRows,
    ScoreTotals,
    TrainingPipeline,
    TrainingResult,
    compute_rule_inputs,
)
from fuzzymote.tables.options import TableOptions
from fuzzymote_math.classifier import MAX_VARIABLES

_MAX_PROBED_FILES = 8


@dataclass(frozen=True)
class FileSource:
    """Files that every executor can read at the same paths, or one shard of their rows."""

    paths: Sequence[Path]
    label: str | None
    columns: Sequence[str | ModelInput] | None = None
    group: str | None = None
    since: str | None = None
    table_options: TableOptions = TableOptions()  # noqa: RUF009 - it is frozen
    shard_index: int = 0
    shard_count: int = 1

    def read_batches(self) -> Iterator[Dataset]:
        """Yield every row of the files, with labels only on the rows of this shard."""
        start = 0
        for batch in read_datasets(
            self.paths, self.label, self.columns, self.group, self.since, self.table_options
        ):
            # Other shards' rows are retained, as a plan's windows need them.
            is_in_shard = np.arange(start, start + len(batch)) % self.shard_count == self.shard_index
            start += len(batch)
            notes = [] if self.shard_index else batch.notes
            yield replace(batch, labels=batch.labels.where(is_in_shard), notes=notes)

    def split_into_partitions(self, partition_count: int) -> list[FileSource]:
        """Assign files round-robin to `partition_count` sources, or rows if there are too few files."""
        paths = [path.resolve() for path in self.paths]
        indices = range(partition_count)
        if len(paths) >= partition_count:
            return [replace(self, paths=paths[index::partition_count]) for index in indices]
        return [
            replace(self, paths=paths, shard_index=index, shard_count=partition_count) for index in indices
        ]


@dataclass(frozen=True)
class _FirstPassResult:
    """The result that one partition's first pass sends to the driver."""

    row_count: int = 0
    notes: Sequence[str] = ()
    model_json: bytes = b""
    trial_model_json: bytes = b""
    trial_method: str = ""
    error_message: str = ""


class _CachedRows(NamedTuple):
    """The rows that an executor retains for the second pass."""

    sample: NamedRows
    test_rows: NamedRows | None


class _SecondPassResult(NamedTuple):
    equations: Floats
    totals: ScoreTotals


def train_on_spark(
    url: str, source: FileSource, options: TrainingOptions, plan: Plan | None = None, score: bool = True
) -> TrainingResult:
    """Train on `source` with the Spark cluster at `url`. `options`, `plan` and `score` are as in `train`.

    There are `options.parts` partitions or, if that is 1, one for each core of the cluster.
    """
    if site_path := next(filter(is_site, source.paths), None):
        raise FuzzymoteError(
            f"Spark reads tables, not the site {site_path}; `fuzzymote export` its readings, or drop --spark"
        )
    source, columns = _probe_inputs(source, plan)
    with _connect_to_cluster(url) as context:
        partitions = source.split_into_partitions(
            options.parts if options.parts > 1 else context.defaultParallelism
        )
        options = replace(options, parts=1)
        first_pass = context.parallelize(partitions, len(partitions)).map(
            partial(_run_first_pass, options=options, plan=plan, columns=columns, should_score=score)
        )
        results: list[_FirstPassResult] = first_pass.cache().keys().collect()
        if error_message := max(result.error_message for result in results):
            raise FuzzymoteError(error_message)
        if not any(result.row_count for result in results):
            raise FuzzymoteError(NO_ROWS_MESSAGE)
        models = [Model.from_json(result.model_json) for result in results if result.model_json]
        model = merge_models(models, options)
        trial_models = [
            Model.from_json(result.trial_model_json) for result in results if result.trial_model_json
        ]
        trial_model_json = merge_models(trial_models, options).to_json() if trial_models else b""
        second_pass = partial(_run_second_pass, model_json=model.to_json(), trial_model_json=trial_model_json)
        partial_sums: list[_SecondPassResult] = first_pass.values().filter(bool).map(second_pass).collect()
    if options.refine:
        equations = np.sum([partial_sum.equations for partial_sum in partial_sums], axis=0)
        model = replace(model, system=refit_consequents(model.system, equations))
    held_out = None
    if trial_models:
        totals = ScoreTotals._make(np.sum([partial_sum.totals for partial_sum in partial_sums], axis=0))
        method = max(result.trial_method for result in results) + " of each partition, before the refit"
        held_out = HeldOutScore.from_totals(totals, method)
    notes = [note for result in results for note in result.notes]
    return TrainingResult(model, sum(result.row_count for result in results), held_out, notes)


def _probe_inputs(source: FileSource, plan: Plan | None) -> tuple[FileSource, Integers | None]:
    """Select the inputs from the first batch of a few files, so that all executors use the same ones.

    Return `source` with explicit columns, and the indices of the selection, or None if all are used.
    """
    first_batch = next(source.read_batches())
    source = replace(source, columns=source.columns or list(first_batch.inputs.columns))
    if len(plan.features if plan else first_batch.inputs.columns) <= MAX_VARIABLES:
        return source, None
    paths = source.paths[:: -(-len(source.paths) // _MAX_PROBED_FILES)]
    sample = Dataset.concatenate_batches(
        [next(replace(source, paths=[path]).read_batches()) for path in paths]
    )
    labels = sample.labels.factorize()[0]
    if (labels < 0).all():
        raise FuzzymoteError(
            f"the files start with no labels in column {sample.label!r}; "
            f"select up to {MAX_VARIABLES} inputs with --columns"
        )
    rows = LabelledRows.from_arrays(compute_rule_inputs(sample, plan), labels)[labels >= 0]
    return source, select_and_scale_inputs(rows).columns


def _run_first_pass(
    source: FileSource,
    options: TrainingOptions,
    plan: Plan | None,
    columns: Integers | None,
    should_score: bool,
) -> tuple[_FirstPassResult, _CachedRows | None]:
    """Train on one partition. Return a Spark key and value: the driver's result and the executor's rows."""
    pipeline = TrainingPipeline(options, plan, columns)
    try:
        pipeline.add_batches(source.read_batches())
        if not pipeline.stream.row_count:
            return _FirstPassResult(notes=pipeline.notes), None
        result = _FirstPassResult(pipeline.stream.row_count, pipeline.notes, pipeline.build_model().to_json())
        trial = pipeline.build_held_out_trial() if should_score else None
    except FuzzymoteError as error:
        return _FirstPassResult(error_message=str(error)), None
    if trial:
        result = replace(result, trial_model_json=trial.model.to_json(), trial_method=trial.method)
    return result, _CachedRows(pipeline.get_sample(), trial.test_rows if trial else None)


def _run_second_pass(
    cached_rows: _CachedRows, model_json: bytes, trial_model_json: bytes
) -> _SecondPassResult:
    sample, test_rows = cached_rows
    model = Model.from_json(model_json)
    values = sample.select_values(model.variables)
    equations = compute_normal_equations(model.system, values, sample.map_labels(model), sample.rows.weights)
    totals = ScoreTotals() if test_rows is None else test_rows.score_model(Model.from_json(trial_model_json))
    return _SecondPassResult(equations, totals)


@contextmanager
def _connect_to_cluster(url: str) -> Iterator[Any]:
    """Yield a SparkContext for `url`, and convert Spark's errors to FuzzymoteError."""
    try:
        spark_errors = Py4JError, PySparkException  # resolves the lazy imports
    except ImportError:
        raise FuzzymoteError("--spark needs pyspark and Java 17; pip install 'fuzzymote[spark]'") from None
    properties = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "OFF",
    }
    if url.startswith("local"):
        properties |= {"spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        # The workers of local-cluster locate Spark through this variable.
        os.environ.setdefault("SPARK_HOME", _find_spark_home())
    try:
        with SparkContext(
            url, "fuzzymote train", conf=SparkConf().setAll(list(properties.items()))
        ) as context:
            yield context
    except spark_errors as error:
        lines = [line.strip(": \t") for line in str(error).splitlines()]
        causes = [line for marker in ("Error: ", "Exception: ") for line in lines if marker in line]
        raise FuzzymoteError(
            f"Spark at {url} failed ({(causes or lines)[0][:200]}); check the URL, Java 17, "
            "and that every executor has fuzzymote and the files"
        ) from None
