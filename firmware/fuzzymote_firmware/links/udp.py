"""The association with a Wi-Fi access point, and UDP through it."""

import select
import socket

from fuzzymote_firmware.links.limits import BROADCAST_IP, UDP_REPLY_TIMEOUT_MS, WIFI_JOIN_INTERVAL_MS
from fuzzymote_math.protocol.frames import MAX_FRAME_BYTES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from fuzzymote_firmware.links.context import LinkContext
    from fuzzymote_firmware.links.espnow import Radio


class WifiConnection:
    """Joins `radio` to the access point whose SSID and password are `credentials`."""

    def __init__(self, context: "LinkContext", radio: "Radio", credentials: "list[str]") -> None:
        self._context = context
        self._credentials = credentials
        self.radio = radio
        self.next_join_uptime_ms = 0

    def maintain_connection(self) -> bool:
        """Return whether the radio is joined. If it is not, start a join when one is due."""
        context, station = self._context, self.radio.station
        if station.isconnected():
            return True
        if context.get_uptime_ms() >= self.next_join_uptime_ms:
            self.next_join_uptime_ms = context.get_uptime_ms() + WIFI_JOIN_INTERVAL_MS
            try:
                station.disconnect()  # connect() fails while an earlier one is in progress
                station.connect(*self._credentials)
            except (OSError, RuntimeError):
                pass
        return False


class UdpMedium:
    """The UDP `Medium`: one socket that sends to `port` or, if `is_server`, is bound to it.

    An address is `ip:port` as bytes.
    """

    scan_channel_count = 1
    timeout_ms = UDP_REPLY_TIMEOUT_MS

    def __init__(
        self, context: "LinkContext", wifi: WifiConnection, port: int, is_server: bool = False
    ) -> None:
        self._context = context
        self._wifi = wifi
        self._port = port
        self._is_server = is_server
        self._socket: socket.socket | None = None
        self._default_address: Any = None  # resolved on first use

    def add_user(self, user: object) -> None:
        """Power the radio on and open the socket for `user`, who is this medium's only user."""
        if not self._socket:
            if not self._wifi.radio.users:
                self._wifi.next_join_uptime_ms = 0
            self._wifi.radio.add_user(self)
            self._open_socket()

    def remove_user(self, user: object) -> None:
        """Close the socket of `user`, and release the radio."""
        self._close_socket()
        self._wifi.radio.remove_user(self)

    def is_ready(self) -> bool:
        """Return whether the radio is joined, starting a join if one is due."""
        return self._wifi.maintain_connection()

    def select_scan_channel(self, home_channel: int, scan_index: int) -> None:
        """Resolve the host's name again, as its address may have changed. A LAN has no channels to select."""
        self._default_address = None

    def send_frame(self, address: bytes, frame: bytes) -> bool:
        """Send `frame` to `address` (if empty, the configured host or else the LAN). Return True."""
        try:
            if address:
                ip, port = address.decode().split(":")
                destination: Any = ip, int(port)
            else:
                destination = self._default_address = self._default_address or self._resolve_default_address()
            if self._socket:
                self._socket.sendto(frame, destination)
        except OSError:
            pass  # ENOMEM in a burst, or no route: the caller waits as for any lost frame
        return True

    def receive_frame(self) -> "tuple[bytes, bytes] | None":
        """Return the sender's address and the next datagram, or None."""
        try:
            if self._socket:
                frame, sender = self._socket.recvfrom(MAX_FRAME_BYTES + 1)
                if frame:
                    return ("%s:%s" % sender[:2]).encode(), frame
                # After an empty datagram, MicroPython treats the socket as permanently closed.
                self._close_socket()
                self._open_socket()
        except OSError:
            pass
        return None

    def _resolve_default_address(self) -> "Any":
        _, _, _, _, address = socket.getaddrinfo(self._context.identity["host"] or BROADCAST_IP, self._port)[
            0
        ]
        return address

    def _open_socket(self) -> None:
        self._socket = endpoint = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        endpoint.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
        endpoint.setblocking(False)
        if self._is_server:
            endpoint.bind(("0.0.0.0", self._port))
        self._context.poller.register(endpoint, select.POLLIN)

    def _close_socket(self) -> None:
        if self._socket:
            self._context.poller.unregister(self._socket)
            self._socket.close()
            self._socket = None
