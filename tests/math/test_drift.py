import numpy as np
import pytest

from fuzzymote_math.drift import DEFAULT_DRIFT, iter_drift_checks
from fuzzymote_math.subfcm import ABSENT, SubfcmParameters
from tests.math.subfcm_samples import run_clusterer, to_weighted_points

PARAMETERS = SubfcmParameters()  # a radius of 1,200 units, so the default threshold is 120
OLD_CENTRES = [(500, 30, 2000, 2000), (500, 30, 6000, 5000)]


def has_drifted(*arguments):
    return any(iter_drift_checks(*arguments))


@pytest.mark.parametrize(
    ("new_centres", "expected"),
    [
        (OLD_CENTRES, False),
        ([(5_000_000, 30, 6000, 5000), (5_000_000, 30, 2000, 2000)], False),
        ([(500, 30, 2100, 2000), OLD_CENTRES[1]], False),
        ([(500, 30, 2100, 2100), OLD_CENTRES[1]], True),
        ([(250, 0, 1900, 2000), (250, 0, 2100, 2000), OLD_CENTRES[1]], False),
        ([(550, 30, 2000, 2000), (450, 30, 6000, 5000)], False),
        ([(650, 30, 2000, 2000), (350, 30, 6000, 5000)], True),
        ([*OLD_CENTRES, (1, 0, 7900, 100)], True),
        (OLD_CENTRES[:1], True),
        ([(500, 30, 2000, ABSENT), OLD_CENTRES[1]], True),
        ([], True),
    ],
)
def test_drift_depends_on_weight_displacement_only(new_centres, expected):
    assert has_drifted(OLD_CENTRES, new_centres, PARAMETERS, DEFAULT_DRIFT) == expected
    assert has_drifted(new_centres, OLD_CENTRES, PARAMETERS, DEFAULT_DRIFT) == expected


def test_drift_is_always_reported_when_threshold_is_zero():
    assert has_drifted(OLD_CENTRES, OLD_CENTRES, PARAMETERS, 0)


def test_drift_is_not_reported_when_channel_stays_absent():
    assert not has_drifted([(9, 0, 100, ABSENT)], [(9, 0, 110, ABSENT)], PARAMETERS, DEFAULT_DRIFT)


def test_drift_distinguishes_shift_from_noise():
    rng = np.random.default_rng(0)
    old, resampled, shifted = (
        run_clusterer(to_weighted_points(rng.normal(mean, 0.015, (500, 3))), PARAMETERS)
        for mean in (0.5, 0.5, 0.515)
    )
    assert not has_drifted(old, resampled, PARAMETERS, DEFAULT_DRIFT)
    assert has_drifted(old, shifted, PARAMETERS, DEFAULT_DRIFT)
