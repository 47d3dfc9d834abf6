"""A site's data as DataFrames, in physical units and UTC. `start` and `end` are site times."""

from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.extensions import ExtensionArray

from fuzzymote.site.config import END_OF_TIME, Site
from fuzzymote.site.history.class_codes import get_class_name
from fuzzymote.site.history.hop_frames import build_digest_frame, read_class_frame
from fuzzymote.site.history.records import History
from fuzzymote.site.history.time_columns import to_utc_times
from fuzzymote.site.labels import Label
from fuzzymote.site.scheme import Scheme, build_scheme
from fuzzymote.site.store import Store
from fuzzymote_math.counts import MISSING
from fuzzymote_math.protocol import readings, records
from fuzzymote_math.subfcm import CENTRE_WEIGHT

# These import numba and scipy, which only `clusters_frame` needs.
lazy from fuzzymote.site.history.merging import allocate_points, to_physical_centres
lazy from fuzzymote.site.history.window_models import read_window_models


class _SampleLayout(NamedTuple):
    """What determines the columns of a sample."""

    scheme: Scheme
    model_id: int
    channel_count: int  # 0 for the classes of a head's joint inputs


def readings_frame(site: Site, store: Store, start: int = 0, end: int = END_OF_TIME) -> pd.DataFrame:
    """Return every sample of `site` in `store` from `start` to `end`: time, station and the channels.

    If a model ran, predicted, confidence (0 to 1) and novel follow; if the site has labels, label does.
    """
    history = History(site, store)
    device_ids: dict[_SampleLayout, list[int]] = defaultdict(list)
    samples: dict[_SampleLayout, list[list[int]]] = defaultdict(list)
    max_hop_s = max((scheme.hop for scheme in store.get_schemes().values()), default=0)
    for record in history.iter_records(records.BATCH_KINDS, start - max_hop_s, end):
        with suppress(ValueError):
            channel_count, model_id, record_samples = readings.decode_readings(record.time, record.body)
            if channel_count == (len(record.scheme.channels) if record.kind == records.READINGS else 0):
                layout = _SampleLayout(record.scheme, model_id, channel_count)
                device_ids[layout] += [record.device_id] * len(record_samples)
                samples[layout] += record_samples
    if samples:
        blocks = [
            _build_sample_rows(history, layout, device_ids[layout], samples[layout]) for layout in samples
        ]
        frame = pd.concat(blocks, ignore_index=True)
    else:
        frame = pd.DataFrame({"time": [], "device": []}, dtype=np.int64)
        frame = frame.assign(**dict.fromkeys(site.channels, np.nan))
    frame = frame[(frame["time"] >= start) & (frame["time"] < end)]
    frame = frame.sort_values(["time", "device"], kind="stable", ignore_index=True)
    if any(layout.channel_count == 0 for layout in samples):
        # A head's joint class and its own reading with the same time form one row.
        frame = frame.groupby(["time", "device"], as_index=False).first()
    if labels := store.get_labels():
        frame["label"] = build_label_column(labels, frame["time"].to_numpy(), frame["device"].to_numpy())
    frame.insert(1, "station", frame.pop("device").map(store.get_station_names(site)).astype("str"))
    return frame.assign(time=to_utc_times(site, frame["time"]))


def digest_frame(site: Site, store: Store, start: int = 0, end: int = END_OF_TIME) -> pd.DataFrame:
    """Return a row for each station of `site` and hop with samples in `store`, from `start` to `end`.

    Samples count whether or not they were forwarded. The columns have two levels:
    ("", start | station | first_time | last_time | count | clipped), and
    (channel, count | sum | min | max | first | last | mean).
    """
    history = History(site, store)
    return build_digest_frame(history, history.read_segments(start, end))


def classes_frame(site: Site, store: Store, start: int = 0, end: int = END_OF_TIME) -> pd.DataFrame:
    """Count the samples of `site` in `store` from `start` to `end`, by hop, station and class.

    The columns are start, station, class, count and novel.
    """
    return read_class_frame(History(site, store), start, end)


def clusters_frame(site: Site, store: Store, start: int = 0, end: int = END_OF_TIME) -> pd.DataFrame:
    """Return the global clusters of `site` in `store`, for the windows that end within (`start`, `end`].

    The columns are start, end, cluster, weight and the clustered channels.
    """
    models = read_window_models(site, store, start, end)
    centres = np.concatenate(
        [allocate_points(0, len(site.clustered_channels)), *(model.centres for model in models)]
    )
    ends = np.array([model.end for model in models for _ in model.numbers], np.int64)
    frame = pd.DataFrame(
        {
            "start": to_utc_times(site, ends - site.window_s),
            "end": to_utc_times(site, ends),
            "cluster": np.array([number for model in models for number in model.numbers], np.int64),
            "weight": centres[:, CENTRE_WEIGHT],
        }
    )
    coordinates = to_physical_centres(build_scheme(site), centres)
    for name, values in zip(site.clustered_channels, coordinates.T, strict=True):
        frame[f"{name}_reading" if name in frame else name] = values.round(site.channels[name].decimals + 2)
    return frame.sort_values(["end", "cluster"], ignore_index=True)


def build_label_column(
    labels: list[Label], times: NDArray[np.int64], device_ids: NDArray[np.int64]
) -> ExtensionArray:
    """Return the class in `labels`, or null, of each sample with the ascending `times` and `device_ids`."""
    column = np.full(len(times), None, object)
    for label in labels:
        rows = slice(*np.searchsorted(times, [label.start, label.end]))
        column[rows][device_ids[rows] == label.device_id] = label.class_name
    return pd.array(column, "str")


def _build_sample_rows(
    history: History, layout: _SampleLayout, device_ids: list[int], samples: list[list[int]]
) -> pd.DataFrame:
    table = np.array(samples, np.int64)
    frame = pd.DataFrame({"time": table[:, readings.SAMPLE_TIME], "device": device_ids})
    for name, conversion in zip(history.site.channels, history.get_conversions(layout.scheme), strict=True):
        frame[name] = np.nan
        if conversion and layout.channel_count:
            counts = table[:, readings.SAMPLE_FIRST_COUNT + conversion.channel_index]
            frame[name] = np.where(counts == MISSING, np.nan, conversion.convert_counts(counts))
    if layout.model_id:
        class_names, class_codes = history.store.get_class_names(), table[:, readings.SAMPLE_CLASS_CODE]
        frame["predicted"] = pd.Series(class_codes).map(
            lambda class_code: get_class_name(class_names, layout.model_id, class_code)
        )
        frame["confidence"] = table[:, readings.SAMPLE_CONFIDENCE] / 100
        frame["novel"] = pd.array((class_codes & readings.NOVEL_BIT) != 0, "boolean")
    return frame
