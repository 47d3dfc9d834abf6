"""The radio of a virtual board, with the ESP32's limits, and the medium that connects the radios.

No address that a board specifies is contacted: its datagrams for the host go to one loopback port.
"""

import socket
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from random import Random

from fuzzymote.emulate.mocks.chip_constants import (
    CONNECTED_FLAG,
    EADDRINUSE,
    EHOSTUNREACH,
    ENFILE,
    ENOMEM,
    ESPNOW_FLAG,
    FIRST_SOCKET_FLAG,
    RADIO_ON_FLAG,
)
from fuzzymote_firmware.links.limits import (
    BROADCAST_IP,
    BROADCAST_MAC,
    ESPNOW_CHANNEL_COUNT,
    ESPNOW_RING_OVERHEAD_BYTES,
    UDP_QUEUE_FRAME_COUNT,
)
from fuzzymote_math.protocol.frames import MAX_FRAME_BYTES

type Address = tuple[str, int]

_MAX_PEER_COUNT = 20
_MAX_SOCKET_COUNT = 10
# lwIP queues this many packets for a host that does not answer ARP, and then runs out of buffers.
_ARP_QUEUE_PACKET_COUNT = 4
_CONNECT_DURATION_US = 1_600_000
# The fraction of ESP-NOW frames that a connected station receives while it saves power.
_POWER_SAVE_RECEPTION_RATE = 0.1
_FIRST_EPHEMERAL_PORT = 49152
_EPHEMERAL_PORT_COUNT = 16384
_MAX_HOST_DATAGRAM_BYTES = 2048
_BROADCAST_MAC_HEX = BROADCAST_MAC.hex()
_HOST_IP = "198.18.0.1"  # in the range that is reserved for benchmarking
# The ESP32 port's error codes.
_ESPNOW_ERROR_CODE = -12389
_DNS_ERROR_CODE = -202


@dataclass
class VirtualMedium:
    """The radio environment and the access point. The fields from `channel` on may change between steps."""

    get_time_us: Callable[[], int]
    site_port: int  # the port to which boards address the host
    collector_port: int  # the loopback port on which the collector listens
    radios: list[VirtualRadio] = field(default_factory=list)
    random: Random = field(default_factory=Random)
    channel: int = 6  # of the access point
    access_point_up: bool = True
    host_up: bool = True
    loss: float = 0
    access_points: dict[str, int] = field(default_factory=dict)  # dBm by hexadecimal BSSID
    broadcast_count: int = 0  # of ESP-NOW frames
    # How often each of the chip's limits has been exceeded.
    limits_hit: Counter[str] = field(default_factory=Counter)

    def draw_delivery(self) -> bool:
        """Decide at random whether one frame is delivered; return False with probability `loss`."""
        return self.random.random() >= self.loss


@dataclass
class _Socket:
    port: int
    queue: deque[tuple[bytes, Address]] = field(default_factory=deque)
    # After an empty datagram, a socket stays readable and returns no more data.
    is_at_eof: bool = False


def _create_espnow_error(name: str) -> OSError:
    return OSError(_ESPNOW_ERROR_CODE, f"ESP_ERR_ESPNOW_{name}")


