"""Builds the JSON data that the page's scripts draw. Series are indexed by station, then by step."""

from typing import Any

import numpy as np

from fuzzymote.report.formatting import (
    floor_to_tenth,
    format_hop_interval,
    format_hop_unit,
    get_display_decimals,
)
from fuzzymote.report.layers import MAP_STYLE, STATE_STYLES, build_layers, widen_domain
from fuzzymote.report.projection import project_stations
from fuzzymote.report.summary import get_outage_duration_s
from fuzzymote.report.survey import NamedCluster, SiteView
from fuzzymote.site.config import Site
from fuzzymote.site.history.digest_table import NO_DATA, OK, FloatArray
from fuzzymote.site.history.site_series import compute_hop_values

_UNRATED, _SETTLED, _PROVISIONAL = range(3)
# A colour scale covers these quantiles, so that a few outliers do not compress it.
_DOMAIN_QUANTILES = (0.005, 0.995)


def build_payload(view: SiteView) -> dict[str, Any]:
    """Build the page's data from `view`, for encoding by msgspec."""
    site, times = view.site, view.times.tolist()
    projection = project_stations(site, view.stations)
    return {
        "times": times,
        "localTimes": [_to_local_time_s(site, time) for time in times],
        "strideSeconds": view.stride_s,
        "stepLabels": [format_hop_interval(site, time) for time in times],
        "isOutdated": bool(get_outage_duration_s(view)),
        "stations": view.stations,
        "projection": {
            "positions": projection.positions_m.round(2).tolist(),
            "interpolationRadius": projection.interpolation_radius_m,
            "origin": projection.origin,
            "unitsPerMetre": projection.units_per_metre,
            "isInDegrees": projection.is_in_degrees,
        },
        "states": _encode_digits(view.states),
        "channels": [_serialise_channel(view, index) for index in range(len(site.channels))] if times else [],
        "clusteredChannelIndices": [
            index for index, channel in enumerate(site.channels.values()) if channel.clustered
        ],
        "clusters": [[_serialise_cluster(cluster) for cluster in clusters] for clusters in view.clusters],
        "danger": _serialise_danger(view),
        "classIndices": view.class_indices.T.tolist() if view.class_names else None,
        "layers": build_layers(view),
        "mapStyle": MAP_STYLE,
        "stateStyles": [STATE_STYLES[code] for code in range(len(STATE_STYLES))],
        "stateCodes": {"ok": OK, "noData": NO_DATA},
        "ratingCodes": {"unrated": _UNRATED, "provisional": _PROVISIONAL},
    }


def _to_local_time_s(site: Site, time: int) -> float:
    """Return the Unix time of `time` plus its UTC offset, so that formatting it as UTC gives local time."""
    utc_offset = site.to_datetime(time).utcoffset()
    return round(site.epoch.timestamp()) + time + (utc_offset.total_seconds() if utc_offset else 0)


def _encode_digits(codes: np.ndarray) -> list[str]:
    """Encode `codes`, by step and station, as one string per station with one digit per step."""
    return [row.tobytes().decode() for row in np.ascontiguousarray(codes.T, np.uint8) + ord("0")]


def _round_to_integers(values: FloatArray) -> Any:
    """Return `values` as nested lists of integers, with None for NaN."""
    integers = np.rint(np.nan_to_num(values)).astype(np.int64).astype(object)
    integers[np.isnan(values)] = None
    return integers.tolist()


def _serialise_channel(view: SiteView, channel_index: int) -> dict[str, Any]:
    """Serialise the series of channel `channel_index`, in units of the last displayed decimal."""
    name, channel = list(view.site.channels.items())[channel_index]
    is_total = channel.quantity == "rain"
    minima, maxima = _compute_extremes(view, channel_index, is_total)
    decimals = get_display_decimals(channel)
    values, states = view.values[..., channel_index], view.channel_states[..., channel_index]
    valid_values = values[states == OK]
    low, high = np.quantile(valid_values, _DOMAIN_QUANTILES).tolist() if len(valid_values) else channel.range
    return {
        "name": name,
        "unit": channel.unit,
        "hopUnit": format_hop_unit(view.site, channel),
        "isTotal": is_total,
        "decimals": decimals,
        "domain": widen_domain(low, high, 10.0**-decimals),
        "values": _round_to_integers(values.T * 10**decimals),
        "minima": _round_to_integers(minima * 10**decimals),
        "maxima": _round_to_integers(maxima * 10**decimals),
        "states": _encode_digits(states),
    }


def _compute_extremes(view: SiteView, channel_index: int, is_total: bool) -> tuple[FloatArray, FloatArray]:
    """Return the minima and maxima within each step: of hop totals if `is_total`, else of samples."""
    table = view.table
    steps = np.searchsorted(view.times, table.hop_starts, "right")
    is_included = (
        (table.hop_starts >= view.start) & (steps < len(view.times)) & (table.states[:, channel_index] == OK)
    )
    output_indices = (table.station_indices[is_included], steps[is_included])
    if is_total:
        hop_minima = hop_maxima = compute_hop_values(view.site, table)
    else:
        hop_minima, hop_maxima = table.statistics["min"], table.statistics["max"]
    minima, maxima = np.full((2, len(view.stations), len(view.times)), np.nan)
    np.fmin.at(minima, output_indices, hop_minima[is_included, channel_index])
    np.fmax.at(maxima, output_indices, hop_maxima[is_included, channel_index])
    return minima, maxima


def _serialise_cluster(cluster: NamedCluster) -> dict[str, Any]:
    return {
        "number": cluster.number,
        "title": cluster.title,
        "centre": [float(f"{value:.6g}") for value in cluster.centre],
        "membershipPercents": _round_to_integers(100 * cluster.memberships),
        "stationCount": cluster.station_count,
        "fwi": floor_to_tenth(cluster.fwi),
        "isProvisional": cluster.provisional,
    }


def _serialise_danger(view: SiteView) -> dict[str, Any] | None:
    """Serialise the daily ratings that `view` refers to. `dayIndices` holds indices into `days`, or -1."""
    if (days := view.danger.days) is None or not len(view.times):
        return None
    # Appending -1 makes it the first unique value, whether or not the view contains it.
    used_day_indices, inverse_indices = np.unique(np.append(view.day_indices.T, -1), return_inverse=True)
    days = days.iloc[used_day_indices[1:]]
    rating_codes = np.select([np.isnan(view.fwi), view.provisional], [_UNRATED, _PROVISIONAL], _SETTLED)
    return {
        "dayIndices": (inverse_indices[:-1] - 1).reshape(view.day_indices.T.shape).tolist(),
        "ratings": _encode_digits(rating_codes),
        "days": {
            "fwi": list(map(floor_to_tenth, days["fwi"])),
            "ffdi": list(map(floor_to_tenth, days["ffdi"])),
            "ffdiClasses": days["ffdi_danger"].astype(object).fillna("").tolist(),
            "unratedReasons": days["why"].tolist(),
        },
    }
