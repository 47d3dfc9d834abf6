"""Geographic coordinates: conversion to metres, and GeoJSON."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

# One degree of a great circle, for the Earth's mean radius of 6,371 km.
_METRES_PER_DEGREE = 111_195
# Keeps the east scale invertible at the poles.
_MIN_LATITUDE_COSINE = 0.01


def get_metres_per_degree(latitude: float) -> tuple[float, float]:
    """Return the metres in one degree of longitude and in one degree of latitude, at `latitude`."""
    cosine = max(math.cos(math.radians(latitude)), _MIN_LATITUDE_COSINE)
    return _METRES_PER_DEGREE * cosine, _METRES_PER_DEGREE


def project_to_metres(
    longitude: float, latitude: float, origin_longitude: float, origin_latitude: float
) -> tuple[float, float]:
    """Return the metres east and north of the point (`longitude`, `latitude`) from the origin.

    The projection is equirectangular. Longitudes are compared by the shorter arc, across the date line too.
    """
    east_scale, north_scale = get_metres_per_degree(origin_latitude)
    east_degrees = (longitude - origin_longitude + 180) % 360 - 180
    return east_degrees * east_scale, (latitude - origin_latitude) * north_scale


def build_geojson_feature(
    longitude: float | None, latitude: float | None, properties: Mapping[str, Any]
) -> dict[str, Any]:
    """Build a point feature with `properties`. Its geometry is null if `longitude` is None."""
    geometry = None
    if longitude is not None:
        geometry = {"type": "Point", "coordinates": [longitude - 360 * (longitude > 180), latitude]}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def encode_geojson(features: Iterable[Mapping[str, Any]], **members: object) -> bytes:
    """Encode `features` as a feature collection that has the additional top-level `members`."""
    return msgspec.json.encode({"type": "FeatureCollection", **members, "features": list(features)})
