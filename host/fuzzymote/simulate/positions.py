"""The positions of a site's devices, in metres."""

from statistics import fmean
from typing import NamedTuple

from fuzzymote.geometry import project_to_metres
from fuzzymote.simulate.medium import HOST
from fuzzymote.site.config import Site


class Position(NamedTuple):
    """Metres east and north of an arbitrary origin."""

    x: float
    y: float


def compute_positions(site: Site) -> dict[str, Position]:
    """Return the known positions in `site`, by name. A parent without one is at its members' centroid."""
    positions: dict[str, Position] = {}
    latitude_devices = (device for device in site.devices.values() if device.lat is not None)
    origin = next(((device.lon or 0, device.lat or 0) for device in latitude_devices), None)
    for name, device in site.devices.items():
        if device.x is not None and device.y is not None:
            positions[name] = Position(device.x, device.y)
        elif device.lat is not None and device.lon is not None and origin:
            positions[name] = Position(*project_to_metres(device.lon, device.lat, *origin))
    for parent in (*site.get_members(HOST), HOST):
        members = [positions[member] for member in site.get_members(parent) if member in positions]
        if members and parent not in positions:
            positions[parent] = Position(fmean(x for x, _ in members), fmean(y for _, y in members))
    return positions
