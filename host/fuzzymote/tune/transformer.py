"""CPSO as a scikit-learn transformer."""

from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from fuzzymote.errors import FuzzymoteError
from fuzzymote.features.kernel_rows import to_seconds
from fuzzymote.learn.dataset import Dataset
from fuzzymote.learn.training import compute_rule_inputs
from fuzzymote.tune.settings import TuneSettings
from fuzzymote.tune.tuning import tune


class CpsoTransformer(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A transformer that finds, then computes, the window features that make a stream predictable.

    Rows are consecutive samples, so never shuffle them. A row's features depend on it and on earlier
    rows of its group, and are exactly a node's. Each call of `transform` starts with an empty history.

    Parameters
    ----------
    window
        W, in samples, from 2 to 256. By default it is searched for.
    selection
        "cfs", "info-gain", "pso" or "genetic"; "auto" searches with CFS and gives the finalists all four.
    max_features, max_state_bytes
        The maximum number of features, and the maximum state that a node must keep between samples.
    particles, iterations, random_state
        The swarm's size, its number of iterations and its seed.

    Attributes
    ----------
    plan_
        The `Plan`, which `save` writes for `fuzzymote train --plan`.
    tuned_
        The search's history, and the validation accuracy with and without the plan.

    References
    ----------
    "Self-Adaptive Pre-Processing Methodology for Big Data Stream Mining in Internet of Things
    Environmental Sensor Monitoring". docs/methods/cpso.md lists the departures from it.

    Examples
    --------
    >>> level = pd.Series(np.random.default_rng(0).normal(size=1000).cumsum().round(2))
    >>> rising = level > level.shift(1)
    >>> cpso = CpsoTransformer(window=2, iterations=2, max_features=1).fit(level.to_frame("level"), rising)
    >>> cpso.tuned_.accuracy > 0.95
    True
    """

    def __init__(
        self,
        window: int | None = TuneSettings.window,
        selection: str = TuneSettings.selection,
        max_features: int = TuneSettings.max_features,
        max_state_bytes: int = TuneSettings.max_state_bytes,
        particles: int = TuneSettings.particles,
        iterations: int = TuneSettings.iterations,
        random_state: int | None = TuneSettings.seed,
    ) -> None:
        self.window = window
        self.selection = selection
        self.max_features = max_features
        self.max_state_bytes = max_state_bytes
        self.particles = particles
        self.iterations = iterations
        self.random_state = random_state

    def fit(
        self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None, times: ArrayLike | None = None
    ) -> Self:
        """Tune a plan that predicts `y` from `X`, which may hold NaN.

        Rows whose `y` is None only fill the windows. `groups` and `times` are as for `transform`.
        """
        if y is None:
            raise ValueError("CpsoTransformer requires y to be passed, but the target y is None")
        parameters = self.get_params()
        settings = TuneSettings(seed=parameters.pop("random_state") or 0, **parameters)
        self.tuned_ = tune(self._build_dataset(X, y, groups, times, reset=True), settings)
        self.plan_ = self.tuned_.plan
        return self

    def transform(
        self, X: ArrayLike, groups: ArrayLike | None = None, times: ArrayLike | None = None
    ) -> NDArray[np.float64]:
        """Return the features of `X` in physical units, with NaN where a reading is missing.

        Each value of `groups` is a separate stream. With `times`, rows are processed in time order.
        """
        check_is_fitted(self)
        return compute_rule_inputs(self._build_dataset(X, None, groups, times, reset=False), self.plan_)

    def fit_transform(
        self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None, times: ArrayLike | None = None
    ) -> NDArray[np.float64]:
        """Call `fit`, then `transform`, with the same `X`, `groups` and `times`."""
        return self.fit(X, y, groups, times).transform(X, groups, times)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[np.object_]:
        """Return the names of the plan's features. `input_features` is ignored."""
        check_is_fitted(self)
        return np.array(self.plan_.feature_names, object)

    def _build_dataset(
        self,
        X: ArrayLike,
        y: ArrayLike | None,
        groups: ArrayLike | None,
        times: ArrayLike | None,
        reset: bool,
    ) -> Dataset:
        values = validate_data(
            self,
            X,
            reset=reset,
            dtype=np.float64,
            ensure_all_finite=False,
            ensure_min_samples=2 if reset else 1,
        )
        for name, column in ("labels", y), ("groups", groups), ("times", times):
            if column is not None and np.asarray(column).shape != (len(values),):
                raise FuzzymoteError(
                    f"there are {len(values)} rows but not as many {name} (shape {np.shape(column)}); "
                    "give one per row"
                )
        default_names = [str(column + 1) for column in range(values.shape[1])]
        return Dataset(
            pd.DataFrame(values, columns=getattr(self, "feature_names_in_", default_names)),
            pd.Series(None if y is None else np.asarray(y), index=range(len(values)), dtype="str"),
            groups=None if groups is None else pd.factorize(pd.Series(groups), use_na_sentinel=False)[0],
            times=None if times is None else pd.Series(pd.to_datetime(to_seconds(times), unit="s", utc=True)),
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.target_tags.required = True
        return tags
