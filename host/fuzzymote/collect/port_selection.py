"""The ports on which a collector listens by default."""

from collections.abc import Sequence

from fuzzymote.errors import FuzzymoteError
from fuzzymote.site.config import Site
lazy from fuzzymote.hardware.usb_ports import find_ports


def select_ports(
    site: Site, serial_ports: Sequence[str] | None, udp_addresses: Sequence[str] | None
) -> tuple[list[str], list[str]]:
    """Return `serial_ports` and `udp_addresses`, or if both are empty, those that `site` needs."""
    if serial_ports or udp_addresses:
        return list(serial_ports or ()), list(udp_addresses or ())
    links = {site.devices[name].link for name in site.get_members("")}
    usb_ports = find_ports() if "serial" in links else []
    if not usb_ports and "wifi" not in links:
        raise FuzzymoteError(
            "no board is on a USB port; plug it in, or give --serial PORT or --udp HOST:PORT"
        )
    return usb_ports, [str(site.radio.port)] if "wifi" in links else []
