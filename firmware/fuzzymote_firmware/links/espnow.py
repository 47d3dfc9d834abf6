"""The board's radio and ESP-NOW, shared by the links and the signal-strength sensors."""

import select

import espnow
import network

from fuzzymote_firmware.links.limits import (
    BROADCAST_MAC,
    ESPNOW_CHANNEL_COUNT,
    ESPNOW_HEAD_RING_BYTES,
    ESPNOW_NODE_RING_BYTES,
    ESPNOW_REPLY_TIMEOUT_MS,
    ESPNOW_SILENCE_TIMEOUT_MS,
)
from fuzzymote_math.port import const
from fuzzymote_math.protocol.frames import REPORT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fuzzymote_firmware.links.context import LinkContext

# A discovery frame is one of these bytes, the site's token and a device id. No other frame starts with one.
SEEK = b"\x01"
HERE = b"\x02"
_BEACON = b"\x03"
_DISCOVERY_FRAME_BYTES = const(7)
_MAX_TAG_COUNT = const(32)


def is_discovery_frame(frame: bytes) -> bool:
    """Return whether the first byte of `frame` is below that of every request and reply."""
    return frame[0] < REPORT


class Radio:
    """The ESP-NOW `Medium`. It is powered only while it has users, and counts each wake-up in `context`."""

    scan_channel_count = ESPNOW_CHANNEL_COUNT
    timeout_ms = ESPNOW_REPLY_TIMEOUT_MS

    def __init__(self, context: "LinkContext") -> None:
        self._context = context
        self._token = bytes.fromhex(context.identity["token"])
        self._beacons: dict[bytes, tuple[int, int]] = {}  # the RSSI and the uptime of each tag's last beacon
        self._driver: espnow.ESPNow | None = None
        self._last_receive_ms = 0
        self.users: set[object] = set()
        self.channel = context.identity["channel"]

    # What the sensors use.

    def scan_access_points(self) -> "dict[bytes, int]":
        """Return the dBm of each access point in range, by BSSID, after about 2 s; or raise OSError."""
        try:
            self.add_user("scan")
            return {bssid: rssi for _, bssid, _, rssi, _, _ in self.station.scan()}
        finally:
            self.remove_user("scan")
            self._set_channel(self.channel)

    def send_beacon(self) -> None:
        """Broadcast this device's beacon on its head's channel."""
        self.add_user("beacon")
        self.send_frame(b"", self.build_discovery_frame(_BEACON, self._context.identity["id"]))
        self.remove_user("beacon")

    def start_listening(self) -> None:
        """Keep the radio on, and so the board awake, to receive beacons."""
        self.add_user("listen")

    def stop_listening(self) -> None:
        """Undo `start_listening`, if it was called."""
        self.remove_user("listen")

    def get_beacon_rssi(self, tag_id: int, max_age_ms: int) -> "int | None":
        """Return the dBm of the last beacon from `tag_id`, or None if it is older than `max_age_ms`."""
        rssi, uptime_ms = self._beacons.get(self.build_discovery_frame(_BEACON, tag_id)) or (0, -max_age_ms)
        return rssi if self._context.get_uptime_ms() - uptime_ms < max_age_ms else None

    # What the links and the board use.

    def build_discovery_frame(self, kind: bytes, device_id: int) -> bytes:
        """Return the discovery frame of `kind` for `device_id`."""
        return kind + self._token + device_id.to_bytes(2, "little")

    def add_user(self, user: object) -> None:
        """Keep the radio powered for `user`."""
        if not self.users:
            self._power_on()
        self.users.add(user)

    def remove_user(self, user: object) -> None:
        """Remove `user`, and power the radio off if it was the last."""
        self.users.discard(user)
        if self._driver and not self.users:
            self._context.poller.unregister(self._driver)
            self._driver.active(False)
            self._driver = None
            self.station.active(False)

    def is_ready(self) -> bool:
        """Return True: ESP-NOW needs no association."""
        return True

    def restart_if_silent(self) -> None:
        """Restart ESP-NOW after a long silence, as it is known to stop receiving without an error."""
        if self._driver and self._context.get_uptime_ms() - self._last_receive_ms > ESPNOW_SILENCE_TIMEOUT_MS:
            self._last_receive_ms = self._context.get_uptime_ms()
            self._driver.active(False)
            self._driver.active(True)

    def select_scan_channel(self, home_channel: int, scan_index: int) -> None:
        """Switch to the channel `scan_index` steps after `home_channel`, wrapping around to channel 1."""
        self._set_channel((home_channel + scan_index - 1) % ESPNOW_CHANNEL_COUNT + 1)

    def send_frame(self, mac: bytes, frame: bytes) -> bool:
        """Send `frame` to `mac`, and return whether its radio acknowledged it. An empty `mac` broadcasts.

        The peer is registered for this frame only, so the driver's limit of 20 peers is never reached.
        """
        driver, peer = self._driver, mac or BROADCAST_MAC
        try:
            if driver:
                driver.add_peer(peer)
                try:
                    return driver.send(peer, frame) and bool(mac)
                finally:
                    driver.del_peer(peer)
        except OSError:
            pass
        return False

    def receive_frame(self) -> "tuple[bytes, bytes] | None":
        """Return the sender's MAC address and the next frame, or None. Beacons are recorded, not returned."""
        driver = self._driver
        while driver:
            try:
                mac, frame = driver.recv(0)
            except ValueError:
                break  # an oversized frame has emptied the ring
            if not (mac and frame):
                break
            self._last_receive_ms = self._context.get_uptime_ms()
            if not frame.startswith(_BEACON + self._token):
                return mac, frame
            if len(self._beacons) > _MAX_TAG_COUNT:
                self._beacons.clear()
            rssi, _ = driver.peers_table[mac]
            self._beacons[frame[:_DISCOVERY_FRAME_BYTES]] = rssi, self._last_receive_ms
        return None

    def _power_on(self) -> None:
        context = self._context
        context.radio_wakeup_count += 1
        self.station = station = network.WLAN(network.STA_IF)
        station.active(True)
        # Power saving loses frames, and the driver's own reconnection sweeps the channels indefinitely.
        station.config(pm=station.PM_NONE, reconnects=0)
        if power_dbm := context.identity["txpower"]:
            station.config(txpower=power_dbm)
        self._driver = driver = espnow.ESPNow()
        is_head = context.identity["role"] == "head"
        driver.config(rxbuf=ESPNOW_HEAD_RING_BYTES if is_head else ESPNOW_NODE_RING_BYTES)
        driver.active(True)
        self._last_receive_ms = context.get_uptime_ms()
        context.poller.register(driver, select.POLLIN)
        self._set_channel(self.channel)

    def _set_channel(self, channel: int) -> None:
        self.channel = channel
        try:
            if self._driver and not self.station.isconnected():
                self.station.config(channel=channel)
        except (OSError, RuntimeError):
            pass  # the channel is not allowed in this country, or a join is in progress
