import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from fuzzymote.errors import FuzzymoteError
from fuzzymote.features.kernel_rows import build_kernel_rows
from fuzzymote.learn.dataset import Dataset
from fuzzymote.learn.training import compute_rule_inputs, train
from fuzzymote.tune.compare import compute_measures
from fuzzymote.tune.fitting import make_feature
from fuzzymote.tune.kmeans import ITERATION_COUNT, run_kmeans, select_initial_centres
from fuzzymote.tune.problem import OrderedSamples
from fuzzymote.tune.ranking import Candidate
from fuzzymote.tune.search import MAX_SUB_WINDOW_COUNT, SearchSpace
from fuzzymote.tune.settings import TuneSettings
from fuzzymote.tune.stream import Stream
from fuzzymote.tune.transformer import CpsoTransformer
from fuzzymote.tune.tuning import PlanSearch, Tuned, open_thread_pool, tune
from tests.host.learn.samples import FAST_OPTIONS
from tests.host.tune.streams import make_full_plan, make_labelled_walk, make_random_walk

SMALL_SEARCH = {"particles": 6, "iterations": 3, "selection": "cfs"}


def make_dataset(frame, labels):
    return Dataset.from_frame(frame.assign(label=labels), "label")


def test_pipeline_predicts_later_rows_better_than_plain_readings():
    frame, labels = make_labelled_walk()
    transformer = CpsoTransformer(**SMALL_SEARCH)
    pipeline = make_pipeline(transformer, LogisticRegression()).fit(frame[:1600], labels[:1600])
    assert pipeline.score(frame[1600:], labels[1600:]) > 0.9
    assert transformer.tuned_.plain_accuracy < 0.7
    assert transformer.get_feature_names_out()[0].startswith("level minus its mean")
    assert clone(transformer).fit(frame[:1600], labels[:1600]).plan_ == transformer.plan_


@pytest.mark.long
def test_transformer_passes_scikit_learn_estimator_checks():
    order_dependent_checks = dict.fromkeys(
        ["check_methods_sample_order_invariance", "check_methods_subset_invariance"], "rows are a stream"
    )
    check_estimator(
        CpsoTransformer(selection="cfs", particles=2, iterations=1),
        expected_failed_checks=order_dependent_checks,
        on_skip=None,
    )


def test_tune_keeps_plain_readings_when_history_is_uninformative():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(900, 2)).round(2), columns=["a", "b"])
    labels = frame.a > frame.b
    plan = tune(make_dataset(frame, labels), TuneSettings(**SMALL_SEARCH)).plan
    assert plan.feature_names == ["a", "b"]
    model = train(make_dataset(frame.assign(other=1.0), labels), FAST_OPTIONS, plan, score=False).model
    assert model.plan is None and [model_input.name for model_input in model.inputs] == ["a", "b"]
    np.testing.assert_allclose(compute_rule_inputs(make_dataset(frame, 0), plan), frame)


def test_cross_check_rejects_features_that_win_only_on_validation_rows():
    frame, labels = make_labelled_walk(1500)
    labels[:1200] = np.where(frame.noise[:1200] > 0, "high", "low")

    def classify_by_sign(rows, class_count, values):
        """Predict from the sign of the first feature or, for plain readings, of the noise."""
        is_high = values[:, 1 if values.shape[1] == 2 else 0] > 0
        return np.eye(2)[(is_high != (labels[0] == "high")).astype(int)]

    with open_thread_pool() as executor:
        search = PlanSearch(OrderedSamples(make_dataset(frame, labels)), TuneSettings(), executor)
        features = (make_feature("difference", 0, search.problem.inputs[0], 0, 12),)
        finalist = Candidate((12,), "", features, search.pool.build_plan(features))
        search.build_finalists = lambda layouts: [finalist]
        tuned = search.select_plan(Tuned(search.plain_candidate, ""), classify_by_sign, classify_by_sign)
    assert tuned.challenger_accuracy > 0.95 and tuned.plain_accuracy < 0.65
    assert tuned.has_failed_cross_check and tuned.plan.feature_names == ["level", "noise"]


def test_search_is_independent_of_validation_rows():
    frame, labels = make_labelled_walk(800)
    altered_frame, altered_labels = frame.copy(), labels.copy()
    altered_frame[640:], altered_labels[640:] = frame[640:] + 50, labels[640:].to_numpy()[::-1]
    results = []
    with open_thread_pool() as executor:
        for dataset in make_dataset(frame, labels), make_dataset(altered_frame, altered_labels):
            search = PlanSearch(OrderedSamples(dataset), TuneSettings(**SMALL_SEARCH), executor)
            fitness_by_layout = search.search_layouts(search.space, search.compute_fitness).fitness_by_layout
            results.append((fitness_by_layout, search.build_finalists([(3, 9)])))
    assert results[0] == results[1]


@pytest.mark.parametrize(("max_state_bytes", "max_features"), [(16, 1), (48, 2)])
def test_every_finalist_is_within_limits(max_state_bytes, max_features):
    settings = TuneSettings(max_state_bytes=max_state_bytes, max_features=max_features, **SMALL_SEARCH)
    tuned = tune(make_dataset(*make_labelled_walk(600)), settings)
    for candidate in (tuned.best, *tuned.ranking):
        assert candidate.plan.state_bytes <= max_state_bytes and len(candidate.plan.features) <= max_features


