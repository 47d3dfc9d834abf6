import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fuzzymote_math.counts import MAX_COUNT, MISSING
from fuzzymote_math.features import Features, advance
from fuzzymote_math.port import use_port_mode
from tests.host.tune.streams import make_full_plan, make_random_walk
from tests.math.runtimes import check_on_all_runtimes, claim_kernels


def compute_hurst(window):
    if window.std() == 0:
        return 0.5
    sums = np.cumsum(window - window.mean())
    return np.log(np.ptp(sums) / window.std()) / np.log(len(window) / 2)


def compute_float_feature(plan, feature, counts):
    """Compute `feature` from its textbook definition, in counts of its input unless it is dimensionless."""
    channel = plan.inputs[feature.input]
    series = pd.Series(counts[:, feature.input], dtype=float)
    if feature.kind == "reading":
        return series
    if feature.kind == "macd":
        macd_line = series.ewm(span=12, adjust=False).mean() - series.ewm(span=26, adjust=False).mean()
        return macd_line - macd_line.ewm(span=9, adjust=False).mean()
    if feature.kind == "volatility":
        shift, variance, omega, alpha, beta = feature.parameters
        unit = channel.step * 2 ** (shift - 1) / 16
        result = []
        for change in series.diff().fillna(0) / unit:
            variance = omega + (alpha * change**2 + beta * variance) / 1024
            result.append(unit * variance**0.5)
        return result
    if feature.kind == "distance":
        centre, deviation = np.reshape(feature.parameters, (-1, 2)).T / 16
        levels = (counts - [plan_input.centre for plan_input in plan.inputs]) / [
            plan_input.step for plan_input in plan.inputs
        ]
        return np.linalg.norm((levels + 32768 - centre) / deviation, axis=1)
    padded = np.concatenate([np.full(feature.newest + feature.width - 1, series[0]), series])
    windows = np.lib.stride_tricks.sliding_window_view(padded, feature.width)[: len(series)]
    return {
        "mean": lambda: windows.mean(axis=1),
        "difference": lambda: series - windows.mean(axis=1),
        "spread": lambda: windows.std(axis=1),
        "slope": lambda: np.polyfit(np.linspace(0, 1, feature.width), windows.T, 1)[0],
        "hurst": lambda: [compute_hurst(window) for window in windows],
    }[feature.kind]()


@pytest.mark.parametrize(("newest", "width"), [(0, 8), (3, 20), (0, 256), (200, 56)])
@pytest.mark.parametrize(("scale", "initial_count"), [(3, -60), (20, 2000), (5000, 0), (10, 130_000_000)])
def test_feature_matches_float_definition(newest, width, scale, initial_count):
    counts = make_random_walk(600, scale, initial_count=initial_count)
    plan = make_full_plan(counts, newest, width)
    # Exact levels, so that the comparison excludes the rounding of the input.
    steps = np.array([channel.step for channel in plan.inputs])
    counts = counts // steps * steps
    actual = plan.transform(counts) / 10.0 ** np.array(plan.feature_decimals)
    for feature, column in zip(plan.features, actual.T, strict=True):
        expected = np.asarray(compute_float_feature(plan, feature, counts))
        if feature.kind in ("hurst", "distance"):
            np.testing.assert_allclose(column, expected, 0.01, 0.02, err_msg=str(feature))
        else:
            tolerance_levels = 0.6 if initial_count > 1e7 else 0.15
            relative_tolerance = 0.01 if feature.kind in ("spread", "volatility") else 0
            tolerance = tolerance_levels * steps[feature.input]
            np.testing.assert_allclose(
                column * 100, expected, relative_tolerance, tolerance, err_msg=str(feature)
            )


COUNTS = st.one_of(st.integers(1000, 3000), st.sampled_from([MISSING, MAX_COUNT, -MAX_COUNT]))
SAMPLES = st.lists(st.tuples(COUNTS, COUNTS), min_size=1, max_size=60)
PLAN = make_full_plan(make_random_walk(), gap_s=600)


def push_samples(features, rows):
    return [features.push_sample(row).tolist() for row in rows]


@given(SAMPLES, SAMPLES, SAMPLES)
def test_features_do_not_depend_on_later_samples(past, future, other_future):
    first_result, second_result = (
        PLAN.transform(past + suffix)[: len(past)] for suffix in (future, other_future)
    )
    assert first_result.tolist() == second_result.tolist() == PLAN.transform(past).tolist()


