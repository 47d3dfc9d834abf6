"""Feature construction: input scales, GARCH(1,1) and k-means centres, all fitted without labels."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.blas import dtbsv
from scipy.optimize import minimize

from fuzzymote.features.plan import FEATURE_KINDS, KIND_INDICES, Feature, PlanInput
from fuzzymote.tune.kmeans import run_kmeans
from fuzzymote_math.counts import MAX_COUNT
from fuzzymote_math.features import MAX_VALUE

_MAX_LEVEL = 32767
# Later readings may lie this many training ranges from the centre before they are clipped.
_HEADROOM_FACTOR = 6
_STEPS = [digit * 10**power for power in range(5) for digit in (1, 2, 5)]
_MAX_GARCH_ROW_COUNT = 4000
_DISTANCE_GAIN = 80  # converts the kernel's 200ths of a standard deviation to thousandths


def fit_input(description: tuple[str, str, int], counts: NDArray[np.float64]) -> PlanInput:
    """Return an input with the finest levels that cover `counts`, without outliers and with headroom.

    `description` is its name, unit and decimals. Missing counts are NaN.
    """
    valid_counts = counts[~np.isnan(counts)]
    if len(valid_counts) == 0:
        return PlanInput(*description)
    low, high = np.quantile(valid_counts, [0.001, 0.999])
    if low == high:
        low, high = valid_counts.min(), valid_counts.max()
    step = next(step for step in _STEPS if step * _MAX_LEVEL >= _HEADROOM_FACTOR * (high - low))
    max_centre = MAX_COUNT - 5 * (MAX_VALUE >> 4)
    centre = int(np.clip((low + high) / 2, -max_centre, max_centre) / step) * step
    return PlanInput(*description, centre=centre, step=step)


def to_levels(plan_input: PlanInput, counts: NDArray[np.float64]) -> NDArray[np.float64]:
    """Convert `counts` to the levels of `plan_input`, rounded and clipped as in the kernel."""
    return np.clip(np.floor((counts - plan_input.centre) / plan_input.step + 0.5), -_MAX_LEVEL, _MAX_LEVEL)


def make_feature(
    kind: str, input_index: int, plan_input: PlanInput, newest: int = 0, width: int = 0
) -> Feature:
    """Make a feature of a `kind` that needs no fitting, over the sub-window given by `newest` and `width`.

    It has the unit of `plan_input`, which is at `input_index`, and one more decimal than its levels.
    """
    if kind == "reading":
        return Feature(kind, input_index)
    if kind == "hurst":
        return Feature(kind, input_index, newest, width, parameters=(round(2048 * math.log2(width / 2)),))
    leading_digit = int(str(plan_input.step)[0])
    centre = plan_input.centre // plan_input.step if kind == "mean" else 0
    can_add_decimal = 10 * leading_digit * (abs(centre) + (MAX_VALUE >> 4)) <= MAX_COUNT
    gain = 10 * leading_digit if can_add_decimal else leading_digit
    return Feature(kind, input_index, newest, width, gain, centre * gain)


def make_reading_features(inputs: tuple[PlanInput, ...]) -> list[Feature]:
    """Make a `reading` feature for each of `inputs`."""
    return [make_feature("reading", index, plan_input) for index, plan_input in enumerate(inputs)]


def fit_volatility(input_index: int, plan_input: PlanInput, changes: NDArray[np.float64]) -> Feature:
    """Fit GARCH(1,1) to `changes`, the first differences of the levels of `plan_input` at `input_index`.

    The fit maximises the Gaussian likelihood (eq. 2).
    """
    changes = changes[~np.isnan(changes)][-_MAX_GARCH_ROW_COUNT:]
    variance = float(np.mean(changes**2)) if changes.any() else 1.0
    squares = changes**2 / variance

    def compute_negative_log_likelihood(estimate: NDArray[np.float64]) -> float:
        persistence, alpha_share = estimate
        alpha, beta = persistence * alpha_share, persistence * (1 - alpha_share)
        innovations = np.r_[1, 1 - persistence + alpha * squares[:-1]]
        # Solves f[t] = innovations[t] + beta f[t-1] as a banded system; scipy.signal is slow to import.
        forecast = dtbsv(1, np.full((len(innovations), 2), -beta).T, innovations, lower=1, diag=1)[1:]
        return float(np.mean(np.log(forecast) + squares[1:] / forecast))

    persistence, alpha_share = 0.9, 0.1
    if len(squares) > 50:
        persistence, alpha_share = minimize(
            compute_negative_log_likelihood, [persistence, alpha_share], bounds=[(0.05, 0.995), (0.02, 0.98)]
        ).x
    # The kernel works in sixteenths of a level, shifted right until the RMS change is at most 512.
    shift = int(np.clip(math.ceil(math.log2(16 * math.sqrt(variance) / 512)), 0, 7))
    initial_variance = 256 * variance / 4**shift
    omega = initial_variance * (1 - persistence)
    alpha, beta = 1024 * persistence * np.array([alpha_share, 1 - alpha_share])
    limits = FEATURE_KINDS[KIND_INDICES["volatility"]].parameter_limits
    parameters = np.clip(np.round((shift + 1, initial_variance, omega, alpha, beta)), 1, limits)
    gain = make_feature("volatility", input_index, plan_input).gain
    return Feature("volatility", input_index, 1, 1, gain, 0, tuple(parameters.astype(int).tolist()))


def fit_distances(levels: NDArray[np.float64], centre_count: int) -> list[Feature]:
    """Make distances to `centre_count` k-means centres of the standardised `levels` (eq. 7).

    Return no features if fewer than half of the rows, or than `centre_count`, are complete.
    """
    complete_rows = levels[~np.isnan(levels).any(axis=1)]
    if len(complete_rows) < max(centre_count, len(levels) // 2):
        return []
    mean, deviation = complete_rows.mean(axis=0), np.maximum(complete_rows.std(axis=0), 1 / 16)
    _, standardised_centres = run_kmeans((complete_rows - mean) / deviation, centre_count)
    features = []
    for centre in sorted((standardised_centres * deviation + mean).tolist()):
        pairs = np.round(16 * np.column_stack([np.add(centre, _MAX_LEVEL + 1), deviation])).astype(int)
        features.append(Feature("distance", gain=_DISTANCE_GAIN, parameters=tuple(pairs.ravel().tolist())))
    return features
