import json
from collections import deque

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fuzzymote.clustering.deviation import run_fuzzy_c_means
from fuzzymote_math import subfcm_kernels as kernels
from fuzzymote_math.counts import MAX_COUNT, MISSING
from fuzzymote_math.port import use_port_mode
from fuzzymote_math.subfcm import (
    ABSENT,
    CENTRE_COORDINATES,
    CENTRE_SPREAD,
    CENTRE_WEIGHT,
    MAX_CENTRES,
    ONE,
    ChannelScaler,
    Clusterer,
    SubfcmParameters,
)
from tests.math.runtimes import check_on_all_runtimes, claim_kernels
from tests.math.subfcm_samples import (
    PARAMETER_SETS,
    draw_weighted_points,
    draw_with_bounds,
    make_blobs,
    run_clusterer,
    to_weighted_points,
)
from tools.machine_code.calls import record_calls
from tools.machine_code.runner import run_calls
from tools.machine_code.unix_port import run_script

PARAMETERS = SubfcmParameters()
FINAL_STEPS = (Clusterer.summarise_points, Clusterer.find_clusters)


def get_sorted_positions(centres):
    return np.array(sorted(centre[CENTRE_COORDINATES:] for centre in centres)) / ONE


@claim_kernels(
    kernels.prepare_points,
    kernels.add_potentials,
    kernels.add_seed,
    kernels.sweep_points,
    kernels.update_centres,
)
@settings(max_examples=12)
@given(draw_weighted_points(max_count=10), PARAMETER_SETS)
def test_kernels_agree_on_every_runtime(rows, parameters):
    with check_on_all_runtimes():
        for final_step in FINAL_STEPS:
            run_clusterer(rows, parameters, final_step, capacity=8)


