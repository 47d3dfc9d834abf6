"""Digests and class counts as DataFrames with rows by hop and station, in physical units and UTC."""

from collections import defaultdict

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fuzzymote.site.history.class_codes import get_class_name, is_novel
from fuzzymote.site.history.records import History, SampleSegment
from fuzzymote.site.history.time_columns import to_utc_times
from fuzzymote.site.scheme import Scheme
from fuzzymote_math.protocol.digest import STAT_COUNT, STAT_FIRST, STAT_LAST, STAT_MAX, STAT_MIN, STAT_SUM

# The column name of each statistic of a channel, and its index in a digest.
STATISTIC_INDICES = {
    "count": STAT_COUNT,
    "sum": STAT_SUM,
    "min": STAT_MIN,
    "max": STAT_MAX,
    "first": STAT_FIRST,
    "last": STAT_LAST,
}
_KEY_COLUMNS = ("start", "station")
# How the segments of one hop and station are aggregated. Other columns are named after their aggregation.
_AGGREGATIONS = {"first_time": "min", "last_time": "max", "count": "sum", "clipped": "sum"}


def build_digest_frame(history: History, segments: list[SampleSegment]) -> pd.DataFrame:
    """Aggregate `segments` of `history` by hop and station, with the columns of `frames.digest_frame`."""
    site = history.site
    segments_by_scheme: dict[Scheme, list[SampleSegment]] = defaultdict(list)
    for segment in segments:
        segments_by_scheme[segment.scheme].append(segment)
    segments_by_scheme.setdefault(history.scheme, [])
    frame = pd.concat(
        [_build_segment_rows(history, scheme, group) for scheme, group in segments_by_scheme.items()],
        ignore_index=True,
    )
    frame = frame.iloc[np.argsort(frame["", "first_time"].to_numpy(), kind="stable")]
    # Grouping is several times faster with integer column labels than with two levels.
    columns = frame.columns
    aggregations = {
        index: _AGGREGATIONS.get(name, name)
        for index, name in enumerate(columns.get_level_values(1))
        if name not in _KEY_COLUMNS
    }
    key_indices = list(range(len(_KEY_COLUMNS)))
    groups = frame.set_axis(range(len(columns)), axis=1).groupby(key_indices, as_index=False)
    frame = groups.agg(aggregations).set_axis(columns, axis=1)
    for name in site.channels:
        frame[name, "sum"] = frame[name, "sum"].where(frame[name, "count"] > 0)
        frame[name, "mean"] = frame[name, "sum"] / frame[name, "count"]
    for column in ("start", "first_time", "last_time"):
        frame["", column] = to_utc_times(site, frame["", column])
    frame["", "station"] = frame["", "station"].map(history.store.get_station_names(site)).astype("str")
    return frame


def read_class_frame(history: History, start: int, end: int) -> pd.DataFrame:
    """Count the classes in `history` from `start` to `end`, with the columns of `frames.classes_frame`."""
    site, store = history.site, history.store
    station_names, class_names = store.get_station_names(site), store.get_class_names()
    rows = [
        (
            site.get_hop_start(time),
            station_names[device_id],
            get_class_name(class_names, model_id, class_code),
            count,
            count if is_novel(class_code) else 0,
        )
        for device_id, time, class_counts in history.iter_class_counts(start, end)
        for (model_id, class_code), count in class_counts.items()
    ]
    frame = pd.DataFrame(rows, columns=[*_KEY_COLUMNS, "class", "count", "novel"])
    frame = frame.groupby([*_KEY_COLUMNS, "class"], as_index=False).sum()
    return frame.assign(start=to_utc_times(site, frame["start"]))


def _build_segment_rows(history: History, scheme: Scheme, segments: list[SampleSegment]) -> pd.DataFrame:
    """Return a row for each of `segments`, which were recorded under `scheme`."""
    site, digests = history.site, [segment.digest for segment in segments]
    first_times = np.array([segment.time for segment in segments], np.int64)
    columns: dict[tuple[str, str], ArrayLike] = {
        ("", "start"): first_times // site.hop_s * site.hop_s,
        ("", "station"): np.array([segment.device_id for segment in segments], np.int64),
        ("", "first_time"): first_times,
        ("", "last_time"): np.array([digest.last_time_s for digest in digests], np.int64),
        ("", "count"): np.array([digest.sample_count for digest in digests], np.int64),
        ("", "clipped"): np.array([digest.clipped_count for digest in digests], np.int64),
    }
    statistic_count = len(STATISTIC_INDICES)
    channel_stats = np.array([digest.channel_stats for digest in digests], np.int64).reshape(
        -1, len(scheme.channels), statistic_count
    )
    for name, conversion in zip(site.channels, history.get_conversions(scheme), strict=True):
        if conversion:
            stats = channel_stats[:, conversion.channel_index]
            reading_counts = stats[:, STAT_COUNT]
            values = conversion.convert_counts(stats)
            # A sum needs the offset once for each reading, and the conversion added it only once.
            values[:, STAT_SUM] += (reading_counts - 1) * conversion.offset
            values[reading_counts == 0] = np.nan
            values[:, STAT_COUNT] = reading_counts
        else:
            values = np.full((len(segments), statistic_count), np.nan)
            values[:, STAT_COUNT] = 0
        columns |= {(name, statistic): values[:, index] for statistic, index in STATISTIC_INDICES.items()}
    return pd.DataFrame(columns)
