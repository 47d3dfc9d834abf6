"""The readings, state, fire rating, class and clusters of every station at a series of time steps.

An index of -1 means "none". `np.append(array, default)[indices]` maps it to `default`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fuzzymote.site.config import END_OF_TIME, Site
from fuzzymote.site.history.digest_table import NO_DATA, OK, STALE, DigestTable, FloatArray, IntArray
from fuzzymote.site.history.faults import get_stale_timeout_s
from fuzzymote.site.history.memberships import (
    StepCluster,
    build_step_clusters,
    read_step_models,
    scale_readings,
)
from fuzzymote.site.history.ratings import SiteDanger, rate_stations
from fuzzymote.site.history.status import SiteStatus, read_site_status
from fuzzymote.site.scheme import build_scheme
from fuzzymote.site.store import Store

# A noon rating applies until the next one has had time to arrive.
_RATING_VALIDITY_S = 26 * 3600
# The statistic that represents a hop, for the quantities whose mean is meaningless.
_HOP_STATISTICS = {"rain": "sum", "rain_total": "last", "wind_direction": "last"}
# Separates the stations in a combined sort key of station and time.
_STATION_KEY_STRIDE = 4 * END_OF_TIME


@dataclass
class SiteSeries:
    """Arrays by step, station and channel. A step represents the hop that ends at its time."""

    site: Site
    status: SiteStatus
    table: DigestTable
    danger: SiteDanger
    times: IntArray
    row_indices: IntArray  # the row of `table` that each value comes from, or -1
    last_times: IntArray  # of each station's latest sample, or -1
    values: FloatArray  # including faulty ones
    channel_states: NDArray[np.uint8]
    states: NDArray[np.uint8]  # the worst state of a station's channels
    day_indices: IntArray  # the row of `danger.days` that applies, or -1
    fwi: FloatArray  # NaN if unrated, or if the temperature or humidity is not OK
    provisional: NDArray[np.bool_]
    class_names: list[str]
    class_indices: IntArray  # of the most frequent class in the hop, or -1
    clusters: Sequence[Sequence[StepCluster]]  # by step

    @property
    def stations(self) -> list[str]:
        """The names along the station axis."""
        return self.table.stations

    @property
    def now(self) -> int:
        """The current site time, or the end of a simulation."""
        return self.site.to_site_time(self.status.now)

    @property
    def stride_s(self) -> int:
        """The interval between steps: the hop, unless the series is subsampled."""
        return int(self.times[1] - self.times[0]) if len(self.times) > 1 else self.site.hop_s

    @property
    def start(self) -> int:
        """The site time one stride before the first step."""
        return int(self.times[0]) - self.stride_s


def build_site_series(
    site: Site, store: Store, table: DigestTable, times: IntArray, status: SiteStatus | None = None
) -> SiteSeries:
    """Evaluate `table`, the digests of `site`, at `times`, with the window models in `store`.

    `status` is read from `store` if it is None.
    """
    status = status or read_site_status(site, store)
    stale_timeouts_s = np.array(
        [get_stale_timeout_s(site, period_s) for period_s in table.sample_periods_s.tolist()], np.int64
    )
    min_fresh_times = np.minimum(times, site.to_site_time(status.now))[:, None] - stale_timeouts_s
    row_indices, channel_states = _find_channel_rows(site, table, times, min_fresh_times)
    latest_rows = _find_latest_rows(table.station_indices, table.hop_starts, len(table.stations), times)
    shape = (len(times), len(table.stations))
    series = SiteSeries(
        site=site,
        status=status,
        table=table,
        danger=rate_stations(site, table),
        times=times,
        row_indices=row_indices,
        last_times=np.append(table.last_times, -1)[latest_rows],
        values=_gather_values(compute_hop_values(site, table), row_indices),
        channel_states=channel_states,
        states=_combine_channel_states(channel_states, row_indices >= 0),
        day_indices=np.full(shape, -1),
        fwi=np.full(shape, np.nan),
        provisional=np.zeros(shape, bool),
        class_names=sorted(table.classes["class"].unique()),
        class_indices=np.full(shape, -1),
        clusters=[],
    )
    _add_ratings(series)
    _add_classes(series, min_fresh_times)
    _add_clusters(series, store)
    return series


def compute_hop_values(site: Site, table: DigestTable) -> FloatArray:
    """Return the value of each row of `table` and channel of `site`.

    That is the mean, but the sum of rain and the last reading of a quantity that has no mean.
    """
    values = _compute_means(table)
    for channel_index, channel in enumerate(site.channels.values()):
        if statistic := _HOP_STATISTICS.get(channel.quantity):
            values[:, channel_index] = table.statistics[statistic][:, channel_index]
    return values


def _compute_means(table: DigestTable) -> FloatArray:
    return table.statistics["sum"] / np.maximum(table.statistics["count"], 1)


def _find_latest_rows(
    row_stations: IntArray, row_times: IntArray, station_count: int, times: IntArray
) -> IntArray:
    """Return, by step and station, the index of the station's last row before the step's time, or -1.

    The rows are sorted by `row_stations`, then by `row_times`.
    """
    station_indices = np.arange(station_count)
    row_keys = row_stations * _STATION_KEY_STRIDE + row_times
    row_indices = np.searchsorted(row_keys, station_indices * _STATION_KEY_STRIDE + times[:, None]) - 1
    return np.where(np.append(row_stations, -1)[row_indices] == station_indices, row_indices, -1)


def _find_channel_rows(
    site: Site, table: DigestTable, times: IntArray, min_fresh_times: IntArray
) -> tuple[IntArray, NDArray[np.uint8]]:
    """Return, by step, station and channel, the latest row with a fresh reading (or -1) and the state."""
    shape = (len(times), len(table.stations), len(site.channels))
    row_indices, channel_states = np.full(shape, -1), np.full(shape, NO_DATA, np.uint8)
    for channel_index in range(len(site.channels)):
        filled_rows = np.flatnonzero(table.statistics["count"][:, channel_index] > 0)
        latest_filled = _find_latest_rows(
            table.station_indices[filled_rows], table.hop_starts[filled_rows], len(table.stations), times
        )
        latest_rows = np.append(filled_rows, -1)[latest_filled]
        is_fresh = np.append(table.last_times, -END_OF_TIME)[latest_rows] >= min_fresh_times
        row_indices[..., channel_index] = np.where(is_fresh, latest_rows, -1)
        row_states = np.append(table.states[:, channel_index], NO_DATA)[latest_rows]
        channel_states[..., channel_index] = np.where(is_fresh | (latest_rows < 0), row_states, STALE)
    # A device that has been removed from site.toml is not expected to report.
    is_removed = np.array([name not in site.devices for name in table.stations], bool)
    channel_states[(channel_states == STALE) & is_removed[:, None]] = NO_DATA
    return row_indices, channel_states


def _combine_channel_states(
    channel_states: NDArray[np.uint8], is_fresh: NDArray[np.bool_]
) -> NDArray[np.uint8]:
    """Return the worst state of each station's fresh channels. A station is stale only if it has none."""
    worst_states = np.where(is_fresh, channel_states, OK).max(axis=2, initial=OK).astype(np.uint8)
    return np.where(is_fresh.any(axis=2), worst_states, channel_states.min(axis=2, initial=NO_DATA))


