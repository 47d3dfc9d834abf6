"""A site's digests and classes as arrays, with their faults marked."""

from dataclasses import dataclass
from datetime import datetime, time

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fuzzymote.site.config import END_OF_TIME, DeviceSection, Site
from fuzzymote.site.history.faults import (
    MAX_FREEZE_TIMEOUT_S,
    ChannelSeries,
    Fault,
    StationSeries,
    find_faults,
)
from fuzzymote.site.history.hop_frames import STATISTIC_INDICES, build_digest_frame, read_class_frame
from fuzzymote.site.history.records import History, SampleSegment
from fuzzymote.site.history.status import sum_health_counters
from fuzzymote.site.history.time_columns import to_site_times
from fuzzymote.site.store import Store
from fuzzymote_math.protocol.frames import NO_MODEL

type FloatArray = NDArray[np.float64]
type IntArray = NDArray[np.int64]

# The state of a station or a channel. Only OK values are drawn on a map.
OK, STALE, FROZEN, OUT_OF_RANGE, NO_DATA = range(5)
STATE_NAMES = ("ok", "stale", "frozen", "out of range", "no data")

_BATCH_DIGEST_COUNT = 10_000
# The margin around a range has at least this many samples of the slowest device.
_MARGIN_SAMPLE_COUNT = 60


@dataclass
class DigestTable:
    """Arrays with a row for each station and hop, sorted in that order. Times are site times."""

    extent: tuple[int, int] | None  # of all the site's readings
    span_start: int  # earlier rows are only context for the later ones
    stations: list[str]
    sample_periods_s: IntArray  # by station
    station_indices: IntArray
    hop_starts: IntArray
    first_times: IntArray
    last_times: IntArray
    statistics: dict[str, FloatArray]  # count, sum, min, max, first and last, each by row and channel
    states: NDArray[np.uint8]  # by row and channel
    faults: dict[str, list[Fault]]
    classes: pd.DataFrame  # start, station (its index), class, count, novel


