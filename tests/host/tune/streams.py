"""Synthetic streams, and a plan that has every kind of feature."""

import numpy as np
import pandas as pd

from fuzzymote.features.plan import Plan
from fuzzymote.tune.fitting import fit_distances, fit_input, fit_volatility, make_feature, to_levels
from fuzzymote.tune.stream import to_floats


def make_random_walk(row_count=400, scale=20, seed=0, initial_count=2000):
    """Return `row_count` rows of counts in two channels: a random walk with bursts, and white noise."""
    random = np.random.default_rng(seed)
    walk = np.cumsum(random.normal(size=row_count) * (1 + 3 * (np.arange(row_count) // 50 % 2)))
    values = np.column_stack([walk, random.normal(size=row_count)])
    return np.round(values * scale + initial_count).astype(np.int32)


def make_full_plan(counts, newest=3, width=20, **settings):
    """Fit every kind of feature to `counts`. `newest` and `width` are the first input's sub-window."""
    values = to_floats(counts)
    inputs = tuple(fit_input((name, "°C", 2), column) for name, column in zip("ab", values.T, strict=True))
    levels = np.column_stack(list(map(to_levels, inputs, values.T, strict=True)))
    features = [make_feature("reading", 0, inputs[0]), make_feature("macd", 0, inputs[0])]
    for kind in ("difference", "mean", "spread", "slope", "hurst"):
        features.append(make_feature(kind, 0, inputs[0], newest, width))
        features.append(make_feature(kind, 1, inputs[1], 0, 8 if kind == "hurst" else 2))
    features += [fit_volatility(0, inputs[0], np.diff(levels[:, 0])), *fit_distances(levels, 2)]
    return Plan(inputs=inputs, features=tuple(features), **settings)


def make_labelled_walk(row_count=2400, seed=0):
    """Return a frame of a drifting level and noise, and labels: whether the level exceeds its mean of 12."""
    random = np.random.default_rng(seed)
    level = pd.Series(random.normal(size=row_count).cumsum().round(2))
    frame = pd.DataFrame({"level": level, "noise": random.normal(size=row_count).round(2)})
    return frame, pd.Series(np.where(level > level.rolling(12, min_periods=1).mean(), "high", "low"))
