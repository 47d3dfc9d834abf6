"""An HTTP server whose only resource is the live page."""

import functools
import gzip
import ipaddress
import logging
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from fuzzymote.errors import FuzzymoteError

logger = logging.getLogger(__name__)

_DEFAULT_HOST, _DEFAULT_PORT = "127.0.0.1", 8470
_SHUTDOWN_POLL_INTERVAL_S = 0.1
_COMMON_HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "no-referrer",
}


class Listener(NamedTuple):
    """A listening socket, with the page's URL on it."""

    socket: socket.socket
    url: str
    is_loopback: bool
    allowed_host_names: frozenset[str]  # in a request's Host header; any IP address is also allowed


class _EncodedPage(NamedTuple):
    etag: str
    body: bytes
    gzip_body: bytes


def open_listener(address: str = "") -> Listener:
    """Listen on `address`, which is HOST:PORT or either alone. Raise FuzzymoteError if that fails."""
    try:
        parts = urlsplit(f"//:{address}" if address.isdecimal() else f"//{address}")
        host, port = parts.hostname or _DEFAULT_HOST, _DEFAULT_PORT if parts.port is None else parts.port
        if parts.path:
            raise ValueError(f"expected HOST:PORT, without the path {parts.path!r}")
        is_ipv6 = ":" in host
        server_socket = socket.create_server(
            (host, port), family=socket.AF_INET6 if is_ipv6 else socket.AF_INET
        )
    except (OSError, ValueError, TypeError) as error:
        requested_address = address or f"{_DEFAULT_HOST}:{_DEFAULT_PORT}"
        raise FuzzymoteError(
            f"cannot serve the page on {requested_address}: {error}; choose another --web-address"
        ) from None
    bound_host, bound_port, *_ = server_socket.getsockname()
    bound_ip, machine_name = ipaddress.ip_address(bound_host), socket.gethostname().lower()
    host_names = {"localhost", host}
    if not bound_ip.is_loopback:
        host_names |= {machine_name, f"{machine_name}.local"}
    url_host = machine_name if bound_ip.is_unspecified else f"[{host}]" if is_ipv6 else host
    return Listener(
        server_socket, f"http://{url_host}:{bound_port}/", bound_ip.is_loopback, frozenset(host_names)
    )


@contextmanager
def serve_page(listener: Listener, get_page: Callable[[], str | None]) -> Iterator[None]:
    """Serve the result of `get_page` on `listener`, until the context exits. None gives status 503."""
    with _PageServer(listener, get_page) as server:
        threading.Thread(target=server.serve_forever, args=(_SHUTDOWN_POLL_INTERVAL_S,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def _is_host_allowed(listener: Listener, host_header: str) -> bool:
    """Check `host_header` against DNS rebinding: another origin's script cannot choose the name it sends."""
    try:
        host_name = urlsplit(f"//{host_header}").hostname or ""
        return host_name in listener.allowed_host_names or bool(ipaddress.ip_address(host_name))
    except ValueError:
        return False


@functools.lru_cache(maxsize=1)
def _encode_page(page: str) -> _EncodedPage:
    body = page.encode()
    return _EncodedPage(f'"{sha256(body).hexdigest()[:20]}"', body, gzip.compress(body, 1))


class _PageServer(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, listener: Listener, get_page: Callable[[], str | None]) -> None:
        super().__init__(listener.socket.getsockname()[:2], _PageRequestHandler, bind_and_activate=False)
        self.socket.close()
        self.socket, self.listener, self.get_page = listener.socket, listener, get_page

    def handle_error(self, request: Any, client_address: Any) -> None:
        # An OSError only means that the client disconnected during the response.
        if not isinstance(sys.exception(), OSError):
            logger.exception("Cannot serve the live page to %s", client_address)


class _PageRequestHandler(BaseHTTPRequestHandler):
    server: _PageServer
    server_version, sys_version = "fuzzymote", ""
    timeout = 30

    def do_GET(self) -> None:
        if not _is_host_allowed(self.server.listener, self.headers.get("Host", "")):
            self.send_error(HTTPStatus.MISDIRECTED_REQUEST, explain="Use this computer's IP address")
        elif self.path.partition("?")[0] != "/":
            self.send_error(HTTPStatus.NOT_FOUND)
        elif (page := self.server.get_page()) is None:
            self.send_error(HTTPStatus.SERVICE_UNAVAILABLE, explain="See the collector's log for the cause")
        else:
            self._send_page(_encode_page(page))

    def log_message(self, *_: Any, **__: Any) -> None:
        """Discard the access log, which the page's polling would flood."""

    def _send_page(self, page: _EncodedPage) -> None:
        headers = _COMMON_HEADERS | {"ETag": page.etag}
        if self.headers.get("If-None-Match") == page.etag:
            status, body = HTTPStatus.NOT_MODIFIED, b""
        else:
            status, body = HTTPStatus.OK, page.body
            if "gzip" in self.headers.get("Accept-Encoding", ""):
                body, headers["Content-Encoding"] = page.gzip_body, "gzip"
            headers |= {"Content-Type": "text/html; charset=utf-8", "Content-Length": str(len(body))}
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
