"""The input rows of the feature kernel, `fuzzymote_math.features.advance`."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

# Lazy, so that loading a model does not import pandas.
lazy import pandas as pd

from fuzzymote_math.counts import MAX_COUNT, MISSING
from fuzzymote_math.features import CLOCK_MASK

# A row holds a restart flag, a time in seconds, then each input's count minus MISSING.
RESTART_COLUMN = 0
TIME_COLUMN = 1
FIRST_COUNT_COLUMN = 2


def build_kernel_rows(
    counts: ArrayLike, groups: ArrayLike | None, times: ArrayLike | None
) -> tuple[NDArray[np.intp], NDArray[np.int32]]:
    """Sort the rows of `counts` by `groups`, then by `times`. Return the sort order and the kernel's rows."""
    table = np.asarray(counts)
    group_ids = np.zeros(len(table), np.intp) if groups is None else pd.factorize(pd.Series(groups))[0]
    times_s = np.zeros(len(table)) if times is None else to_seconds(times)
    order = np.lexsort((times_s, group_ids))
    table = table[order]
    rows = np.empty((len(table), FIRST_COUNT_COLUMN + table.shape[1]), np.int32)
    rows[:, RESTART_COLUMN] = np.diff(group_ids[order], prepend=-2) != 0
    rows[:, TIME_COLUMN] = np.floor(times_s[order]) % (CLOCK_MASK + 1)
    rows[:, FIRST_COUNT_COLUMN:] = (
        np.where((table > MISSING) & (table <= MAX_COUNT), table, MISSING) - MISSING
    )
    return order, rows


def to_seconds(times: ArrayLike) -> NDArray[np.float64]:
    """Convert `times`, dates or numbers, to seconds. A missing time takes that of the previous row."""
    series = pd.Series(times)
    if not pd.api.types.is_numeric_dtype(series):
        series = (pd.to_datetime(series, utc=True) - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    return np.asarray(series.ffill().bfill().fillna(0), np.float64)
