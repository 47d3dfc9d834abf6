"""The global model of each window, and the cache that keeps these up to date with the records."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import groupby
from typing import NamedTuple

import msgspec
import numpy as np
from filelock import FileLock

from fuzzymote.site.config import END_OF_TIME, Site
from fuzzymote.site.history.merging import WeightedPoints, allocate_points, compute_window_centres
from fuzzymote.site.history.numbering import assign_cluster_numbers
from fuzzymote.site.history.records import History, SampleSegment
from fuzzymote.site.scheme import build_scheme
from fuzzymote.site.store import MetadataKey, Store
from fuzzymote_math.subfcm import CENTRE_COORDINATES, ONE

# Increment this when a change gives different models for the same records. It invalidates the cache.
_METHOD_VERSION = 1
_BATCH_HOP_COUNT = 48
_STORED_DTYPE = "<i8"


class WindowModel(NamedTuple):
    """The global centres of the window that ends at `end`, and their cluster numbers."""

    end: int
    centres: WeightedPoints
    numbers: list[int]


def refresh_window_models(site: Site, store: Store) -> None:
    """Recompute the windows in `store` that have new records, or all of them if `site` has a new scheme."""
    if store.is_read_only:
        store.shadow_window_cache()
    with nullcontext() if store.is_read_only else FileLock(site.directory / "site.db.models.lock"):
        basis = f"{_METHOD_VERSION}/{build_scheme(site).id}"
        if store.get_metadata(MetadataKey.WINDOW_CACHE_BASIS) != basis:
            store.reset_window_cache(basis)
        cached_id = store.get_metadata(MetadataKey.WINDOW_CACHE_RECORD_ID)
        newest_id = store.get_newest_record_id()
        if newest_id <= cached_id:
            return
        # Read the schemes only now, so that they include that of every record up to `newest_id`.
        history = History(site, store)
        ends = _find_changed_window_ends(site, store, cached_id, newest_id)
        for _, batch in groupby(ends, key=lambda end: end // (site.hop_s * _BATCH_HOP_COUNT)):
            _recompute_windows(history, list(batch))
        if ends:
            _renumber_clusters(site, store, ends[0], ends[-1])
        store.set_metadata(MetadataKey.WINDOW_CACHE_RECORD_ID, newest_id)


def read_window_models(site: Site, store: Store, start: int = 0, end: int = END_OF_TIME) -> list[WindowModel]:
    """Return up-to-date models of the windows of `site` in `store` that end within (`start`, `end`].

    Windows that end after the hop of the last sample are omitted.
    """
    refresh_window_models(site, store)
    _, extent_end = History(site, store).get_extent() or (0, 0)
    return [model for model in _iter_cached_models(site, store, start, min(end, extent_end)) if model.numbers]


def _iter_cached_models(site: Site, store: Store, start: int, end: int) -> Iterator[WindowModel]:
    column_count = CENTRE_COORDINATES + len(site.clustered_channels)
    for window in store.get_windows(start, end):
        centres = np.frombuffer(window.centres_blob, _STORED_DTYPE).reshape(-1, column_count)
        yield WindowModel(window.end, centres, msgspec.json.decode(window.numbers_json))


def _find_changed_window_ends(site: Site, store: Store, after_id: int, last_id: int) -> list[int]:
    hop_s = site.hop_s
    hop_ends = [(index + 1) * hop_s for index in store.get_changed_hop_indices(hop_s, after_id, last_id)]
    return sorted({end for hop_end in hop_ends for end in range(hop_end, hop_end + site.window_s, hop_s)})


def _recompute_windows(history: History, ends: list[int]) -> None:
    site, store = history.site, history.store
    segments_by_hop: dict[int, list[SampleSegment]] = defaultdict(list)
    centres_blobs = {}
    with store.open_transaction(is_write=False):
        for segment in history.read_segments(ends[0] - site.window_s, ends[-1]):
            segments_by_hop[site.get_hop_start(segment.time)].append(segment)
        for end in ends:
            hop_starts = range(end - site.window_s, end, site.hop_s)
            segments = [segment for hop_start in hop_starts for segment in segments_by_hop[hop_start]]
            centres_blobs[end] = (
                compute_window_centres(history, end, segments).astype(_STORED_DTYPE).tobytes()
            )
    store.replace_windows(centres_blobs)


def _renumber_clusters(site: Site, store: Store, first_end: int, last_end: int) -> None:
    """Assign numbers in the windows from `first_end` to `last_end`, and onwards until none changes."""
    previous_end = store.find_previous_window_end(first_end)
    models = _iter_cached_models(site, store, (previous_end or first_end) - 1, END_OF_TIME)
    empty_model = WindowModel(0, allocate_points(0, len(site.clustered_channels)), [])
    previous = next(models) if previous_end else empty_model
    radius = site.clustering.radius * ONE
    numbers_jsons = {}
    for model in models:
        numbers = assign_cluster_numbers(model.centres, previous.centres, previous.numbers, radius)
        if model.end > last_end and numbers == model.numbers:
            break
        numbers_jsons[model.end] = msgspec.json.encode(numbers)
        previous = model._replace(numbers=numbers)
    store.set_cluster_numbers(numbers_jsons)
