"""Projects the stations onto a plane, and derives the interpolation radius from their spacing."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
lazy from scipy.spatial import KDTree

from fuzzymote.geometry import get_metres_per_degree
from fuzzymote.site.config import Site
from fuzzymote.site.history.digest_table import FloatArray

# For a site with a single distinct position, in degrees or in metres.
_DEFAULT_GEOGRAPHIC_RADIUS_M = 1000
_DEFAULT_LOCAL_RADIUS_M = 10


@dataclass
class Projection:
    """Station positions on a plane. Site coordinates are `origin + positions_m * units_per_metre`."""

    positions_m: FloatArray  # east and north, by station; NaN for a station without a position
    interpolation_radius_m: float  # the distance at which a station's weight and opacity are zero
    origin: tuple[float, float] = (0, 0)
    units_per_metre: tuple[float, float] = (1, 1)
    is_in_degrees: bool = False

    @property
    def has_position(self) -> NDArray[np.bool_]:
        """The mask of the stations that have a position."""
        return ~np.isnan(self.positions_m[:, 0])

    def to_site_coordinates(self, positions_m: FloatArray) -> FloatArray:
        """Convert the rows of `positions_m` to the site's own coordinates."""
        return positions_m * self.units_per_metre + self.origin


def project_stations(site: Site, stations: list[str]) -> Projection:
    """Project the `stations` of `site` from their `lon` and `lat` if any has those, else from `x` and `y`."""
    devices = [site.devices.get(name) for name in stations]
    is_in_degrees = any(device and device.lat is not None for device in devices)
    coordinates = np.full((len(devices), 2), np.nan)
    for index, device in enumerate(devices):
        if device:
            coordinates[index] = (device.lon, device.lat) if is_in_degrees else (device.x, device.y)
    projection = (
        _project_degrees(coordinates) if is_in_degrees else Projection(coordinates, _DEFAULT_LOCAL_RADIUS_M)
    )
    distinct_positions_m = np.unique(projection.positions_m[projection.has_position], axis=0)
    if len(distinct_positions_m) > 1:
        projection.interpolation_radius_m = _compute_interpolation_radius_m(distinct_positions_m)
    return projection


def _project_degrees(coordinates: FloatArray) -> Projection:
    longitudes, latitudes = coordinates[~np.isnan(coordinates[:, 0])].T
    # The circular mean keeps a network that crosses the date line contiguous.
    origin_longitude = float(np.angle(np.exp(1j * np.radians(longitudes)).mean(), deg=True))
    origin_latitude = float(latitudes.mean())
    east_scale, north_scale = get_metres_per_degree(origin_latitude)
    origin, degrees_per_metre = (origin_longitude, origin_latitude), (1 / east_scale, 1 / north_scale)
    positions_m = ((coordinates - origin + 180) % 360 - 180) / degrees_per_metre
    return Projection(
        positions_m, _DEFAULT_GEOGRAPHIC_RADIUS_M, origin, degrees_per_metre, is_in_degrees=True
    )


def _compute_interpolation_radius_m(positions_m: FloatArray) -> float:
    position_count = len(positions_m)
    neighbour_distances_m = KDTree(positions_m).query(positions_m, 2)[0][:, 1]
    extent_m = np.ptp(positions_m, axis=0).max()
    # The spacing of a uniform grid, scaled up so that a dense network is smoothed over more stations.
    min_radius_m = extent_m / np.sqrt(position_count) * np.interp(position_count, (30, 300), (1.1, 2))
    return float(min(max(2.5 * np.median(neighbour_distances_m), min_radius_m), 0.6 * extent_m))