def _gather_values(values: FloatArray, row_indices: IntArray) -> FloatArray:
    """Index each channel of `values` by `row_indices`, giving NaN for -1."""
    _, channel_count = values.shape
    padded_values = np.vstack([values, np.full(channel_count, np.nan)])
    return padded_values[row_indices, np.arange(channel_count)]


def _add_ratings(series: SiteSeries) -> None:
    if (days := series.danger.days) is None:
        return
    site = series.site
    station_indices = pd.Index(series.stations).get_indexer(pd.Index(days["station"])).astype(np.int64)
    noons = days["noon"].to_numpy(np.int64)
    order = np.lexsort((noons, station_indices))
    latest_days = np.append(order, -1)[
        _find_latest_rows(station_indices[order], noons[order], len(series.stations), series.times)
    ]
    is_current = series.times[:, None] - np.append(noons, 0)[latest_days] <= _RATING_VALIDITY_S + site.hop_s
    series.day_indices = np.where(is_current, latest_days, -1)
    # Wind and rain may be borrowed, so only the temperature and the humidity must be OK.
    temperature, humidity, _, _ = series.danger.channels
    channel_indices = [list(site.channels).index(name) for name in (temperature, humidity)]
    is_valid = (series.channel_states[..., channel_indices] == OK).all(axis=2)
    series.fwi = np.where(is_valid, np.append(days["fwi"], np.nan)[series.day_indices], np.nan)
    series.provisional = np.append(days["provisional"], False)[series.day_indices] & ~np.isnan(series.fwi)


def _add_classes(series: SiteSeries, min_fresh_times: IntArray) -> None:
    if not series.class_names:
        return
    # In this order, the last row of a station and hop is its most frequent class.
    classes = series.table.classes.sort_values(["station", "start", "count"])
    station_indices, hop_starts = (classes[column].to_numpy(np.int64) for column in ("station", "start"))
    latest_rows = _find_latest_rows(station_indices, hop_starts, len(series.stations), series.times)
    is_fresh = np.append(hop_starts, -END_OF_TIME)[latest_rows] + series.site.hop_s > min_fresh_times
    # A head that classifies its nodes' readings, or a node that sends only classes, has no channel states.
    series.states[is_fresh & (series.states == NO_DATA)] = OK
    class_indices = pd.Index(series.class_names).get_indexer(pd.Index(classes["class"]))
    series.class_indices = np.where(
        is_fresh & (series.states == OK), np.append(class_indices, -1)[latest_rows], -1
    )


def _add_clusters(series: SiteSeries, store: Store) -> None:
    if not len(series.times):
        return
    scheme = build_scheme(series.site)
    channel_indices = list(scheme.clustered)
    means = _gather_values(_compute_means(series.table), series.row_indices)[..., channel_indices]
    is_faulty = ((series.channel_states != OK) & (series.row_indices >= 0))[..., channel_indices].any(axis=2)
    means[is_faulty] = np.nan
    points = scale_readings(scheme, means)
    series.clusters = [
        build_step_clusters(scheme, model, points[step], series.fwi[step], series.provisional[step])
        if model
        else []
        for step, model in enumerate(read_step_models(series.site, store, series.times, series.status))
    ]
