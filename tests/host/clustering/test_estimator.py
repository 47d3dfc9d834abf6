import doctest

import numpy as np
import pandas as pd
import pytest
import skfuzzy
from sklearn.utils.estimator_checks import check_estimator

from fuzzymote.clustering import estimator
from fuzzymote.clustering.estimator import Subfcm
from tests.math.subfcm_samples import make_blobs

BLOB_MEANS = np.array([[0.2, 0.3], [0.5, 0.8], [0.8, 0.2]])


def sort_centres(centres):
    return centres[np.argsort(centres[:, 0])]


@pytest.mark.filterwarnings("ignore")
def test_estimator_passes_scikit_learn_checks():
    results = check_estimator(Subfcm(radius=0.5), on_fail=None)
    failures = {
        result["check_name"]: result["exception"]
        for result in results
        if result["status"] == "failed" and "at most 8 columns" not in repr(result["exception"])
    }
    assert not failures


def test_docstring_example_passes():
    assert doctest.testmod(estimator) == (0, 2)


def test_estimator_matches_scikit_fuzzy():
    values = make_blobs(BLOB_MEANS, 20_000, 0.05)
    model = Subfcm(0.3, ranges=[(0, 1)] * 2).fit(values)
    memberships = model.transform(values)
    centres, expected = skfuzzy.cmeans(values.T, 3, 2, 1e-4, 100, init=memberships.T.copy())[:2]
    assert model.cluster_centers_ == pytest.approx(centres, abs=0.001)
    assert np.abs(memberships - expected.T).max() < 0.01
    assert (model.labels_ == memberships.argmax(axis=1)).all()


def test_ranges_come_from_argument_quantity_or_values():
    frame = pd.DataFrame({"temp": [10, 20], "air_temp": [20, 50], "rh": [50, 120], "x": [3, 9], "y": [4, 4]})
    model = Subfcm(ranges={"rh": (0, 100)}).fit(frame)
    assert model.ranges_.tolist() == [[-15, 45], [-15, 50], [0, 100], [3, 9], [4, 8]]
    assert model.clipped_.tolist() == [0, 0, 1, 0, 0]


def test_fit_finds_clusters_despite_outliers_and_missing_values():
    values = make_blobs(BLOB_MEANS, 900)
    values[::10, 1], values[1], values[2, 0] = np.nan, np.nan, 9999
    model = Subfcm().fit(values)
    assert sort_centres(model.cluster_centers_) == pytest.approx(BLOB_MEANS, abs=0.01)
    assert model.labels_[1] == -1
    assert model.clipped_.tolist() == [1, 0]


def test_fit_accepts_fractional_weights():
    model = Subfcm(ranges=[(0, 100)]).fit([[10], [14], [90]], sample_weight=[0.3, 0.1, 0])
    assert model.cluster_centers_.tolist() == [[11]]


@pytest.mark.parametrize(
    ("parameters", "values", "message"),
    [
        ({"radius": 0}, [[1]], "radius must be from 0.01 to 1, not 0"),
        ({"exponent": np.nan}, [[1]], "exponent must be from 1.1 to 4, not nan"),
        ({"ranges": [(1, 1)]}, [[1]], "range 1 to 1 must run from a low to a higher"),
        ({"ranges": [(0, 1)]}, [[1, 2]], "1 entries for 2 columns"),
        ({"ranges": {"tmp": (0, 1)}}, pd.DataFrame({"temp": [1]}), "did you mean 'temp'"),
        ({}, [[np.nan]], "no row has a value"),
        ({}, [[1] * 9], "at most 8 columns"),
    ],
)
def test_fit_error_describes_invalid_input(parameters, values, message):
    with pytest.raises(ValueError, match=message):
        Subfcm(**parameters).fit(values)
