"""Summarises a site view as sentences (the findings), and as the aggregates that the page tabulates."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from fuzzymote.durations import format_approximate_duration
from fuzzymote.fire.ratings import DISCLAIMER
from fuzzymote.plurals import format_count
from fuzzymote.report.cluster_names import ClusterNamer
from fuzzymote.report.formatting import (
    floor_to_tenth,
    format_date,
    format_datetime,
    format_list,
    format_time_of_day,
    get_danger_class,
)
from fuzzymote.report.snapshot import build_station_states
from fuzzymote.report.survey import SiteView, survey_span
from fuzzymote.site.config import Site
from fuzzymote.site.history.digest_table import FROZEN, NO_DATA, OK, OUT_OF_RANGE, STALE
from fuzzymote.site.history.faults import Fault, get_stale_timeout_s
from fuzzymote.site.store import Store

# Faults form one incident if their starts, and their ends, differ by at most this plus one hop.
_INCIDENT_TOLERANCE_S = 2 * 3600
# A fault is compared with only this many of the latest incidents of its kind.
_MAX_CANDIDATE_INCIDENT_COUNT = 8
_MAX_LISTED_STATION_COUNT = 3
_EXCLUSION_REASONS = {
    FROZEN: "sensor frozen on one value",
    OUT_OF_RANGE: "readings out of range",
    STALE: "stale: no recent reading",
    NO_DATA: "no readings yet",
}


@dataclass
class Incident:
    """A fault of one kind and channel, with all the stations that had it at about the same time."""

    description: str
    start: int
    end: int
    stations: set[str]


class ConditionShare(NamedTuple):
    """A cluster name, and the fraction of all valid station-steps that belong to clusters of that name."""

    name: str
    fraction: float


class _StationFault(NamedTuple):
    station: str
    fault: Fault


def findings(site: Site, store: Store) -> list[str]:
    """Return sentences that summarise the records of `site` in `store`. The first gives the latest state."""
    return build_findings(survey_span(site, store))


def build_findings(view: SiteView) -> list[str]:
    """Return sentences that summarise `view`. The first gives the state at its last step."""
    if not len(view.times):
        return [f"No readings yet from this site's {format_count(len(view.stations), 'station')}."]
    sentence_builders = (
        _describe_latest_step,
        describe_latest_readings,
        _describe_excluded_stations,
        _describe_conditions,
        _describe_peak_danger,
        _describe_classes,
        _describe_incidents,
    )
    return [sentence for build_sentence in sentence_builders if (sentence := build_sentence(view))]


def get_outage_duration_s(view: SiteView) -> int:
    """Return the age of the newest reading in `view` if it is stale, else 0. A simulation is never stale."""
    table = view.table
    if view.status.simulated or not len(table.last_times):
        return 0
    age_s = view.now - int(table.last_times.max())
    return age_s if age_s > get_stale_timeout_s(view.site, int(table.sample_periods_s.max())) else 0


def compute_condition_shares(view: SiteView) -> list[ConditionShare]:
    """Return the share of each cluster name in `view`, in descending order."""
    station_counts: Counter[str] = Counter()
    for clusters in view.clusters:
        for cluster in clusters:
            station_counts[cluster.name] += cluster.station_count
    total_count = station_counts.total()
    return [
        ConditionShare(name, count / total_count) for name, count in station_counts.most_common() if count
    ]


def sum_class_counts(view: SiteView) -> pd.DataFrame:
    """Return the `count` of samples and of `novel` samples by class in `view`, in descending order."""
    classes = view.table.classes
    classes = classes[classes["start"].between(view.start, view.end - 1)]
    return classes.groupby("class")[["count", "novel"]].sum().sort_values("count", ascending=False)


def find_incidents(view: SiteView) -> list[Incident]:
    """Group the faults that overlap `view` into incidents, and return those in descending order of end."""
    incidents_by_description: dict[str, list[Incident]] = defaultdict(list)
    tolerance_s = _INCIDENT_TOLERANCE_S + view.site.hop_s
    for station, fault in sorted(_list_station_faults(view), key=lambda entry: entry.fault.start):
        if fault.end <= view.start or fault.start >= view.end:
            continue
        description = f"{fault.channel or 'all sensors'} {fault.kind}"
        candidates = incidents_by_description[description]
        for incident in reversed(candidates[-_MAX_CANDIDATE_INCIDENT_COUNT:]):
            if fault.start - incident.start <= tolerance_s and abs(fault.end - incident.end) <= tolerance_s:
                incident.stations.add(station)
                incident.end = max(incident.end, fault.end)
                break
        else:
            candidates.append(Incident(description, fault.start, fault.end, {station}))
    incidents = (incident for group in incidents_by_description.values() for incident in group)
    return sorted(incidents, key=lambda incident: -incident.end)


def group_active_faults(view: SiteView) -> dict[str, list[str]]:
    """Map each fault in the status of `view` to the names of the devices that have it, heads first."""
    device_names = defaultdict(list)
    for device in sorted(view.status.devices, key=lambda device: device.role):
        for fault in device.faults:
            device_names[fault].append(device.name)
    return dict(device_names)


def describe_latest_readings(view: SiteView) -> str:
    """List the last samples in `view`. Return "" if too many stations have reported to list them all."""
    if not len(view.times) or np.count_nonzero(view.last_times[-1] >= 0) > _MAX_LISTED_STATION_COUNT:
        return ""
    sentences = []
    for station in build_station_states(view, use_last_sample=True):
        if readings := [
            f"{name} {value:.10g} {view.site.channels[name].unit}".strip()
            for name, value in station.readings.items()
            if value is not None
        ]:
            sentences.append(f"At {station.station}: {', '.join(readings)}.")
    return " ".join(sentences)


def _list_station_faults(view: SiteView) -> list[_StationFault]:
    """List the faults, each extended by one sample period, and a silence for each station that is stale."""
    station_faults = []
    for index, station in enumerate(view.stations):
        period_s = int(view.table.sample_periods_s[index])
        faults = [fault._replace(end=fault.end + period_s) for fault in view.table.faults[station]]
        if view.states[-1, index] == STALE and not any(fault.end >= view.end for fault in faults):
            faults.append(Fault("silent", "", int(view.last_times[-1, index]) + period_s, view.end))
        station_faults += [_StationFault(station, fault) for fault in faults]
    return station_faults


def _describe_latest_step(view: SiteView) -> str:
    site = view.site
    time = view.end if view.end <= view.now else max(int(view.last_times[-1].max()), view.end - site.hop_s)
    outage_s = get_outage_duration_s(view)
    outage_notice = f"No readings for {format_approximate_duration(outage_s)}. " if outage_s else ""
    station_counts = Counter(cluster.name for cluster in view.find_station_clusters(-1) if cluster)
    class_counts = Counter(view.class_names[index] for index in view.class_indices[-1].tolist() if index >= 0)
    clauses = [_describe_cluster_distribution(view, station_counts)] if station_counts else []
    clauses += [f"the commonest class was {name}" for name, _ in class_counts.most_common(1)]
    description = "; ".join(clauses) or "no station had usable readings"
    if not np.isnan(fwi := view.fwi[-1]).all():
        min_class, max_class = get_danger_class(np.nanmin(fwi)), get_danger_class(np.nanmax(fwi))
        description += (
            f". Fire danger: {min_class if min_class == max_class else f'{min_class} to {max_class}'}"
        )
        description += " (provisional)" if view.provisional[-1].any() else ""
    return f"{outage_notice}On {format_date(site, time)} at {format_time_of_day(site, time)} {description}."


def _describe_cluster_distribution(view: SiteView, station_counts: Counter[str]) -> str:
    """Describe the two most frequent cluster names in `station_counts`, with their numbers of stations."""
    has_adjective_names = ClusterNamer(view.site).has_adjective_names

    def format_name(name: str) -> str:
        return format_list(name.split(", "), 9) if has_adjective_names else f"“{name}”"

    total_count = station_counts.total()
    (first_name, first_count), *other_entries = station_counts.most_common()
    clause = f"{'it was' if has_adjective_names else 'the readings were'} {format_name(first_name)}"
    if other_entries:
        second_name, second_count = other_entries[0]
        second_clause = f"{format_name(second_name)} at {second_count:,}"
        return f"{clause} at {first_count:,} of {total_count:,} stations, and {second_clause}"
    if total_count > 1:
        location = "every station" if total_count == len(view.stations) else f"{total_count:,} stations"
        return f"{clause} at {location}"
    return clause


def _describe_excluded_stations(view: SiteView) -> str:
    clauses, sentences = [], []
    for state_code, reason in _EXCLUSION_REASONS.items():
        stations = (view.stations[index] for index in np.flatnonzero(view.states[-1] == state_code))
        if configured_stations := [name for name in stations if name in view.site.devices]:
            clauses.append(f"{format_list(configured_stations)} ({reason})")
    if clauses:
        sentences.append(f"Left off the latest map: {'; '.join(clauses)}.")
    if silent_heads := [
        device.name for device in view.status.devices if device.role == "head" and device.silent
    ]:
        sentences.append(
            f"The area of {format_list(silent_heads)} is stale, as nothing has been heard from there."
        )
    return " ".join(sentences)


def _describe_conditions(view: SiteView) -> str:
    shares = compute_condition_shares(view)
    if len(view.times) < 2 or not shares:
        return ""
    cluster_counts = [
        count
        for clusters in view.clusters
        if (count := sum(cluster.station_count > 0 for cluster in clusters))
    ]
    min_count, max_count = min(cluster_counts), max(cluster_counts)
    count_text = (
        f"{min_count} to {max_count} clusters"
        if min_count < max_count
        else format_count(min_count, "cluster")
    )
    shares_text = ", then ".join(f"“{name}” ({fraction:.0%} of the time)" for name, fraction in shares[:2])
    duration_text = format_approximate_duration(view.end - view.start)
    return (
        f"Over {duration_text} the readings formed {count_text} at a time; the commonest was {shares_text}."
    )


def _describe_peak_danger(view: SiteView) -> str:
    if (days := view.danger.days) is None:
        return ""
    rated_days = days[days["fwi"].notna() & days["noon"].between(view.start, view.end - 1)]
    if rated_days.empty:
        return ""
    peak_day = rated_days.iloc[int(rated_days["fwi"].to_numpy().argmax())]
    fwi = floor_to_tenth(peak_day["fwi"])
    qualifier = ", provisional" if peak_day["provisional"] else ""
    return (
        f"The highest fire danger was {peak_day['danger']} (FWI {fwi}{qualifier}), "
        f"at {peak_day['station']} on {format_date(view.site, int(peak_day['noon']))}. {DISCLAIMER}"
    )


def _describe_classes(view: SiteView) -> str:
    class_counts = sum_class_counts(view)
    if class_counts.empty:
        return ""
    sample_count = int(class_counts["count"].sum())
    share_texts = [f"{name} {count / sample_count:.0%}" for name, count in class_counts["count"].items()]
    sentence = f"The devices classified {format_count(sample_count, 'sample')}: {format_list(share_texts, 5)}"
    if (novel_fraction := class_counts["novel"].sum() / sample_count) >= 0.01:
        sentence += f"; {novel_fraction:.0%} were unlike anything the rules were trained on"
    return f"{sentence}."


def _describe_incidents(view: SiteView) -> str:
    if not (incidents := find_incidents(view)):
        return ""
    largest = max(incidents, key=lambda incident: (incident.end - incident.start) * len(incident.stations))
    affected_stations = {name for incident in incidents for name in incident.stations}
    has_data = view.states != NO_DATA
    fault_fraction = float((has_data & (view.states != OK)).sum()) / max(int(has_data.sum()), 1)
    gap_clause = f", which leave gaps in {fault_fraction:.0%} of the record" if fault_fraction >= 0.01 else ""
    location = (
        min(largest.stations)
        if len(largest.stations) == 1
        else format_count(len(largest.stations), "station")
    )
    return (
        f"{format_count(len(affected_stations), 'station')} had sensor faults{gap_clause}. "
        f"The largest: {largest.description} at {location} "
        f"for {format_approximate_duration(largest.end - largest.start)} "
        f"from {format_datetime(view.site, largest.start)}."
    )