class VirtualRadio:
    """One board's Wi-Fi station, ESP-NOW driver and UDP sockets. `on_receive` is called for each new frame.

    The `call_*` methods implement the mocks' calls, and raise the errors of the ESP32 port.
    """

    def __init__(self, medium: VirtualMedium, on_receive: Callable[[], None]) -> None:
        medium.radios.append(self)
        self._medium, self._on_receive = medium, on_receive
        self._number = number = len(medium.radios)
        self._mac = f"02000000{number:04x}"
        self._ip = f"198.19.{number >> 8}.{number & 255}"
        self.wakeup_count = 0
        self.has_sent_to_host = False
        self.host_socket: socket.socket | None = None  # the real socket that reaches the collector
        self._last_ephemeral_port = _FIRST_EPHEMERAL_PORT
        self._connect_time_us: int | None = None  # when the connection in progress completes
        self.reset_state()

    def reset_state(self, is_soft_reset: bool = False) -> None:
        """Close the sockets and stop ESP-NOW. Unless `is_soft_reset`, power the radio off as well."""
        self._sockets: dict[int, _Socket] = {}
        self._host_reply_port = 0
        self.call_reset_espnow(0)
        if not is_soft_reset:
            self.is_on = self._is_power_saving = False
            self._channel = 1
            self._is_reconnect_enabled = True
            self.call_disconnect_wifi()

    def close(self) -> None:
        """Close the socket to the collector."""
        if self.host_socket:
            self.host_socket.close()

    @property
    def is_connected(self) -> bool:
        """Whether the station is connected to the access point. Reading it applies any change that is due."""
        medium = self._medium
        if self._connect_time_us is not None and medium.get_time_us() >= self._connect_time_us:
            if medium.access_point_up:
                self._is_connected, self._channel, self._connect_time_us = True, medium.channel, None
            elif not self._is_reconnect_enabled:
                self._connect_time_us = None
        if self._is_connected and not (medium.access_point_up and medium.channel == self._channel):
            self._is_connected = False
            self._connect_time_us = (
                medium.get_time_us() + _CONNECT_DURATION_US if self._is_reconnect_enabled else None
            )
        return self._is_connected

    def get_status_flags(self) -> int:
        """Return the radio's bits of the chip's status flags."""
        flags = (
            ESPNOW_FLAG * bool(self._ring) + CONNECTED_FLAG * self.is_connected + RADIO_ON_FLAG * self.is_on
        )
        return flags + sum(
            FIRST_SOCKET_FLAG << socket_number
            for socket_number, endpoint in self._sockets.items()
            if endpoint.queue or endpoint.is_at_eof
        )

    def deliver_datagram(self, port: int, data: bytes, sender_address: Address) -> None:
        """Queue `data` from `sender_address` on the socket bound to `port`, unless it is lost or dropped."""
        for endpoint in self._sockets.values():
            if endpoint.port == port and self.is_connected and self._medium.draw_delivery():
                if len(endpoint.queue) == UDP_QUEUE_FRAME_COUNT:
                    self._medium.limits_hit["datagram queue"] += 1
                else:
                    endpoint.queue.append((data, sender_address))
                    self._on_receive()

    def receive_host_replies(self) -> None:
        """Deliver the datagrams that the collector has sent to this board, without blocking."""
        # These mean that no datagram is pending, and that no collector is listening.
        with suppress(BlockingIOError, ConnectionRefusedError):
            while self.host_socket:
                data = self.host_socket.recv(_MAX_HOST_DATAGRAM_BYTES)
                self.deliver_datagram(self._host_reply_port, data, (_HOST_IP, self._medium.site_port))

    # The calls of the `network` mock.

    def call_set_radio_power(self, is_on: bool) -> None:
        """Power the radio on if `is_on`, and otherwise off."""
        if is_on and not self.is_on:
            self.wakeup_count += 1
            self._is_power_saving, self._channel = True, 1
        if not is_on:
            self.call_disconnect_wifi()
        self.is_on = is_on

    def call_configure_radio(self, settings: dict[str, int]) -> None:
        """Apply `channel`, `pm` and `reconnects` from `settings`. Only an idle station can change channel."""
        self._require_power()
        if "channel" in settings and (
            self.is_connected or self._connect_time_us or not 1 <= settings["channel"] <= ESPNOW_CHANNEL_COUNT
        ):
            raise OSError("Wifi Internal Error")
        self._channel = settings.get("channel", self._channel)
        self._is_power_saving = bool(settings.get("pm", self._is_power_saving))
        self._is_reconnect_enabled = bool(settings.get("reconnects", self._is_reconnect_enabled))

    def call_connect_wifi(self) -> None:
        """Start to connect to the access point; raise OSError if connected or already connecting."""
        self._require_power()
        if self.is_connected or self._connect_time_us:
            raise OSError("Wifi Internal Error")
        self._connect_time_us = self._medium.get_time_us() + _CONNECT_DURATION_US

    def call_disconnect_wifi(self) -> None:
        """Disconnect from the access point, or cancel the connection in progress."""
        self._is_connected = False
        self._connect_time_us = None
        self._arp_queue_length = 0

    def call_scan_access_points(self) -> list[tuple[str, int]]:
        """Return each access point's BSSID and dBm. An unconnected radio is left on the last channel."""
        self._require_power()
        self._channel = self._channel if self.is_connected else ESPNOW_CHANNEL_COUNT
        return list(self._medium.access_points.items())

    # The calls of the `espnow` mock.

    def call_reset_espnow(self, ring_bytes: int) -> None:
        """Start ESP-NOW with no peers and an empty ring of `ring_bytes`, or stop it if that is 0."""
        if ring_bytes:
            self._require_power()
        self._ring_bytes = ring_bytes
        self._ring: deque[tuple[bytes, VirtualRadio]] = deque()
        self._peers: set[str] = set()

    def call_add_peer(self, mac: str) -> None:
        """Register the peer `mac`; raise OSError if it is registered or the table is full."""
        if mac in self._peers:
            raise _create_espnow_error("EXIST")
        if len(self._peers) == _MAX_PEER_COUNT:
            self._medium.limits_hit["peers"] += 1
            raise _create_espnow_error("FULL")
        self._peers.add(mac)

    def call_remove_peer(self, mac: str) -> None:
        """Unregister the peer `mac`; raise OSError if it is not registered."""
        if mac not in self._peers:
            raise _create_espnow_error("NOT_FOUND")
        self._peers.remove(mac)

    def call_send_frame(self, mac: str, frame: bytes = b"") -> bool:
        """Send `frame` to the peer `mac`, and return True if it was acknowledged or is a broadcast."""
        if not (self.is_on and self._ring_bytes):
            raise _create_espnow_error("NOT_INIT")
        if mac not in self._peers:
            raise _create_espnow_error("NOT_FOUND")
        if not 0 < len(frame) <= MAX_FRAME_BYTES:
            self._medium.limits_hit["frame size"] += 1
            raise _create_espnow_error("ARG")
        is_acknowledged = is_broadcast = mac == _BROADCAST_MAC_HEX
        self._medium.broadcast_count += is_broadcast
        for radio in self._medium.radios if self._is_tuned() else ():
            if (
                (is_broadcast or mac == radio._mac)
                and radio is not self
                and radio._can_receive(self._channel)
            ):
                is_acknowledged = True
                radio._deliver_frame(frame, self)
        return is_acknowledged

    def call_receive_frame(self) -> tuple[tuple[str, int], bytes]:
        """Remove the oldest frame from the ring; return its sender's MAC address and dBm, and the frame."""
        frame, sender = self._ring.popleft()
        rssi_dbm = max(-95, -45 - 4 * abs(sender._number - self._number))
        return (sender._mac, rssi_dbm), frame

    # The calls of the `socket` mock.

    def call_resolve_host(self, host: str) -> str:
        """Return the IP address of `host`. Every name but the broadcast address resolves to the collector."""
        if host == BROADCAST_IP:
            return host
        if not self.is_connected:
            raise OSError(_DNS_ERROR_CODE)
        return _HOST_IP

    def call_open_socket(self) -> int:
        """Open a socket on an ephemeral port, and return its number; raise ENFILE if none is free."""
        socket_number = min(set(range(_MAX_SOCKET_COUNT + 1)) - set(self._sockets))
        if socket_number == _MAX_SOCKET_COUNT:
            raise OSError(ENFILE)
        port = _FIRST_EPHEMERAL_PORT + (self._last_ephemeral_port + 1) % _EPHEMERAL_PORT_COUNT
        self._sockets[socket_number], self._last_ephemeral_port = _Socket(port), port
        return socket_number

    def call_bind_socket(self, socket_number: int, port: int) -> None:
        """Bind the socket `socket_number` to `port`; raise EADDRINUSE if a socket has that port."""
        if any(endpoint.port == port for endpoint in self._sockets.values()):
            raise OSError(EADDRINUSE)
        self._sockets[socket_number].port = port

    def call_close_socket(self, socket_number: int) -> None:
        """Close the socket `socket_number`."""
        del self._sockets[socket_number]

    def call_send_datagram(self, socket_number: int, ip: str, port: int, data: bytes) -> None:
        """Send `data` from the socket `socket_number` to `ip` and `port`; raise ENOMEM if ARP fails."""
        medium = self._medium
        if not self.is_connected:
            raise OSError(EHOSTUNREACH)
        recipients = [
            radio for radio in medium.radios if ip in (radio._ip, BROADCAST_IP) and radio.is_connected
        ]
        is_for_host = medium.host_up and ip in (_HOST_IP, BROADCAST_IP)
        self._arp_queue_length = 0 if recipients or is_for_host else self._arp_queue_length + 1
        if self._arp_queue_length > _ARP_QUEUE_PACKET_COUNT:
            medium.limits_hit["ENOMEM"] += 1
            raise OSError(ENOMEM)
        source_port = self._sockets[socket_number].port
        for radio in recipients:
            radio.deliver_datagram(port, data, (self._ip, source_port))
        if is_for_host and port == medium.site_port and medium.draw_delivery():
            self._send_to_host(source_port, data)

    def call_receive_datagram(self, socket_number: int, max_bytes: int) -> tuple[Address, bytes]:
        """Return the sender and at most `max_bytes` of the oldest datagram of the socket `socket_number`."""
        endpoint = self._sockets[socket_number]
        data, sender_address = (b"", ("0.0.0.0", 0)) if endpoint.is_at_eof else endpoint.queue.popleft()
        endpoint.is_at_eof = not data
        return sender_address, data[:max_bytes]

    def _send_to_host(self, source_port: int, data: bytes) -> None:
        if not self.host_socket:
            self.host_socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
            self.host_socket.setblocking(False)
            self.host_socket.connect(("127.0.0.1", self._medium.collector_port))
        self._host_reply_port, self.has_sent_to_host = source_port, True
        with suppress(OSError):
            self.host_socket.send(data)

    def _require_power(self) -> None:
        if not self.is_on:
            raise OSError("Wifi Not Started")

    def _is_tuned(self) -> bool:
        """Return False while a connection is in progress, because the radio then sweeps the channels."""
        return self.is_connected or self._connect_time_us is None

    def _can_receive(self, channel: int) -> bool:
        medium = self._medium
        if not (self.is_on and self._is_tuned() and self._channel == channel and medium.draw_delivery()):
            return False
        is_dozing = self._is_connected and self._is_power_saving
        return not is_dozing or medium.random.random() < _POWER_SAVE_RECEPTION_RATE

    def _deliver_frame(self, frame: bytes, sender: VirtualRadio) -> None:
        used_bytes = sum(len(queued_frame) + ESPNOW_RING_OVERHEAD_BYTES for queued_frame, _ in self._ring)
        if used_bytes + len(frame) + ESPNOW_RING_OVERHEAD_BYTES < self._ring_bytes:
            self._ring.append((frame, sender))
            self._on_receive()
        elif self._ring_bytes:
            self._medium.limits_hit["ESP-NOW ring"] += 1
