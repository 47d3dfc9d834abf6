"""Writes the map of one hop as GeoJSON, with a point for each station."""

from pathlib import Path
from typing import Any

import msgspec

from fuzzymote.files import write_atomically
from fuzzymote.fire.ratings import DISCLAIMER
from fuzzymote.geometry import build_geojson_feature, encode_geojson
from fuzzymote.report.formatting import floor_to_tenth, get_danger_class
from fuzzymote.report.snapshot import build_station_states
from fuzzymote.report.survey import NamedCluster, SiteView
from fuzzymote.site.config import Site


def write_geojson(view: SiteView, path: Path) -> None:
    """Write the last step of `view` to `path`.

    GeoJSON coordinates are degrees, so a position in metres goes in the properties, with a null geometry.
    """
    site, clusters = view.site, view.clusters[-1]
    interval = {"start": site.to_datetime(view.end - site.hop_s), "end": site.to_datetime(view.end)}
    features = []
    for station_index, station in enumerate(build_station_states(view)):
        properties = interval | msgspec.to_builtins(station)
        device = site.devices.get(station.station)
        longitude, latitude = (device.lon, device.lat) if device else (None, None)
        if device and longitude is None and device.x is not None:
            properties |= {"x": device.x, "y": device.y}
        for cluster in clusters:
            properties[f"membership_{cluster.number}"] = round(float(cluster.memberships[station_index]), 3)
        readings = properties.pop("readings")
        properties |= {
            f"{name}_reading" if name in properties else name: readings.get(name) for name in site.channels
        }
        features.append(build_geojson_feature(longitude, latitude, properties))
    content = encode_geojson(
        features,
        name=site.name,
        **interval,
        simulated=view.status.simulated,
        note=DISCLAIMER if view.danger.channels else "",
        units={name: channel.unit for name, channel in site.channels.items()},
        clusters=[_serialise_cluster(site, cluster) for cluster in clusters],
    )
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def _serialise_cluster(site: Site, cluster: NamedCluster) -> dict[str, Any]:
    return {
        "cluster": cluster.number,
        "name": cluster.title,
        "stations": cluster.station_count,
        "centre": {
            name: round(value, 6) for name, value in zip(site.clustered_channels, cluster.centre, strict=True)
        },
        "fwi": floor_to_tenth(cluster.fwi) if cluster.is_rated else None,
        "danger": get_danger_class(cluster.fwi) if cluster.is_rated else None,
        "provisional": cluster.provisional if cluster.is_rated else None,
    }