@pytest.mark.parametrize("exponent", [1100, 2000, 4000])
def test_kernels_agree_on_every_runtime_when_inputs_are_extreme(exponent):
    max_weight = kernels.MAX_WEIGHT - 2
    with check_on_all_runtimes():
        for radius, spread in ((10, 0), (1000, ONE)):
            for near, far in ((ONE, 0), (0, ONE)):
                rows = [
                    (max_weight, spread, *[near] * 8),
                    (1, spread, *[far] * 8),
                    (1, 0, *[far] * 7, ABSENT),
                ]
                parameters = SubfcmParameters(radius, 2500, exponent=exponent, max_sweeps=2)
                run_clusterer(rows, parameters, Clusterer.find_clusters, capacity=3)
                run_clusterer(
                    [(max_weight // 2, *row[CENTRE_SPREAD:]) for row in rows[:2]],
                    parameters,
                    Clusterer.find_clusters,
                    capacity=2,
                )


def assert_centres_are_valid(rows, parameters, final_step):
    with use_port_mode("checked"):
        centres = run_clusterer(rows, parameters, final_step, capacity=10)
    counted_rows = np.array(
        [row for row in rows if row[CENTRE_WEIGHT] and set(row[CENTRE_COORDINATES:]) != {ABSENT}]
    ).reshape(-1, len(rows[0]))
    assert sum(centre[CENTRE_WEIGHT] for centre in centres) == counted_rows[:, CENTRE_WEIGHT].sum()
    for centre in centres:
        assert 0 <= centre[CENTRE_SPREAD] < 1 << 16
        for value, column in zip(
            centre[CENTRE_COORDINATES:], counted_rows[:, CENTRE_COORDINATES:].T, strict=True
        ):
            measured = column[column != ABSENT]
            assert value == ABSENT or measured.min() <= value <= measured.max()


@given(draw_weighted_points(), PARAMETER_SETS, st.sampled_from(FINAL_STEPS))
def test_clusterer_returns_valid_centres_without_overflow(rows, parameters, final_step):
    assert_centres_are_valid(rows, parameters, final_step)


@pytest.mark.long
@settings(max_examples=3000)
@given(draw_weighted_points(max_count=40), PARAMETER_SETS, st.sampled_from(FINAL_STEPS))
def test_clusterer_returns_valid_centres_when_inputs_are_larger(rows, parameters, final_step):
    assert_centres_are_valid(rows, parameters, final_step)


@pytest.mark.parametrize("final_step", FINAL_STEPS)
def test_kernels_match_xtensa_when_workspace_is_full(final_step):
    """Too slow for checked mode, but a sum that overflowed on a chip would differ from numba's."""
    rng = np.random.default_rng(1)
    rows = [((1 << 21) - 1, 0, *point) for point in (ONE - rng.integers(0, 3, (512, 8)) * 900).tolist()]
    with record_calls() as calls:
        centres = run_clusterer(rows, SubfcmParameters(radius=60, max_sweeps=2), final_step, capacity=513)
    assert len(centres) == MAX_CENTRES
    for call, chip_result in zip(calls, run_calls("xtensawin", calls), strict=True):
        buffers = [bytearray(buffer) for buffer in call.buffers]
        assert (call.kernel(*call.bind_buffers(buffers)), tuple(buffers)) == (
            chip_result.result,
            chip_result.buffers,
        )


def test_clusterer_matches_cpython_on_micropython_with_small_heap():
    readings = make_blobs(np.random.default_rng(2).uniform(0.2, 0.8, (5, 8)), 700)
    readings[::7, 3] = np.nan
    rows = to_weighted_points(readings)
    script = """
import gc, json, sys
from fuzzymote_math.subfcm import Clusterer, SubfcmParameters
gc.collect()
baseline_bytes = gc.mem_alloc()
clusterer = Clusterer(8)
gc.collect()
allocated_bytes = gc.mem_alloc() - baseline_bytes
clusterer.start_job(SubfcmParameters(exponent=1700))
for line in sys.stdin:
    if clusterer.add_point(json.loads(line)):
        list(clusterer.reduce_points())
list(clusterer.find_clusters())
print(json.dumps([allocated_bytes, clusterer.get_centres()]))
"""
    lines = "\n".join(str(list(row[CENTRE_COORDINATES:])) for row in rows)
    allocated_bytes, centres = json.loads(run_script(script, stdin=lines, heap_size="64K"))
    assert list(map(tuple, centres)) == run_clusterer(
        rows, SubfcmParameters(exponent=1700), Clusterer.find_clusters
    )
    assert len(centres) == 5
    assert allocated_bytes < 25_000


def test_decay_table_equals_rounded_exponential():
    assert list(kernels.DECAY) == np.rint(2**14 * np.exp(-np.arange(641) / 64)).tolist()


@pytest.mark.parametrize("channel_count", range(1, 9))
def test_clusterer_finds_blobs_for_every_channel_count(channel_count):
    # Only the last channel distinguishes them.
    blob_means = [[0.9] * (channel_count - 1) + [last] for last in (0.1, 0.5, 0.9)]
    centres = run_clusterer(
        to_weighted_points(make_blobs(blob_means, 300, 0.01)), PARAMETERS, Clusterer.find_clusters
    )
    assert [centre[CENTRE_WEIGHT] for centre in centres] == [100] * 3
    positions = get_sorted_positions(centres)
    assert positions[np.argsort(positions[:, -1])] == pytest.approx(np.array(blob_means), abs=0.004)
    assert [centre[CENTRE_SPREAD] / ONE for centre in centres] == pytest.approx(
        [0.01 * channel_count**0.5] * 3, rel=0.2
    )


@pytest.mark.parametrize("exponent", [1100, 1500, 2000, 2001, 3000, 4000])
def test_clusterer_matches_float_fcm_for_any_exponent(exponent):
    readings = make_blobs([[0.3, 0.4], [0.55, 0.45], [0.4, 0.7]], 400, 0.05)
    positions = get_sorted_positions(
        run_clusterer(
            to_weighted_points(readings), SubfcmParameters(200, exponent=exponent), Clusterer.find_clusters
        )
    )
    assert len(positions) == 3
    assert positions == pytest.approx(run_fuzzy_c_means(readings, positions, exponent / 1000), abs=0.001)


@pytest.mark.parametrize("final_step", FINAL_STEPS)
@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([(1, 0, ABSENT, ABSENT), (0, 0, 5, 5)], []),
        ([(1, 0, 7, ONE)], [(1, 0, 7, ONE)]),
        ([(1, 0, 1234, 0)] * 1500, [(1500, 0, 1234, 0)]),
        ([(3, 50, 0, 0), (2, 0, ONE, ONE)], [(3, 50, 0, 0), (2, 0, ONE, ONE)]),
        ([(1, 0, 100, ABSENT), (1, 0, 106, ABSENT)], [(2, 3, 103, ABSENT)]),
        ([(1, 0, 100, ABSENT), (1, 0, 100, 900)], [(2, 0, 100, 900)]),
        ([(2, 0, 100, ABSENT), (1, 0, 7000, 900)], [(2, 0, 100, ABSENT), (1, 0, 7000, 900)]),
        ([(1, 0, -5, ONE + 5)], [(1, 0, 0, ONE)]),
        ([(3_000_000, 0, 1000, 0), (1_000_000, 0, 1040, 0)], [(4_000_000, 17, 1010, 0)]),
    ],
)
def test_clusterer_returns_exact_centres_for_edge_cases(rows, expected, final_step):
    assert run_clusterer(rows, PARAMETERS, final_step) == expected


def test_weighted_point_equals_repeated_points():
    rows = to_weighted_points(make_blobs([[0.3, 0.3], [0.6, 0.5]], 60, 0.04))
    weighted_rows = [(1 + index % 5, *row[CENTRE_SPREAD:]) for index, row in enumerate(rows)]
    repeated_rows = [(1, *row[CENTRE_SPREAD:]) for row in weighted_rows for _ in range(row[CENTRE_WEIGHT])]
    expected = np.array(run_clusterer(repeated_rows, PARAMETERS, Clusterer.find_clusters))
    assert np.array(run_clusterer(weighted_rows, PARAMETERS, Clusterer.find_clusters)) == pytest.approx(
        expected, abs=2
    )


