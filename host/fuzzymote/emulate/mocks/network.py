"""Mock of `network`, with only the station interface."""

from chip_constants import CONNECTED_FLAG, RADIO_ON_FLAG
from emulator_rpc import call_emulator, state
from micropython import const

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

STA_IF = 0
_SCAN_US = const(2200000)


class WLAN:
    """The Wi-Fi station interface."""

    PM_NONE = 0

    def __init__(self, interface: int = STA_IF) -> None:
        pass

    def active(self, is_active: "bool | None" = None) -> bool:
        """Set the radio's power to `is_active` unless that is None, and return whether it is on."""
        if is_active is not None:
            call_emulator("set_radio_power", is_active)
        return bool(state.flags & RADIO_ON_FLAG)

    def config(self, **settings: object) -> None:
        """Apply `channel`, `pm` and `reconnects` from `settings`, and ignore the rest."""
        call_emulator("configure_radio", settings)

    def connect(self, ssid: str, key: str) -> None:
        """Start to connect to the access point. `ssid` and `key` are not checked."""
        call_emulator("connect_wifi")

    def disconnect(self) -> None:
        """Disconnect from the access point."""
        call_emulator("disconnect_wifi")

    def isconnected(self) -> bool:
        """Return whether the station is connected to the access point."""
        return bool(state.flags & CONNECTED_FLAG)

    def scan(self) -> "list[Any]":
        """Return (ssid, bssid, channel, rssi, security, hidden) for each access point in range."""
        call_emulator("wait_for_flags", _SCAN_US, 0)
        return [
            (b"", bytes.fromhex(bssid), 1, rssi, 3, False)
            for bssid, rssi in call_emulator("scan_access_points")
        ]
