"""CPSO: the fitness beside a baseline, a default tune on elec2, and a plan's cost on a board."""

import time
from itertools import accumulate

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from sklearn.cluster import KMeans
from sklearn.metrics import normalized_mutual_info_score
from sklearn.metrics.cluster import contingency_matrix
from sklearn.preprocessing import StandardScaler

from fuzzymote.features.plan import Plan
from fuzzymote.learn.dataset import Dataset, load_dataset
from fuzzymote.learn.evaluation import evaluate
from fuzzymote.learn.model import get_plan_inputs
from fuzzymote.learn.quantising import to_counts
from fuzzymote.learn.training import train
from fuzzymote.tune.kmeans import ITERATION_COUNT, select_initial_centres
from fuzzymote.tune.pool import Layout
from fuzzymote.tune.problem import OrderedSamples
from fuzzymote.tune.search import MAX_Z_SCORE, choose_cluster_count
from fuzzymote.tune.settings import TuneSettings
from fuzzymote.tune.tuning import PlanSearch, open_thread_pool, tune
from fuzzymote_math.features import Features
from tools.bench.data import find_shared_data
from tools.machine_code.runner import count_instructions

# No two share a sub-window, so our cache of them never helps.
_LAYOUTS = ((4, 12, 32), (20,), (2, 6, 30, 60))
_COUNTED_SAMPLE_COUNT = 8


def compute_baseline_fitness(
    readings: pd.DataFrame,
    unwindowed: pd.DataFrame,
    scored: NDArray[np.intp],
    classes: NDArray[np.intp],
    layout: Layout,
) -> float:
    """Compute the fitness of `layout` with pandas and scikit-learn, from the same features, CFS and k-means.

    `scored` indexes the rows of `readings` that `unwindowed` and `classes` describe.
    """
    columns = [unwindowed]
    ages = pd.Series(np.arange(len(readings), dtype=float))
    for newest, width in {*zip(accumulate(layout, initial=0), layout, strict=False), (0, sum(layout))}:
        window = readings.shift(newest).bfill().rolling(width, min_periods=1)
        mean = window.mean()
        slope = window.cov(ages, ddof=0) * 12 / (width + 1)
        columns += [part.iloc[scored] for part in (readings - mean, mean, window.std(ddof=0), slope)]
        if width >= 8:
            padded = np.pad(readings.to_numpy(), ((newest + width - 1, 0), (0, 0)), mode="edge")
            windows = sliding_window_view(padded, width, axis=0)[scored]
            sums = (windows - windows.mean(axis=2, keepdims=True)).cumsum(axis=2)
            ratio = (np.ptp(sums, axis=2) + 1e-9) / (windows.std(axis=2) + 1e-9)
            columns.append(pd.DataFrame(np.log(ratio) / np.log(width / 2), index=scored))
    features = pd.concat(columns, axis=1, ignore_index=True).fillna(0)
    bins = (
        features.apply(lambda column: pd.qcut(column, 16, labels=False, duplicates="drop"))
        .fillna(0)
        .astype(int)
    )
    points = (
        StandardScaler()
        .fit_transform(features[_select_baseline_cfs(bins, classes)])
        .clip(-MAX_Z_SCORE, MAX_Z_SCORE)
    )
    cluster_count = choose_cluster_count(classes)
    clusters = KMeans(
        cluster_count, init=select_initial_centres(points, cluster_count), n_init=1, max_iter=ITERATION_COUNT
    ).fit_predict(points)
    return float(contingency_matrix(classes, clusters).max(axis=0).sum() / len(classes))


