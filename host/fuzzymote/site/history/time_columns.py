"""Conversion between arrays of site times and UTC timestamps."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from fuzzymote.site.config import Site


def to_utc_times(site: Site, times: ArrayLike) -> pd.DatetimeIndex:
    """Convert `times`, in seconds from the epoch of `site`, to UTC timestamps."""
    return pd.to_datetime(np.asarray(times, np.int64) + site.epoch_s, unit="s", utc=True)


def to_site_times(site: Site, timestamps: pd.Series[pd.Timestamp]) -> NDArray[np.int64]:
    """Convert `timestamps`, which are in UTC if naive, to seconds from the epoch of `site`."""
    return timestamps.to_numpy("M8[s]").view(np.int64) - site.epoch_s