@pytest.mark.parametrize("blob_means", [[[0.3, 0.2], [0.7, 0.8]], [[0.5, 0.2], [0.5, 0.8]]])
def test_cluster_count_is_unchanged_when_stations_lack_channel(blob_means):
    readings = make_blobs(blob_means, 900)
    readings[np.arange(900) % 3 == 0, 1] = np.nan
    centres = run_clusterer(to_weighted_points(readings), PARAMETERS, Clusterer.find_clusters)
    positions = get_sorted_positions(centres)
    assert positions[np.argsort(positions[:, 1])] == pytest.approx(np.array(blob_means), abs=0.01)


def test_summary_preserves_moments_when_reduced_repeatedly():
    # The readings drift upwards, and centres that are already heavy must still follow them.
    readings = make_blobs([[0.3, 0.3]], 120_000, 0.04) + np.linspace(0, 0.1, 120_000)[:, None]
    summary = np.array(run_clusterer(to_weighted_points(readings), PARAMETERS), float)
    weights, spreads = summary[:, CENTRE_WEIGHT], summary[:, CENTRE_SPREAD] / ONE
    means = summary[:, CENTRE_COORDINATES:] / ONE
    mean = np.average(means, axis=0, weights=weights)
    variance = np.average(spreads**2 + ((means - mean) ** 2).sum(axis=1), weights=weights)
    assert weights.sum() == len(readings)
    assert mean == pytest.approx(readings.mean(axis=0), abs=0.0005)
    assert variance == pytest.approx(readings.var(axis=0).sum(), rel=0.03)


def test_summary_keeps_single_outlier():
    rows = [*to_weighted_points(make_blobs([[0.3, 0.3]], 2000)), (1, 0, 7000, 7000)]
    assert (1, 0, 7000, 7000) in run_clusterer(rows, PARAMETERS)


def test_clusterer_retains_no_state_when_reused():
    rows = to_weighted_points(make_blobs([[0.2, 0.2, 0.2], [0.6, 0.6, 0.9]], 200))
    clusterer = Clusterer(3, 64)
    for batch in (to_weighted_points(make_blobs([[0.9, np.nan, 0.1]], 150, 0.2)), [], rows):
        clusterer.start_job(PARAMETERS)
        for row in batch:
            if clusterer.add_point(row[CENTRE_COORDINATES:]):
                deque(clusterer.reduce_points(), 0)
        deque(clusterer.find_clusters(), 0)
        assert clusterer.get_centres() == (
            batch and run_clusterer(batch, PARAMETERS, Clusterer.find_clusters, 64)
        )


def test_summarise_points_yields_within_ten_milliseconds():
    readings = make_blobs([[0.5] * 4], 200, 0.1)
    readings[::2, 0] = np.nan
    clusterer = Clusterer(4)
    for row in to_weighted_points(readings):
        clusterer.add_point(row[CENTRE_COORDINATES:])
    with record_calls() as calls:
        yield_indices = [len(calls) for _ in clusterer.summarise_points()]
    instruction_counts = np.array(
        [
            chip_result.instructions
            for chip_result in run_calls("xtensawin", calls, with_instruction_count=True)
        ]
    )
    # Ten milliseconds at 160 MHz; the serial ring buffer fills in 22 ms.
    assert max(time_slice.sum() for time_slice in np.split(instruction_counts, yield_indices)) < 1_600_000


def test_invalid_argument_error_names_value():
    clusterer = Clusterer(1, 2)
    for weight, spread in ((-1, 0), (1, -1), (1 << 30, 0)):
        with pytest.raises(ValueError, match=f"weight {weight} or spread {spread}"):
            clusterer.add_point([0], weight, spread)
    assert [clusterer.add_point([0]), clusterer.add_point([0])] == [False, True]
    with pytest.raises(ValueError, match="full at 2 points"):
        clusterer.add_point([0])
    with pytest.raises(ValueError, match="size: 9 channels"):
        Clusterer(9)
    with pytest.raises(ValueError, match=r"exponent=1000 is outside 1100\.\.4000"):
        SubfcmParameters(exponent=1000)
    with pytest.raises(ValueError, match=r"range 5\.\.5"):
        ChannelScaler([5], [5])


@given(
    st.lists(draw_with_bounds(-MAX_COUNT, MAX_COUNT), min_size=2, max_size=2, unique=True), st.floats(0, 1)
)
def test_channel_scaler_is_linear_with_clipped_count(bounds, share):
    low, high = sorted(bounds)
    count = round(low + share * (high - low))
    point = [0] * 6
    counts = [count, low, high, MISSING - 1, high + 1, MISSING]
    assert ChannelScaler([low] * 6, [high] * 6).scale_counts(counts, point) == 2
    assert point[0] == pytest.approx((count - low) / (high - low) * ONE, abs=0.7)
    assert point[1:] == [0, ONE, 0, ONE, ABSENT]