def _select_baseline_cfs(bins: pd.DataFrame, classes: NDArray[np.intp]) -> list[int]:
    relevance = bins.apply(normalized_mutual_info_score, args=(classes,))
    redundancy = 0 * relevance
    selected: list[int] = []
    merits: list[float] = []
    pairwise_redundancy = 0.0
    while len(selected) < 16 and (not merits or len(selected) < np.argmax(merits) + 4):
        if selected:
            redundancy += bins.apply(normalized_mutual_info_score, args=(bins[selected[-1]],))
        spread = np.sqrt(len(selected) + 1 + 2 * (pairwise_redundancy + redundancy))
        merit = ((relevance[selected].sum() + relevance) / spread).drop(selected)
        selected.append(int(merit.idxmax()))
        merits.append(merit.max())
        pairwise_redundancy += redundancy[selected[-1]]
    return selected[: np.argmax(merits) + 1]


def _measure_fitness(dataset: Dataset) -> dict[str, float]:
    with open_thread_pool() as workers:
        tuner = PlanSearch(OrderedSamples(dataset), TuneSettings(), workers, lambda *_: None)
        pool, excerpt = tuner.pool, tuner.pool.excerpt
        readings = pd.DataFrame(excerpt.rows[:, 2:], dtype=float)
        # Features that no layout changes are computed beforehand for both.
        unwindowed = pd.DataFrame(
            pool.compute_columns(pool.unwindowed_features, excerpt).T, index=excerpt.scored_indices
        )
        tuner.compute_fitness((3,))
        start = time.process_time()
        own_fitness = [tuner.compute_fitness(layout) for layout in _LAYOUTS]
        middle = time.process_time()
        baseline_fitness = [
            compute_baseline_fitness(readings, unwindowed, excerpt.scored_indices, excerpt.classes, layout)
            for layout in _LAYOUTS
        ]
        end = time.process_time()
    return {
        "fitness_ms": 1000 * (middle - start) / len(_LAYOUTS),
        "fitness_vs_sklearn": (end - middle) / (middle - start),
        "fitness_gap_to_sklearn": float(np.abs(np.subtract(own_fitness, baseline_fitness)).max()),
    }


def count_instructions_per_sample(arch: str, plan: Plan, frame: pd.DataFrame) -> float:
    """Count the mean `arch` instructions of `plan` on the last rows of `frame`, once its history is full."""
    features = Features(plan.to_device_bytes())
    rows = to_counts(
        frame[[plan_input.name for plan_input in plan.inputs]][-300:].to_numpy(), get_plan_inputs(plan)
    ).tolist()
    for row in rows[:-_COUNTED_SAMPLE_COUNT]:
        features.push_sample(row)
    return (
        count_instructions(arch, lambda: [features.push_sample(row) for row in rows[-_COUNTED_SAMPLE_COUNT:]])
        / _COUNTED_SAMPLE_COUNT
    )


def measure_metrics() -> dict[str, float]:
    """Measure tuning on elec2; return nothing if the public data sets are absent."""
    data_directory = find_shared_data()
    if data_directory is None:
        return {}
    dataset = load_dataset(data_directory / "elec2" / "elec.csv.gz", "class")
    training, test = dataset[: len(dataset) * 7 // 10], dataset[len(dataset) * 7 // 10 :]
    metrics = _measure_fitness(training)
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    tuned = tune(training)
    metrics["tune_elec2_s"] = time.perf_counter() - wall_start
    metrics["tune_elec2_cpu_s"] = time.process_time() - cpu_start
    metrics["tuned_elec2_accuracy"] = evaluate(
        train(training, plan=tuned.plan, score=False).model, test
    ).accuracy
    # The plan that wins on elec2 is unusually small, so the typical plan is the median finalist.
    plans = [candidate.plan for candidate in tuned.ranking if candidate.layout]
    for chip, arch in ("xtensa", "xtensawin"), ("rv32", "rv32imc"):
        costs = [count_instructions_per_sample(arch, plan, training.inputs) for plan in plans]
        metrics[f"features_{chip}_instr"] = float(np.median(costs))
        metrics[f"features_{chip}_instr_worst"] = max(costs)
        metrics[f"features_{chip}_instr_elec2"] = count_instructions_per_sample(
            arch, tuned.plan, training.inputs
        )
    return metrics
