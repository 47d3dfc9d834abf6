"""Mock of `espnow`."""

from chip_constants import ESPNOW_FLAG
from emulator_rpc import add_cpu_time, call_emulator, state
from micropython import const

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_ACKNOWLEDGED_SEND_US = const(2500)
_UNACKNOWLEDGED_SEND_US = const(25000)


class ESPNow:
    """The ESP-NOW driver."""

    flag = ESPNOW_FLAG
    peers_table: "dict[bytes, list[int]]" = {}  # noqa: RUF012 (the driver is a singleton)
    _ring_bytes = 2970

    def config(self, rxbuf: int) -> None:
        """Set the size of the receive ring to `rxbuf` bytes, from the next activation."""
        self._ring_bytes = rxbuf

    def active(self, is_active: bool) -> None:
        """Start the driver if `is_active`, and otherwise stop it."""
        # The real driver allocates its ring on the Python heap.
        self._ring = bytearray(self._ring_bytes) if is_active else None
        call_emulator("reset_espnow", self._ring_bytes if is_active else 0)

    def add_peer(self, mac: bytes) -> None:
        """Register the peer `mac`."""
        call_emulator("add_peer", mac.hex())

    def del_peer(self, mac: bytes) -> None:
        """Unregister the peer `mac`."""
        call_emulator("remove_peer", mac.hex())

    def send(self, mac: bytes, frame: bytes) -> "Any":
        """Send `frame` to `mac`, and return whether its radio acknowledged it."""
        is_acknowledged = call_emulator("send_frame", mac.hex(), data=frame)
        add_cpu_time(_ACKNOWLEDGED_SEND_US if is_acknowledged else _UNACKNOWLEDGED_SEND_US)
        return is_acknowledged

    def recv(self, timeout_ms: int = 300000) -> "Any":
        """Return the sender's MAC address and the next frame, or (None, None) after `timeout_ms`."""
        if timeout_ms:
            call_emulator("wait_for_flags", timeout_ms * 1000, ESPNOW_FLAG)
        if not state.flags & ESPNOW_FLAG:
            return None, None
        mac, rssi = call_emulator("receive_frame")
        mac = bytes.fromhex(mac)
        self.peers_table[mac] = [rssi, 0]
        return mac, state.data
