"""The inputs for comparing the network's clusters with central clustering of every reading."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from fuzzymote.simulate.replay import Replay, count_readings
from fuzzymote.site.config import Site
from fuzzymote.site.history.window_models import read_window_models
from fuzzymote.site.scheme import build_scheme
from fuzzymote.site.store import Store
from fuzzymote_math.counts import MISSING
from fuzzymote_math.subfcm import ABSENT, CENTRE_COORDINATES, ONE

# Central clustering is slow, so a long run is evaluated on evenly spaced windows with this many readings.
_COMPARED_READING_COUNT = 130_000
_MIN_WINDOW_COUNT, _MAX_WINDOW_COUNT = 3, 400


class WindowSample(NamedTuple):
    """A window's `readings` and its global `centres`, scaled to 0..1, in the channels that both have."""

    readings: NDArray[np.float64]
    centres: NDArray[np.float64]


def iter_window_samples(site: Site, store: Store, replay: Replay) -> Iterator[WindowSample]:
    """Yield evenly spaced windows of `site`, with readings from `replay` and centres from `store`."""
    scheme, models = build_scheme(site), read_window_models(site, store)
    if not models:
        return
    readings_per_window = count_readings(replay) * (site.window_s // site.hop_s) / len(models)
    window_count = max(_MIN_WINDOW_COUNT, int(_COMPARED_READING_COUNT / readings_per_window))
    window_count = min(window_count, len(models), _MAX_WINDOW_COUNT)
    sampled_models = [
        models[int((index + 0.5) * len(models) / window_count)] for index in range(window_count)
    ]
    time_ranges = np.array([(model.end - site.window_s, model.end) for model in sampled_models])
    stations = [(counts, np.searchsorted(times, time_ranges).tolist()) for times, counts in replay.values()]
    lows, highs = np.array(scheme.lows), np.array(scheme.highs)
    for index, model in enumerate(sampled_models):
        counts = np.concatenate([counts[slice(*row_ranges[index])] for counts, row_ranges in stations])
        counts = counts[:, list(scheme.clustered)]
        coordinates = model.centres[:, CENTRE_COORDINATES:]
        is_shared = (coordinates != ABSENT).all(axis=0) & (counts != MISSING).any(axis=0)
        readings = np.where(counts == MISSING, np.nan, ((counts - lows) / (highs - lows)).clip(0, 1))
        if is_shared.any() and len(readings := _impute_channels(readings[:, is_shared])):
            yield WindowSample(readings, coordinates[:, is_shared] / ONE)


def _impute_channels(readings: NDArray[np.float64]) -> NDArray[np.float64]:
    """Fill each missing channel of `readings` from the nearest complete reading, as the kernels do."""
    is_missing = np.isnan(readings)
    is_incomplete = is_missing.any(axis=1)
    parts = [complete := readings[~is_incomplete]]
    for pattern in np.unique(is_missing[is_incomplete], axis=0) if len(complete) else ():
        if not pattern.all():
            rows = readings[(is_missing == pattern).all(axis=1)]
            _, nearest_indices = KDTree(complete[:, ~pattern]).query(rows[:, ~pattern])
            parts.append(np.where(pattern, complete[nearest_indices], rows))
    return np.concatenate(parts)
