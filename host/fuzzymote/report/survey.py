"""Selects the time steps of a report, and names the clusters at each step."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fuzzymote.errors import FuzzymoteError
from fuzzymote.report.cluster_names import ClusterNamer
from fuzzymote.site.config import END_OF_TIME, Site
from fuzzymote.site.history.digest_table import DigestTable, DigestTableReader
from fuzzymote.site.history.memberships import StepCluster
from fuzzymote.site.history.site_series import SiteSeries, build_site_series
from fuzzymote.site.history.status import read_site_status
from fuzzymote.site.store import Store

MAX_STEP_COUNT = 1500
_MIN_STEP_COUNT = 24
# Limits the page to about 4 MB.
_MAX_VALUE_COUNT = 900_000


@dataclass
class NamedCluster(StepCluster):
    """A cluster at one step, with a name that describes its centre."""

    name: str
    qualifier: str  # distinguishes it from other clusters of that name at the same step; else empty

    @property
    def is_rated(self) -> bool:
        """Whether the cluster has a Fire Weather Index."""
        return not np.isnan(self.fwi)

    @property
    def title(self) -> str:
        """The name, followed by the qualifier if there is one."""
        return f"{self.name} ({self.qualifier})" if self.qualifier else self.name


@dataclass
class SiteView(SiteSeries):
    """The state of every station at each step: the input of the page, the maps and MQTT."""

    clusters: Sequence[Sequence[NamedCluster]]  # by step, sorted by number

    @property
    def end(self) -> int:
        """The site time of the last step."""
        return int(self.times[-1])

    def find_station_clusters(self, step: int) -> list[NamedCluster | None]:
        """Return each station's cluster of highest membership at `step`, or None where it has none."""
        clusters = self.clusters[step]
        if not clusters:
            return [None] * len(self.stations)
        station_memberships = np.column_stack([cluster.memberships for cluster in clusters])
        return [None if np.isnan(row[0]) else clusters[row.argmax()] for row in station_memberships]


def survey_span(
    site: Site, store: Store, start: int = 0, end: int = END_OF_TIME, reader: DigestTableReader | None = None
) -> SiteView:
    """Return a view of `site` at every hop from `start` to `end`, or at every nth if a page cannot hold all.

    `reader` supplies the digests of `store`, and may cache them between calls.
    Raise FuzzymoteError if the site has readings, but none in the span.
    """
    table = (reader or DigestTableReader(start, end)).read(site, store)
    hop_starts = np.concatenate([table.hop_starts, table.classes["start"].to_numpy(np.int64)])
    hop_starts = hop_starts[(hop_starts > table.span_start - site.hop_s) & (hop_starts < end)]
    if table.extent and not len(hop_starts):
        raise FuzzymoteError(f"there are no readings in that span; {_describe_extent(site, table)}")
    times = np.zeros(0, np.int64)
    if len(hop_starts):
        hop_count = (hop_starts.max() - hop_starts.min()) // site.hop_s + 1
        values_per_step = len(table.stations) * (3 * len(site.channels) + 8)
        max_step_count = np.clip(_MAX_VALUE_COUNT // values_per_step, _MIN_STEP_COUNT, MAX_STEP_COUNT)
        stride_s = -(-hop_count // max_step_count) * site.hop_s
        times = np.arange(hop_starts.max() + site.hop_s, hop_starts.min(), -stride_s)[::-1]
    return _name_clusters(build_site_series(site, store, table, times))


def survey_hop(
    site: Site, store: Store, time: int | None = None, reader: DigestTableReader | None = None
) -> SiteView:
    """Return a view of `site` at the one hop that contains `time` or ends at it.

    `time` defaults to now, or to the end of a simulation. `store` and `reader` are as for `survey_span`.
    Raise FuzzymoteError if `time` is before the first reading or in the future.
    """
    reader = reader or (DigestTableReader(max_hop_count=1) if time is None else DigestTableReader(time, time))
    table = reader.read(site, store)
    status = read_site_status(site, store)
    now = site.to_site_time(status.now)
    extent_start, extent_end = table.extent or (END_OF_TIME, 0)
    if time is None:
        time = extent_end if table.extent and (store.is_simulated or now < extent_end + site.hop_s) else now
    elif not extent_start <= time <= max(now, extent_end):
        raise FuzzymoteError(
            f"there is no map of {site.to_datetime(time):%Y-%m-%d %H:%M}; {_describe_extent(site, table)}"
        )
    hop_end = max(-(-time // site.hop_s), min(extent_start, time) // site.hop_s + 1) * site.hop_s
    return _name_clusters(build_site_series(site, store, table, np.array([hop_end]), status))


def _describe_extent(site: Site, table: DigestTable) -> str:
    if not table.extent:
        return "the site has no readings yet"
    start, end = map(site.to_datetime, table.extent)
    return f"the site's readings run from {start:%Y-%m-%d %H:%M} to {end:%Y-%m-%d %H:%M}"


def _name_clusters(series: SiteSeries) -> SiteView:
    namer = ClusterNamer(series.site)
    clusters_by_step = []
    for clusters in series.clusters:
        centres = [cluster.centre for cluster in clusters]
        names = [namer.name_centre(centre) for centre in centres]
        named_clusters = [
            NamedCluster(**vars(cluster), name=name, qualifier=qualifier)
            for cluster, name, qualifier in zip(
                clusters, names, namer.find_qualifiers(centres, names), strict=True
            )
        ]
        clusters_by_step.append(sorted(named_clusters, key=lambda cluster: cluster.number))
    fields: dict[str, Any] = {**vars(series), "clusters": clusters_by_step}
    return SiteView(**fields)
