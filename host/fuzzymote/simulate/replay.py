"""A site's recording, replayed as its devices' sensors."""

from bisect import bisect_right
from collections.abc import MutableSequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fuzzymote.errors import FuzzymoteError
from fuzzymote.site.config import Site
from fuzzymote.site.history.time_columns import to_site_times
from fuzzymote_math.counts import MAX_COUNT, MISSING

_MIN_START_TIME_S = 600
# Later than any site time.
_NEVER = 1 << 32


class StationSamples(NamedTuple):
    """One station's sample `times`, in site time, and its `counts`, with one column per channel."""

    times: NDArray[np.int64]
    counts: NDArray[np.int32]


# By station name.
type Replay = dict[str, StationSamples]


def load_replay(site: Site) -> Replay:
    """Load the recording of `site`, for the stations that are still in site.toml.

    A channel that is not in the recording is MISSING.
    """
    if not site.recording_path.is_file():
        raise FuzzymoteError(
            f"{site.directory} has no recording; make a site with `fuzzymote init --replay FILE`"
        )
    frame = pd.read_parquet(site.recording_path)
    times = to_site_times(site, frame["time"])
    if times.min() < _MIN_START_TIME_S:
        raise FuzzymoteError(
            "the epoch in site.toml must be at least ten minutes before the recording starts, "
            f"which is at {frame['time'].min().isoformat()}"
        )
    values = frame.reindex(columns=list(site.channels)).to_numpy(np.float64)
    scaled = np.rint(values * [10.0**channel.decimals for channel in site.channels.values()])
    counts = np.where(abs(scaled) <= MAX_COUNT, scaled, MISSING).astype(np.int32)
    row_indices = frame.groupby("station").indices
    replay = {
        name: StationSamples(times[row_indices[name]], counts[row_indices[name]])
        for name in site.devices
        if name in row_indices
    }
    if not replay:
        raise FuzzymoteError(
            "no device in site.toml has the name of a station in the recording, "
            f"such as {next(iter(row_indices), '')!r}"
        )
    return replay


def count_readings(replay: Replay) -> int:
    """Return the number of readings of all stations in `replay`."""
    return sum(len(samples.times) for samples in replay.values())


class ReplaySensors:
    """The firmware's `Sensors`, giving each row of `counts` at exactly its time in `times`."""

    def __init__(self, times: NDArray[np.int64], counts: NDArray[np.int32]) -> None:
        self._times: list[int] = times.tolist()
        self._counts = counts

    def get_next_sample_time_s(self, time_s: int, period_s: int) -> int:
        """Return the first recorded time after `time_s`, regardless of `period_s`."""
        index = bisect_right(self._times, time_s)
        return self._times[index] if index < len(self._times) else _NEVER

    def start_conversions(self) -> int:
        """Return 0: there is no conversion to wait for."""
        return 0

    def read(self, time_s: int | None, counts: MutableSequence[int]) -> int:
        """Fill `counts` with the sample at `time_s` and return 0, or return -1 if there is none."""
        index = bisect_right(self._times, time_s or 0) - 1
        if index < 0 or self._times[index] != time_s:
            return -1
        counts[:] = self._counts[index].tolist()
        return 0

    def read_battery_mv(self) -> int:
        """Return 0: the voltage is unknown."""
        return 0
