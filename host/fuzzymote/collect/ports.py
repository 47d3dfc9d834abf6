"""The interface of the ports on which requests reach the host, and its UDP implementation."""

import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple, Protocol

from fuzzymote.collect.collector import Collector
from fuzzymote.errors import FuzzymoteError
from fuzzymote.site.radio import DEFAULT_UDP_PORT
from fuzzymote_math.protocol.frames import MAX_FRAME_BYTES

_MAX_BATCH_FRAME_COUNT = 512
_MAX_PORT_NUMBER = 65535
_RECEIVE_BUFFER_BYTES = 1 << 21


class Request(NamedTuple):
    """A received frame, and the function that sends a reply to its sender."""

    frame: bytes
    send_reply: Callable[[bytes], None]


class Port(Protocol):
    """A non-blocking source of requests."""

    @property
    def state(self) -> str:
        """The port's name, followed by its fault if it is not open."""

    @property
    def is_open(self) -> bool:
        """Whether the port can receive."""

    def get_descriptor(self) -> int | None:
        """Return a descriptor that becomes readable when frames arrive, or None if the port needs polling."""

    def receive_requests(self) -> list[Request]:
        """Return the pending requests without blocking. A port that has failed tries to reopen."""

    def close(self) -> None:
        """Close the port."""


def dispatch_requests(requests: Sequence[Request], collector: Collector) -> int:
    """Pass `requests` to `collector` as one transaction, send the replies, and return their number."""
    if not requests:
        return 0
    replies = collector.handle_frames([request.frame for request in requests])
    for request, reply in zip(requests, replies, strict=True):
        if reply:
            request.send_reply(reply)
    return len(replies) - replies.count(None)


class UdpPort:
    """A UDP socket bound to `address`, which is HOST:PORT, HOST or PORT."""

    is_open = True

    def __init__(self, address: str) -> None:
        host, separator, port = address.rpartition(":")
        if not separator:
            host, port = ("", address) if address.isdigit() else (address, str(DEFAULT_UDP_PORT))
        if not port.isdecimal() or int(port) > _MAX_PORT_NUMBER:
            raise FuzzymoteError(
                f"--udp {address} has no valid port; write HOST:PORT, as in 0.0.0.0:{DEFAULT_UDP_PORT}"
            )
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        try:
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BUFFER_BYTES)
            self._socket.bind((host or "0.0.0.0", int(port)))
        except (OSError, UnicodeError) as error:
            self._socket.close()
            raise FuzzymoteError(f"cannot listen on {address}: {error}; choose another --udp") from None
        self._socket.setblocking(False)
        bound_host, bound_port = self._socket.getsockname()
        self.port_number: int = bound_port
        self.state = f"udp {bound_host}:{bound_port}"

    def get_descriptor(self) -> int:
        """Return the socket's descriptor."""
        return self._socket.fileno()

    def receive_requests(self) -> list[Request]:
        """Return the queued datagrams, up to the batch limit, without blocking."""
        requests: list[Request] = []
        with suppress(OSError):
            while len(requests) < _MAX_BATCH_FRAME_COUNT:
                frame, sender_address = self._socket.recvfrom(MAX_FRAME_BYTES + 1)
                requests.append(Request(frame, partial(self._send_reply, sender_address)))
        return requests

    def close(self) -> None:
        """Close the socket."""
        self._socket.close()

    def _send_reply(self, address: tuple[str, int], frame: bytes) -> None:
        # The device retransmits its request if the reply is lost.
        with suppress(OSError):
            self._socket.sendto(frame, address)
