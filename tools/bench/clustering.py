"""SUBFCM on the chips, on the unix port, through the Python API and through the command line."""

import json
import statistics
import tempfile
import time
from collections import deque
from pathlib import Path

import numpy as np
import pandas as pd
import skfuzzy
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from fuzzymote.clustering.estimator import Subfcm
from fuzzymote.clustering.weighted import cluster_points
from fuzzymote.demo.data import RECORDING
from fuzzymote.tables.writer import write_table
from fuzzymote_math.subfcm import ONE, Clusterer, SubfcmParameters
from tools.bench import subfcm_job
from tools.bench.timing import measure_call_s, measure_command_s
from tools.machine_code import unix_port
from tools.machine_code.calls import record_calls
from tools.machine_code.runner import count_instructions, run_calls

_UNIX_TIMING_SCRIPT = """
import json, sys, time
from subfcm_job import run_float_job, run_kernel_job

points = json.loads(sys.stdin.read())
floats, kernels = [], []
for _ in range(7):
    # Other processes would interrupt the slow job, so it is timed by the processor's coarser clock.
    start = time.clock()
    for _ in range(5):
        run_float_job(points)
    floats.append(round((time.clock() - start) / 5 * 1e6))
    kernels.extend(run_kernel_job(points, time.ticks_us) for _ in range(30))
print(*(sorted(times)[len(times) // 2] for times in (floats, kernels)))
"""


def make_blobs(
    point_count: int, channel_count: int, cluster_count: int = 4, width: float = 0.04
) -> NDArray[np.float64]:
    """Return `point_count` points in 0..1, assigned in turn to `cluster_count` Gaussian blobs of `width`."""
    random = np.random.default_rng(0)
    centres = random.uniform(0.15, 0.85, (cluster_count, channel_count))
    return np.clip(
        centres[np.arange(point_count) % cluster_count]
        + random.normal(0, width, (point_count, channel_count)),
        0,
        1,
    )


def count_fixed_job_instructions(arch: str, channel_count: int) -> int:
    """Count the `arch` instructions of the fixed job on `channel_count` channels."""
    with record_calls() as calls:
        call_indices: list[int] = []

        def record_call_index() -> int:
            call_indices.append(len(calls))
            return 0

        subfcm_job.run_kernel_job(make_blobs(128, channel_count).tolist(), record_call_index)
    potentials_start, potentials_end, sweeps_start, sweeps_end = call_indices
    counted_calls = calls[potentials_start:potentials_end] + calls[sweeps_start:sweeps_end]
    return sum(result.instructions for result in run_calls(arch, counted_calls, with_instruction_count=True))


def measure_fixed_job_us(channel_count: int) -> tuple[int, int]:
    """Return the median float and kernel times of the fixed job on `channel_count` channels."""
    points = json.dumps(make_blobs(128, channel_count).tolist())
    float_us, kernel_us = unix_port.run_script(
        _UNIX_TIMING_SCRIPT, [Path(subfcm_job.__file__)], points, "2M"
    ).split()
    return int(float_us), int(kernel_us)


def count_summary_instructions(point_count: int, channel_count: int) -> int:
    """Count the Xtensa instructions to add and summarise `point_count` points of `channel_count` channels."""
    clusterer = Clusterer(channel_count)
    clusterer.start_job(SubfcmParameters())

    def run_job() -> None:
        for point in np.rint(make_blobs(point_count, channel_count) * ONE).astype(int).tolist():
            if clusterer.add_point(point):
                deque(clusterer.reduce_points(), 0)
        deque(clusterer.summarise_points(), 0)

    return count_instructions("xtensawin", run_job)


def _compute_objective(values: NDArray[np.float64], centres: NDArray[np.float64]) -> float:
    """Compute the fuzzy c-means objective at exponent 2, with the optimal memberships for `centres`."""
    return float((1 / (1 / (cdist(values, centres, "sqeuclidean") + 1e-30)).sum(axis=1)).sum())


def compare_with_skfuzzy(
    values: NDArray[np.float64], radius: float, repeat_count: int
) -> tuple[float, float, float]:
    """Return the time to cluster `values` at `radius`, the speed-up, and the ratio of the objectives.

    scikit-fuzzy runs `repeat_count` times, with our cluster count and its documentation's stopping rule.
    """
    model = Subfcm(radius, ranges=[(0, 1)] * values.shape[1])
    own_s = measure_call_s(lambda: model.fit_transform(values))
    peer_durations_s, objectives = [], []
    for seed in range(repeat_count):
        start = time.process_time()
        centres = skfuzzy.cmeans(values.T, model.n_clusters_, 2, error=0.005, maxiter=1000, seed=seed)[0]
        peer_durations_s.append(time.process_time() - start)
        objectives.append(_compute_objective(values, centres))
    return (
        own_s,
        statistics.median(peer_durations_s) / own_s,
        _compute_objective(values, model.cluster_centers_) / min(objectives),
    )


def _measure_devices() -> dict[str, float]:
    metrics: dict[str, float] = {}
    for channel_count in (4, 1, 2, 3, 8):
        suffix = "" if channel_count == 4 else f"_{channel_count}ch"
        float_us, kernel_us = measure_fixed_job_us(channel_count)
        metrics[f"subfcm_vs_float{suffix}"] = float_us / kernel_us
        metrics[f"subfcm_unix_us{suffix}"] = kernel_us
        metrics[f"subfcm_xtensa_instr{suffix}"] = count_fixed_job_instructions("xtensawin", channel_count)
        metrics[f"subfcm_rv32_instr{suffix}"] = count_fixed_job_instructions("rv32imc", channel_count)
    metrics["summarise_512_xtensa_instr"] = count_summary_instructions(511, 4)
    return metrics


def _measure_host() -> dict[str, float]:
    metrics: dict[str, float] = {}
    names = ("cluster_api_100k_s", "cluster_vs_skfuzzy", "cluster_objective_ratio")
    metrics.update(zip(names, compare_with_skfuzzy(make_blobs(100_000, 4), 0.3, 3), strict=True))
    weather = pd.read_parquet(RECORDING).dropna()[:100_000][["temperature", "humidity", "wind", "rain"]]
    scaled = (weather.to_numpy(float) - [-15, 0, 0, 0]) / [60, 100, 50, 20]
    weather_results = compare_with_skfuzzy(scaled, 0.15, 1)
    metrics.update(zip((f"{name}_weather" for name in names), weather_results, strict=True))
    window = np.rint(make_blobs(96, 4) * ONE)
    metrics["cluster_window_us"] = 1e6 * measure_call_s(
        lambda: cluster_points(window, None, None, SubfcmParameters()), call_count=20
    )
    small, large = make_blobs(1000, 4), make_blobs(1_000_000, 4)
    metrics["cluster_api_1k_s"] = measure_call_s(lambda: Subfcm(0.3).fit(small))
    metrics["cluster_api_1m_s"] = measure_call_s(lambda: Subfcm(0.3).fit(large), repeat_count=2)
    with tempfile.TemporaryDirectory() as temporary_directory:
        for size, values in (("1k", small), ("1m", large)):
            path = Path(temporary_directory) / f"{size}.csv"
            write_table(pd.DataFrame(values.round(4), columns=list("abcd")), path)
            metrics[f"cluster_command_{size}_s"] = measure_command_s(
                "cluster", path, "--json", repeat_count=1
            )
    return metrics


def measure_metrics() -> dict[str, float]:
    """Measure SUBFCM on the emulated chips, on the unix port and on the host."""
    return _measure_devices() | _measure_host()
