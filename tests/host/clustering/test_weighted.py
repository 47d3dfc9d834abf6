import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fuzzymote.clustering.condense import condense_points
from fuzzymote.clustering.deviation import compute_deviation
from fuzzymote.clustering.weighted import (
    cluster_points,
    compute_memberships,
    find_nearest_centres,
    scale_counts,
)
from fuzzymote_math.counts import MAX_COUNT, MISSING
from fuzzymote_math.subfcm import (
    ABSENT,
    CENTRE_COORDINATES,
    CENTRE_SPREAD,
    CENTRE_WEIGHT,
    ONE,
    ChannelScaler,
    Clusterer,
    SubfcmParameters,
)
from tests.math.subfcm_samples import (
    PARAMETER_SETS,
    draw_weighted_points,
    draw_with_bounds,
    make_blobs,
    run_clusterer,
    to_points,
)

PARAMETERS = SubfcmParameters()
COUNTS = draw_with_bounds(-MAX_COUNT, MAX_COUNT) | st.integers(-100, 100)


@given(st.lists(COUNTS, min_size=2, max_size=2, unique=True), st.lists(COUNTS | st.just(MISSING)))
def test_scale_counts_matches_channel_scaler(bounds, values):
    low, high = sorted(bounds)
    expected = [0] * len(values)
    expected_clipped_count = ChannelScaler([low] * len(values), [high] * len(values)).scale_counts(
        values, expected
    )
    points, clipped_count = scale_counts([[value] for value in values], [low], [high])
    assert (points.ravel().tolist(), clipped_count) == (expected, expected_clipped_count)


@given(draw_weighted_points(), PARAMETER_SETS)
def test_cluster_points_matches_board_clusterer(rows, parameters):
    table = np.array(rows)
    centres = cluster_points(
        table[:, CENTRE_COORDINATES:], table[:, CENTRE_WEIGHT], table[:, CENTRE_SPREAD], parameters
    )
    assert list(map(tuple, centres.tolist())) == run_clusterer(rows, parameters, Clusterer.find_clusters)


@pytest.mark.parametrize("point_count", [0, 3000])
def test_cluster_points_returns_no_centres_when_total_weight_is_zero(point_count):
    points = np.zeros((point_count, 3))
    assert cluster_points(points, np.zeros(point_count), None, PARAMETERS).shape == (0, 5)
    assert cluster_points(points + ABSENT, None, None, PARAMETERS).shape == (0, 5)


@pytest.mark.parametrize(("incomplete_count", "max_deviation"), [(0, 0.002), (6000, 0.02)])
def test_cluster_points_is_order_independent_when_points_are_condensed(incomplete_count, max_deviation):
    readings = make_blobs([[0.2, 0.3], [0.5, 0.5], [0.8, 0.2]], 30_000, 0.04)
    readings[:incomplete_count, 1] = np.nan
    centres = cluster_points(to_points(readings), None, None, PARAMETERS)
    assert centres[:, CENTRE_WEIGHT] == pytest.approx([10_000] * 3, rel=0.01)
    assert compute_deviation(readings, centres[:, CENTRE_COORDINATES:] / ONE, 0.15) < max_deviation
    assert (cluster_points(to_points(readings[::-1]), None, None, PARAMETERS) == centres).all()


def test_cluster_points_accepts_weights_above_kernel_limit():
    centres = cluster_points([[1000], [7000]], [3 * 10**12, 10**12], None, PARAMETERS)
    assert centres == pytest.approx(np.array([[3e12, 0, 1000], [1e12, 0, 7000]]))


def test_condense_points_preserves_moments():
    rng = np.random.default_rng(0)
    points = rng.integers(0, ONE, (5000, 3), np.uint16)
    weights, spreads = rng.integers(1, 1000, 5000), rng.integers(0, 900, 5000)

    def compute_moments(coordinates, point_weights, point_spreads):
        squares = (coordinates.astype(float) ** 2).sum(axis=1) + point_spreads**2
        return (
            point_weights.sum(),
            *np.average(coordinates, 0, point_weights),
            np.average(squares, 0, point_weights),
        )

    cell_means, cell_weights, cell_spreads = condense_points(points, weights, spreads, 256)
    assert len(cell_means) == 256
    assert compute_moments(cell_means, cell_weights, cell_spreads) == pytest.approx(
        compute_moments(points, weights, spreads), rel=1e-4
    )


def test_memberships_match_worked_example():
    centres = [[1, 0, 0, 0], [1, 0, 300, 400]]
    points = [[0, 0], [100, 0], [100, ABSENT], [ABSENT, 400], [ABSENT, ABSENT]]
    expected = [[1, 0], [20 / 21, 1 / 21], [0.8, 0.2], [0, 1], [np.nan] * 2]
    assert compute_memberships(points, centres, PARAMETERS) == pytest.approx(np.array(expected), nan_ok=True)
    assert compute_memberships(points[2:3], centres, SubfcmParameters(exponent=3000))[0] == pytest.approx(
        [2 / 3, 1 / 3]
    )
    assert find_nearest_centres(points, centres).tolist() == [0, 0, 0, 1, -1]
    assert compute_memberships(points, [], PARAMETERS).shape == (5, 0)
