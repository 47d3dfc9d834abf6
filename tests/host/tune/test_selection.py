import numpy as np
import pytest
from sklearn.metrics import mutual_info_score

from fuzzymote.errors import FuzzymoteError
from fuzzymote.learn.selection import SELECTION_METHODS, select_features, to_bins


def make_table(row_count=1500, column_count=30):
    """Return a table and its classes, which columns 3 and 7 determine. 9 duplicates 3; the rest are noise."""
    random = np.random.default_rng(1)
    table = random.normal(size=(row_count, column_count))
    table[:, 9] = table[:, 3] * 1e6
    return table, 2 * (table[:, 3] > 0) + (table[:, 7] > 0.3)


@pytest.mark.parametrize("method", SELECTION_METHODS)
def test_selection_finds_informative_columns_when_sorted_with_missing_values(method):
    table, classes = make_table()
    table[np.random.default_rng(2).random(table.shape) < 0.05] = np.nan
    table[:, 0], table[:, 1] = 5, np.nan
    order = np.argsort(classes, kind="stable")
    selected = select_features(table[order], classes[order], method, limit=4, seed=3)
    assert 7 in selected and {3, 9} & set(selected)
    assert len(set(selected)) == len(selected) <= 4 and not {0, 1} & set(selected)
    assert selected == select_features(table[order], classes[order], method, limit=4, seed=3)


def test_cfs_selects_no_redundant_or_noise_columns():
    assert sorted(select_features(*make_table(), "cfs", limit=8)) == [3, 7]


def test_information_gain_ranking_matches_scikit_learn():
    table, classes = make_table(column_count=12)
    table[:, 9] = table[:, 3] + table[:, 4]
    gains = [mutual_info_score(bins, classes) for bins in to_bins(table.T)]
    assert select_features(table, classes, "info-gain", limit=12) == np.argsort(gains)[::-1].tolist()


@pytest.mark.parametrize("method", SELECTION_METHODS)
@pytest.mark.parametrize(
    ("table", "classes"),
    [([[1, 2]], ["a"]), ([[1, 2], [1, 3]], ["a", "b"]), ([[1, 2], [4, 3]], [0, 0]), ([[np.nan]] * 2, [0, 1])],
)
def test_selection_returns_one_column_when_table_is_degenerate(method, table, classes):
    assert len(select_features(table, classes, method, limit=1)) == 1


def test_binning_gives_rare_value_separate_bin():
    assert len(set(to_bins(np.array([[0.0] * 3 + [1.0] * 997]))[0])) == 2


def test_selection_suggests_method_when_name_is_unknown():
    with pytest.raises(FuzzymoteError, match="did you mean 'genetic'"):
        select_features([[1]], [0], "genetics")
