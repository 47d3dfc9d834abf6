"""Inputs for SUBFCM tests, and a driver that runs a Clusterer on them."""

from collections import deque

import numpy as np
from hypothesis import strategies as st

from fuzzymote_math.subfcm import ABSENT, CENTRE_COORDINATES, ONE, Clusterer, SubfcmParameters
from fuzzymote_math.subfcm_kernels import MAX_WEIGHT


def draw_with_bounds(low, high):
    """Return a strategy for integers from `low` to `high` that favours those two."""
    return st.sampled_from([low, high]) | st.integers(low, high)


PARAMETER_SETS = st.builds(
    SubfcmParameters,
    radius=draw_with_bounds(10, 1000),
    squash=draw_with_bounds(1000, 2500),
    accept=st.integers(500, 1000),
    reject=st.integers(1, 500),
    exponent=st.just(2000) | draw_with_bounds(1100, 4000),
    max_sweeps=st.integers(0, 3),
)


@st.composite
def draw_weighted_points(draw, max_count=14):
    """Draw up to `max_count` rows of (weight, spread, *coordinates)."""
    coordinate = draw_with_bounds(0, ONE) | st.integers(3000, 4000) | st.just(ABSENT)
    weight = st.integers(0, 3) | draw_with_bounds(1, MAX_WEIGHT // max_count)
    spread = st.just(0) | draw_with_bounds(0, 0xFFFF)
    row = st.tuples(weight, spread, *[coordinate] * draw(st.integers(1, 8)))
    return draw(st.lists(row, min_size=1, max_size=max_count))


def make_blobs(means, row_count, deviation=0.02, seed=0):
    """Return `row_count` readings in 0..1, normally distributed about each of `means` in turn."""
    means = np.array(means)
    noise = np.random.default_rng(seed).normal(0, deviation, (row_count, means.shape[1]))
    return (means[np.arange(row_count) % len(means)] + noise).clip(0, 1)


def to_points(readings):
    """Convert `readings` in 0..1, or NaN, to kernel units."""
    return np.where(np.isnan(readings), ABSENT, np.rint(readings * ONE)).astype(int)


def to_weighted_points(readings):
    """Convert `readings` to rows of (weight, spread, *coordinates)."""
    return [(1, 0, *point) for point in to_points(readings).tolist()]


def run_clusterer(rows, parameters, final_step=Clusterer.summarise_points, capacity=512):
    """Add `rows` to a Clusterer of `capacity`, run `final_step`, and return the centres."""
    clusterer = Clusterer(len(rows[0]) - CENTRE_COORDINATES, capacity)
    clusterer.start_job(parameters)
    for weight, spread, *point in rows:
        if clusterer.add_point(point, weight, spread):
            deque(clusterer.reduce_points(), 0)
    deque(final_step(clusterer), 0)
    return clusterer.get_centres()
