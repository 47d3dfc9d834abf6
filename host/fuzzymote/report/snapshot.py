"""The state of each station at the last step of a view, in built-in types."""

import math
from dataclasses import dataclass
from datetime import datetime

from fuzzymote.report.formatting import floor_to_tenth, get_danger_class
from fuzzymote.report.survey import SiteView
from fuzzymote.site.history.digest_table import NO_DATA, OK, STALE, STATE_NAMES


@dataclass
class StationState:
    """One station's values, with None for those that depend on a faulty or stale sensor.

    The field names are the keys of the GeoJSON properties and of the MQTT `state` message.
    """

    station: str
    state: str
    stale: bool
    last_reading: datetime | None
    readings: dict[str, float | None]  # for each channel that the station has reported
    cluster: int | None = None
    conditions: str | None = None
    membership: float | None = None
    predicted: str | None = None
    fwi: float | None = None
    danger: str | None = None
    provisional: bool | None = None
    ffdi: float | None = None
    ffdi_danger: str | None = None


def build_station_states(view: SiteView, use_last_sample: bool = False) -> list[StationState]:
    """Return the state of each station at the last step of `view`.

    A reading is the hop's aggregate or, if `use_last_sample`, its last sample.
    """
    days = view.danger.days
    ffdi_values, ffdi_classes = (
        ([], []) if days is None else (days["ffdi"].tolist(), days["ffdi_danger"].tolist())
    )
    stations = []
    for index, (name, cluster) in enumerate(zip(view.stations, view.find_station_clusters(-1), strict=True)):
        state_code, last_time = view.states[-1, index], int(view.last_times[-1, index])
        station = StationState(
            station=name,
            state=STATE_NAMES[state_code],
            stale=state_code in (STALE, NO_DATA),
            last_reading=view.site.to_datetime(last_time) if last_time >= 0 else None,
            readings=_get_readings(view, index, use_last_sample),
        )
        if cluster:
            station.cluster, station.conditions = cluster.number, cluster.name
            station.membership = round(float(cluster.memberships[index]), 3)
        if (class_index := view.class_indices[-1, index]) >= 0:
            station.predicted = view.class_names[class_index]
        if not math.isnan(fwi := float(view.fwi[-1, index])):
            day_index = view.day_indices[-1, index]
            station.fwi, station.danger = floor_to_tenth(fwi), get_danger_class(fwi)
            station.provisional = bool(view.provisional[-1, index])
            station.ffdi, station.ffdi_danger = (
                floor_to_tenth(ffdi_values[day_index]),
                ffdi_classes[day_index],
            )
        stations.append(station)
    return stations


def _get_readings(view: SiteView, station_index: int, use_last_sample: bool) -> dict[str, float | None]:
    readings: dict[str, float | None] = {}
    for channel_index, (name, channel) in enumerate(view.site.channels.items()):
        array_index = (-1, station_index, channel_index)
        if (state_code := view.channel_states[array_index]) == NO_DATA:
            continue
        if state_code != OK:
            readings[name] = None
        elif use_last_sample:
            last_sample = view.table.statistics["last"][view.row_indices[array_index], channel_index]
            readings[name] = round(float(last_sample), channel.decimals)
        else:
            readings[name] = round(float(view.values[array_index]), channel.decimals + 1)
    return readings
