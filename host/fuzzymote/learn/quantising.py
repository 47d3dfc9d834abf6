"""Conversion between readings and the fixed-point counts that a node holds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fuzzymote.errors import FuzzymoteError
from fuzzymote.learn.rulebase import Floats
from fuzzymote.quantities import normalise_unit
from fuzzymote.tables.precision import infer_decimals
from fuzzymote_math.counts import MAX_COUNT, MISSING

type Counts = NDArray[np.int32]
MAX_DECIMALS = 30


class ModelInput(NamedTuple):
    """An input of a model. One count is 10 ** -`decimals` of `unit`."""

    name: str
    unit: str
    decimals: int


def check_unit(name: str, actual_unit: str, expected_unit: str, source: object) -> None:
    """Raise FuzzymoteError if input `name` of `source` has an `actual_unit` other than `expected_unit`.

    An empty unit matches any other.
    """
    actual, expected = (normalise_unit(unit) or unit for unit in (actual_unit, expected_unit))
    if actual_unit and expected_unit and actual != expected:
        raise FuzzymoteError(f"{source} has {name} in {actual_unit}, not {expected_unit}; convert it first")


def compute_counts_per_unit(inputs: Sequence[ModelInput]) -> Floats:
    """Return the number of counts in one unit of each of `inputs`."""
    return np.array([float(10**model_input.decimals) for model_input in inputs])


def to_counts(values: Floats, inputs: Sequence[ModelInput]) -> Counts:
    """Quantise `values`, whose columns are `inputs`. NaN becomes MISSING; counts saturate at MAX_COUNT."""
    with np.errstate(over="ignore"):
        counts = np.rint(np.clip(values * compute_counts_per_unit(inputs), -MAX_COUNT, MAX_COUNT))
    return np.ascontiguousarray(np.where(np.isnan(counts), MISSING, counts), np.int32)


def to_values(counts: Counts, inputs: Sequence[ModelInput]) -> Floats:
    """Convert `counts`, whose columns are `inputs`, to physical units. MISSING becomes NaN."""
    return np.where(counts == MISSING, np.nan, counts / compute_counts_per_unit(inputs))


def select_decimals(column: Floats) -> int:
    """Return the decimals for quantising `column`, of any magnitude. A few outliers do not reduce them."""
    magnitudes = np.abs(column[np.isfinite(column) & (column != 0)])
    if not len(magnitudes):
        return 0
    magnitudes = magnitudes[magnitudes <= 1000 * np.quantile(magnitudes, 0.9, method="lower")]
    leading_zero_count = int(np.clip(-np.log10(magnitudes.max()), 0, MAX_DECIMALS))
    decimals = infer_decimals(magnitudes * 10.0**leading_zero_count) + leading_zero_count
    return int(np.clip(decimals, -MAX_DECIMALS, MAX_DECIMALS))