class DigestTableReader:
    """An incremental reader of the range from `start` to `end`, or of its last `max_hop_count` hops.

    It reads the range, a margin in which to detect a freeze, and each station's last hop before that.
    Fire danger depends on the entire season, so a rated site is read from its first rated day.
    """

    def __init__(self, start: int = 0, end: int = END_OF_TIME, max_hop_count: int = END_OF_TIME) -> None:
        self._start, self._end, self._max_hop_count = start, end, max_hop_count
        self._cache_key: tuple[Site, int] | None = None
        self._newest_record_id = 0
        self._digests = self._classes = pd.DataFrame()

    def read(self, site: Site, store: Store) -> DigestTable:
        """Return the table of `site`, reading from `store` only what has changed since the last call."""
        with store.open_transaction(is_write=False):
            history = History(site, store)
            extent = history.get_extent()
            _, extent_end = extent or (0, 0)
            span_start = max(self._start, extent_end - self._max_hop_count * site.hop_s)
            start, end = _get_required_range(site, span_start, self._end)
            # Editing site.toml or replacing a simulation invalidates the cached rows.
            cache_key = site, store.get_oldest_record_id()
            changed_time: int | None = start - 1
            if cache_key == self._cache_key:
                changed_time = store.find_first_changed_time(self._newest_record_id)
            if changed_time is not None:
                if changed_time < start:
                    self._digests = build_digest_frame(history, _read_preceding_segments(history, start))
                    self._classes = read_class_frame(history, 0, 0)
                self._evict_rows(site.to_datetime(start))
                self._reload_rows(history, max(start, site.get_hop_start(changed_time)), end)
            self._cache_key, self._newest_record_id = cache_key, store.get_newest_record_id()
        return _build_table(site, self._digests, self._classes, extent, span_start)

    def _evict_rows(self, cutoff: datetime) -> None:
        """Drop the rows before `cutoff`, except for the last digest of each station."""
        is_old = self._digests["", "start"] < cutoff
        is_superseded = self._digests["", "station"].where(is_old).duplicated(keep="last")
        self._digests = self._digests[~(is_old & is_superseded)]
        self._classes = self._classes[self._classes["start"] >= cutoff]

    def _reload_rows(self, history: History, start: int, end: int) -> None:
        """Replace the rows from `start` on by the stored ones up to `end`."""
        site, store = history.site, history.store
        cutoff = site.to_datetime(start)
        digest_frames = [self._digests[self._digests["", "start"] < cutoff]]
        class_frames = [self._classes[self._classes["start"] < cutoff]]
        has_models = _has_models(store)
        batch_s = site.hop_s * max(_BATCH_DIGEST_COUNT // max(len(site.devices), 1), 1)
        batch_end = start
        while (record_time := store.find_first_record_time(batch_end, end)) is not None:
            batch_start = site.get_hop_start(record_time)
            batch_end = min(batch_start + batch_s, end)
            digest_frames.append(build_digest_frame(history, history.read_segments(batch_start, batch_end)))
            if has_models:
                class_frames.append(read_class_frame(history, batch_start, batch_end))
        self._digests = pd.concat(digest_frames, ignore_index=True)
        self._classes = pd.concat(class_frames, ignore_index=True)


def _get_required_range(site: Site, start: int, end: int) -> tuple[int, int]:
    """Return the range, aligned to hops, on which the results from `start` to `end` depend."""
    max_period_s = max(map(site.get_sample_period_s, site.devices), default=0)
    margin_s = 2 * MAX_FREEZE_TIMEOUT_S + _MARGIN_SAMPLE_COUNT * max_period_s + 3 * site.hop_s
    if all(site.find_weather_channels().values()):
        first_day = site.fire.since
        season_start = site.to_site_time(datetime.combine(first_day, time(), site.zone)) if first_day else 0
        start = min(start, season_start)
    return site.get_hop_start(max(start - margin_s, 0)), site.get_hop_start(end + margin_s)


def _read_preceding_segments(history: History, start: int) -> list[SampleSegment]:
    """Return the segments of each device's last hop before `start`."""
    site, segments = history.site, []
    for device in site.devices.values():
        if time_range := history.store.get_device_sample_time_range(device.id, start):
            _, last_time = time_range
            segments += history.read_segments(site.get_hop_start(last_time), start, device.id)
    return segments


def _has_models(store: Store) -> bool:
    return bool(store.get_class_names()) or any(
        health.model_id != NO_MODEL for health in sum_health_counters(store).values()
    )


def _is_sampling_node(device: DeviceSection) -> bool:
    """Return whether readings are expected from `device`. A tag that only sends beacons takes none."""
    return device.role == "node" and {sensor.get("type") for sensor in device.sensors} != {"beacon"}


def _build_table(
    site: Site, digests: pd.DataFrame, classes: pd.DataFrame, extent: tuple[int, int] | None, span_start: int
) -> DigestTable:
    reporting_stations = {*digests["", "station"].unique(), *classes["station"].unique()}
    stations = [
        name
        for name, device in site.devices.items()
        if _is_sampling_node(device) or name in reporting_stations
    ]
    stations += sorted(reporting_stations - set(stations))
    station_labels = pd.Index(stations, dtype="str")
    station_indices = station_labels.get_indexer(pd.Index(digests["", "station"])).astype(np.int64)
    hop_starts, first_times, last_times = (
        to_site_times(site, digests["", column]) for column in ("start", "first_time", "last_time")
    )
    order = np.lexsort((hop_starts, station_indices))
    table = DigestTable(
        extent=extent,
        span_start=span_start,
        stations=stations,
        sample_periods_s=np.array(
            [site.get_sample_period_s(name) if name in site.devices else 0 for name in stations], np.int64
        ),
        station_indices=station_indices[order],
        hop_starts=hop_starts[order],
        first_times=first_times[order],
        last_times=last_times[order],
        statistics={
            statistic: digests[[(name, statistic) for name in site.channels]].to_numpy(np.float64)[order]
            for statistic in STATISTIC_INDICES
        },
        states=np.zeros((len(order), len(site.channels)), np.uint8),
        faults={},
        classes=classes.assign(
            start=to_site_times(site, classes["start"]),
            station=station_labels.get_indexer(pd.Index(classes["station"])),
        ),
    )
    _mark_faults(site, table)
    return table


def _mark_faults(site: Site, table: DigestTable) -> None:
    """Fill in `table.faults` and `table.states`."""
    row_offsets = np.searchsorted(table.station_indices, np.arange(len(table.stations) + 1))
    channel_columns = {name: slice(index, index + 1) for index, name in enumerate(site.channels)}
    channel_columns[""] = slice(None)
    for station_index, station in enumerate(table.stations):
        rows = slice(row_offsets[station_index], row_offsets[station_index + 1])
        counts, lows, highs = (table.statistics[name][rows].T.tolist() for name in ("count", "min", "max"))
        channel_series = map(ChannelSeries, counts, lows, highs, strict=True)
        first_times = table.first_times[rows]
        series = StationSeries(
            sample_period_s=int(table.sample_periods_s[station_index]),
            first_times=first_times.tolist(),
            last_times=table.last_times[rows].tolist(),
            channels=dict(zip(site.channels, channel_series, strict=True)),
        )
        table.faults[station] = find_faults(site, series)
        for fault in table.faults[station]:
            if fault.kind != "silent":
                fault_rows = slice(*np.searchsorted(first_times, [fault.start, fault.end + 1]))
                states = table.states[rows][fault_rows, channel_columns[fault.channel]]
                np.maximum(states, STATE_NAMES.index(fault.kind), out=states)