@given(SAMPLES)
def test_features_match_host_when_state_is_restored_between_samples(rows):
    saved_state, restored_rows = None, []
    for row in rows:
        features = Features(PLAN.to_device_bytes())
        if saved_state:
            features.restore(saved_state)
        restored_rows.append(features.push_sample(row).tolist())
        saved_state = bytes(features.state)
    assert (
        restored_rows == push_samples(Features(PLAN.to_device_bytes()), rows) == PLAN.transform(rows).tolist()
    )
    assert len(saved_state) == PLAN.state_bytes


@given(SAMPLES, SAMPLES)
def test_history_restarts_on_reset_or_group_change(first, second):
    expected_rows = PLAN.transform(second).tolist()
    features = Features(PLAN.to_device_bytes())
    push_samples(features, first)
    features.reset_state()
    assert push_samples(features, second) == expected_rows
    groups = np.random.default_rng(0).permutation(["x"] * len(first) + ["y"] * len(second))
    interleaved_rows = np.empty((len(groups), 2), np.int32)
    interleaved_rows[groups == "x"], interleaved_rows[groups == "y"] = first, second
    assert PLAN.transform(interleaved_rows, groups)[groups == "y"].tolist() == expected_rows


def test_missing_reading_affects_only_features_of_its_input():
    counts = make_random_walk(50)
    incomplete_counts = counts.copy()
    incomplete_counts[20, 0] = MISSING
    result = PLAN.transform(incomplete_counts)
    uses_first_input = np.array([feature.input == 0 for feature in PLAN.features])
    assert ((result[20] == MISSING) == uses_first_input).all()
    assert (result[:, ~uses_first_input] == PLAN.transform(counts)[:, ~uses_first_input]).all()
    assert (
        result[21:, uses_first_input] == PLAN.transform(np.delete(counts, 20, axis=0))[20:, uses_first_input]
    ).all()


@pytest.mark.parametrize(("interval_s", "is_restarted"), [(600, False), (601, True)])
def test_history_restarts_when_interval_exceeds_gap(interval_s, is_restarted):
    counts = make_random_walk(40)
    times_s = 2**30 - 900 + 60 * np.arange(40) + (interval_s - 60) * (np.arange(40) >= 20)
    expected = PLAN.transform(counts[20:]) if is_restarted else PLAN.transform(counts)[20:]
    features = Features(PLAN.to_device_bytes())
    node_rows = [
        features.push_sample(*sample).tolist()
        for sample in zip(counts.tolist(), times_s.tolist(), strict=True)
    ]
    reversed_rows = PLAN.transform(counts[::-1], times=pd.to_datetime(times_s[::-1], unit="s", utc=True))
    assert node_rows[20:] == expected.tolist()
    assert node_rows == reversed_rows[::-1].tolist()


@pytest.mark.parametrize("period", [1, 128, 256])
def test_features_fit_32_bits_when_inputs_alternate_between_limits(period):
    plan = make_full_plan(make_random_walk(), 0, 256)
    rows = np.repeat(np.where(np.arange(400) // period % 2, MAX_COUNT, -MAX_COUNT)[:, None], 2, axis=1)
    expected = plan.transform(rows)
    with use_port_mode("checked"):
        assert (plan.transform(rows) == expected).all()


def test_restore_rejects_invalid_state_without_side_effects():
    features = Features(PLAN.to_device_bytes())
    features.push_sample([1, 2])
    original_state = bytes(features.state)
    other_state = Features(make_full_plan(make_random_walk(), gap_s=601).to_device_bytes()).state
    for saved_state in (
        b"",
        original_state[:-4],
        original_state + bytes(4),
        other_state,
        original_state[:4] + b"\xff" * (len(original_state) - 4),
    ):
        with pytest.raises(ValueError, match="invalid state"):
            features.restore(saved_state)
    assert features.state == original_state


@claim_kernels(advance)
def test_advance_agrees_on_every_runtime():
    counts = make_random_walk(90, initial_count=-30)
    counts[[5, 40], [0, 1]] = MISSING
    counts[60:63] = [[MAX_COUNT], [-MAX_COUNT], [MAX_COUNT]]
    plan = make_full_plan(counts[:50], gap_s=600)
    features = Features(plan.to_device_bytes())
    with check_on_all_runtimes():
        plan.transform(counts, np.arange(90) // 70, 60 * np.arange(90) + 1000 * (np.arange(90) > 30))
        for row in counts[:12].tolist():
            features.push_sample(row)
            features.restore(bytes(features.state))
