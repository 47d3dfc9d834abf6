import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from fuzzymote.errors import FuzzymoteError
from fuzzymote.features.plan import Plan, PlanInput
from fuzzymote.tune.fitting import fit_input, fit_volatility, make_feature
from fuzzymote.tune.plan import estimate_instruction_count
from fuzzymote_math.counts import MAX_COUNT
from tests.host.tune.streams import make_full_plan, make_random_walk
from tools.bench.tuning import count_instructions_per_sample

PLAN = make_full_plan(make_random_walk(), step_ms=60_000, gap_s=1560)


def test_plan_round_trips_through_both_formats(tmp_path):
    PLAN.save(tmp_path / "plan.json")
    assert Plan.load(tmp_path / "plan.json") == PLAN
    descriptions = [(plan_input.name, plan_input.unit, plan_input.decimals) for plan_input in PLAN.inputs]
    assert Plan.from_device_bytes(PLAN.to_device_bytes(), descriptions) == PLAN


def test_features_have_unique_readable_names_with_units():
    units = dict(zip(PLAN.feature_names, PLAN.feature_units, strict=True))
    assert len(units) == len(PLAN.features)
    assert units["a minus its mean (3 to 22 back)"] == units["spread of b over the last 2"] == "°C"
    assert units["distance to centre 2"] == units["Hurst exponent of b over the last 8"] == ""


@pytest.mark.parametrize(
    ("corrupt_plan", "message"),
    [
        (lambda plan: plan.update(version=2, novelty=1), "newer fuzzymote"),
        (lambda plan: plan["features"][2].update(kind="meen"), "did you mean 'mean'"),
        (lambda plan: plan["features"][2].update(width=257), "outside a device's limits"),
        (lambda plan: plan["features"][2].update(gain=10**30), "not a plan"),
        (lambda plan: plan["features"][2].update(input=2), "outside a device's limits"),
        (lambda plan: plan["features"][2].update(parameters=[1]), "number of parameters"),
        (lambda plan: plan["inputs"][0].update(name="b"), "same name"),
        (lambda plan: plan.update(features=[]), "outside a device's limits"),
        (lambda plan: plan.clear(), "not a plan"),
    ],
)
def test_plan_load_names_error_when_file_is_invalid(tmp_path, corrupt_plan, message):
    path = tmp_path / "plan.json"
    PLAN.save(path)
    content = json.loads(path.read_bytes())
    corrupt_plan(content)
    path.write_text(json.dumps(content))
    with pytest.raises(FuzzymoteError, match=message):
        Plan.load(path)


@given(st.lists(st.integers(-MAX_COUNT, MAX_COUNT), max_size=5))
def test_fitted_input_is_within_device_limits_for_any_counts(counts):
    plan_input = fit_input(("x", "", 0), np.array(counts, float))
    features = make_feature("mean", 0, plan_input, 0, 4), fit_volatility(0, plan_input, np.zeros(0))
    assert Plan(inputs=(plan_input,), features=features).state_bytes == 28


def test_garch_fit_recovers_generating_parameters():
    variance, changes = 400.0, []
    for shock in np.random.default_rng(0).normal(size=4000):
        changes.append(shock * variance**0.5)
        variance = 20 + 0.15 * changes[-1] ** 2 + 0.8 * variance
    *_, alpha, beta = fit_volatility(0, PlanInput("x", "", 0), np.array(changes)).parameters
    assert (alpha / 1024, beta / 1024) == pytest.approx((0.15, 0.8), abs=0.04)


def test_instruction_estimate_slightly_exceeds_executed_count():
    frame = pd.DataFrame(make_random_walk() / 100, columns=["a", "b"])
    for feature in {feature.kind: feature for feature in reversed(PLAN.features)}.values():
        plan = replace(PLAN, features=(feature,) * 2)
        executed_count = count_instructions_per_sample("xtensawin", plan, frame)
        assert 0.75 < executed_count / estimate_instruction_count(plan) <= 1, feature