@pytest.mark.parametrize("stages", [["Searching"], ["Searching", "Ranking"], ["Ranking"], ["Confirming"]])
def test_tune_returns_best_partial_result_when_interrupted(stages, monkeypatch):
    monkeypatch.setattr("fuzzymote.tune.tuning._DECISIVE_GAIN", 1)

    def interrupt_stage(stage, completed_count, total_count):
        if stage in stages and completed_count == 1:
            raise KeyboardInterrupt

    tuned = tune(make_dataset(*make_labelled_walk(600)), TuneSettings(**SMALL_SEARCH), interrupt_stage)
    assert tuned.is_interrupted
    assert any(name.startswith("level minus its mean") for name in tuned.plan.feature_names)


def test_transformer_fits_interleaved_unsorted_partly_unlabelled_groups():
    tables = []
    for station in range(2):
        frame, labels = make_labelled_walk(500, station)
        times = pd.date_range("2024-01-01", periods=500, freq="5min", tz="UTC")
        tables.append(frame.assign(label=labels.mask(frame.index % 3 == 0), station=station, time=times))
    table = pd.concat(tables).sample(frac=1, random_state=0)
    table.iloc[::40, 0] = np.nan
    transformer = CpsoTransformer(window=12, **SMALL_SEARCH)
    tuned = transformer.fit(table[["level", "noise"]], table.label, table.station, table.time).tuned_
    assert tuned.accuracy > 0.88
    assert (tuned.plan.step_ms, tuned.plan.gap_s) == (300_000, 26 * 300)


@pytest.mark.parametrize("row_count", [10, 25])
def test_transformer_accepts_few_rows_with_constant_or_empty_columns(row_count):
    frame = pd.DataFrame({"constant": 1.0, "empty": np.nan, "x": np.arange(row_count) % 2 * 1e9})
    transformer = CpsoTransformer(particles=2, iterations=1).fit(frame, np.arange(row_count) % 2)
    assert transformer.transform(frame).shape[0] == row_count


@pytest.mark.parametrize(
    ("labels", "settings", "message"),
    [
        ("aaaa", {}, "from 2 to 16 classes"),
        ("abc", {}, "not as many labels"),
        ("abcd", {}, "too few labelled rows"),
        ("abab", {"window": 300}, "window must be from 2 to 256"),
        ("abab", {"selection": "infogain"}, "did you mean 'info-gain'"),
    ],
)
def test_transformer_rejects_invalid_labels_or_settings(labels, settings, message):
    with pytest.raises(FuzzymoteError, match=message):
        CpsoTransformer(**settings).fit([[1], [2], [3], [4]], list(labels))


@given(st.lists(st.floats(0, 1), min_size=6, max_size=6), st.integers(2, 256), st.booleans())
def test_every_position_decodes_to_valid_layout(position, window, has_equal_widths):
    layout = SearchSpace(window, window, has_equal_widths).decode_layout(np.array(position))
    assert sum(layout) == window and min(layout) >= 1 and len(layout) <= MAX_SUB_WINDOW_COUNT
    assert not has_equal_widths or max(layout) - min(layout) <= 1


def test_excerpt_features_equal_full_stream_features():
    counts, row_indices = make_random_walk(9000), np.arange(9000)
    plan = make_full_plan(counts, 200, 56)
    _, rows = build_kernel_rows(counts, row_indices // 2500, None)
    # Each row's class is its index, so `excerpt.classes` locates the scored rows in the stream.
    excerpt = Stream(rows, row_indices).extract_excerpt(row_indices > 100, 500, 2048)
    is_windowed = [feature.kind not in ("macd", "volatility") for feature in plan.features]
    assert len(excerpt.rows) <= 2048 and len(excerpt.scored_indices) == 500
    actual = plan.compute_features(excerpt.rows)[excerpt.scored_indices]
    expected = plan.compute_features(rows)[excerpt.classes]
    assert (actual == expected)[:, is_windowed].all()


def test_kmeans_matches_scikit_learn():
    points = np.random.default_rng(0).normal(size=(500, 3))
    reference = KMeans(5, init=select_initial_centres(points, 5), n_init=1, max_iter=ITERATION_COUNT, tol=0)
    _, centres = run_kmeans(points, 5)
    np.testing.assert_allclose(centres, reference.fit(points).cluster_centers_, atol=1e-4)


def test_measures_match_closed_form_values():
    # Of class 0, 3 are correct and 1 is not; of class 1, 4 are correct and 2 are not.
    probabilities = np.array([0.1, 0.2, 0.3, 0.9, 0.6, 0.7, 0.8, 0.95, 0.15, 0.25])
    actual = compute_measures(
        np.array([0] * 4 + [1] * 6), np.column_stack([1 - probabilities, probabilities])
    )
    expected = {"accuracy": 0.7, "kappa": 0.4, "tpr": 0.7, "fpr": 0.4 / 3 + 0.6 / 4, "precision": 0.72}
    expected |= {"recall": 0.7, "f1": 0.4 * 2 / 3 + 0.6 * 8 / 11, "mcc": 10 / 600**0.5, "roc_area": 16 / 24}
    assert actual == pytest.approx(expected)
