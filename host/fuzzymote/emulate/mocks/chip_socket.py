"""Mock of `socket`: non-blocking UDP, with the ESP32 port's (ip, port) addresses."""

from chip_constants import EAGAIN, FIRST_SOCKET_FLAG
from emulator_rpc import call_emulator, state
from micropython import const

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

AF_INET = SOCK_DGRAM = 2
SOL_SOCKET, SO_BROADCAST = 4095, 32
# A datagram must fit the buffer for the emulator's response.
_MAX_DATAGRAM_BYTES = const(500)


def getaddrinfo(host: str, port: int) -> "Any":
    """Return the virtual address of `host` and `port`. No name server is contacted."""
    return [(AF_INET, 1, 0, host, (call_emulator("resolve_host", host), port))]


class socket:
    """A non-blocking UDP socket."""

    def __init__(self, family: int, kind: int) -> None:
        self._number = call_emulator("open_socket")
        self.flag = FIRST_SOCKET_FLAG << self._number

    def setsockopt(self, level: int, option: int, value: int) -> None:
        """Ignore `level`, `option` and `value`: broadcasts are always allowed."""

    def setblocking(self, blocking: bool) -> None:
        """Raise NotImplementedError if `blocking` is true."""
        if blocking:
            raise NotImplementedError("setblocking(True) is not supported on a virtual board")

    def bind(self, address: "tuple[str, int]") -> None:
        """Bind the socket to the port of `address`."""
        _, port = address
        call_emulator("bind_socket", self._number, port)

    def sendto(self, data: bytes, address: "tuple[str, int]") -> int:
        """Send `data` to `address`, and return its length."""
        call_emulator("send_datagram", self._number, *address, data=data)
        return len(data)

    def recvfrom(self, size: int) -> "tuple[bytes, Any]":
        """Return at most `size` bytes of the next datagram, and its sender; raise EAGAIN if there is none."""
        if not state.flags & self.flag:
            raise OSError(EAGAIN)
        sender_address = call_emulator("receive_datagram", self._number, min(size, _MAX_DATAGRAM_BYTES))
        return state.data, tuple(sender_address)

    def close(self) -> None:
        """Close the socket."""
        call_emulator("close_socket", self._number)
