"""The port of a board that is connected by serial. docs/links.md describes the line format."""

import errno
import io
import os
import time
from contextlib import suppress
from typing import NamedTuple

import serial
from serial.tools import list_ports

from fuzzymote.collect.ports import Request
from fuzzymote.errors import FuzzymoteError
from fuzzymote.hardware.usb_ports import BAUD_RATE
from fuzzymote_math.protocol.serial_lines import (
    END,
    MAX_FRAGMENT_BYTES,
    MAX_LINE_BYTES,
    MORE,
    REQUEST,
    START,
    decode_line,
    encode_line,
)

_REOPEN_INTERVAL_S = 1
_MAX_READ_BYTES = 16384
_FAULT_DESCRIPTIONS: dict[int | None, str] = {
    errno.ENOENT: "is not plugged in",
    errno.EAGAIN: "is in use by another program",
    errno.EBUSY: "is in use by another program",
    errno.EACCES: "may not be opened by you (join the group that owns it, often dialout)",
}


class _UsbIdentity(NamedTuple):
    vendor_id: int | None
    product_id: int | None
    serial_number: str | None
    location: str | None


class SerialPort:
    """A serial port, named by a path or a pyserial URL, that reopens every second while it is unavailable."""

    def __init__(self, name: str) -> None:
        self._name = name
        try:
            self._serial = serial.serial_for_url(name, BAUD_RATE, do_not_open=True, timeout=0, exclusive=True)
        except (ValueError, OSError) as error:
            raise FuzzymoteError(f"--serial {name}: {error}; give a port such as /dev/ttyUSB0") from None
        self._usb_identity: _UsbIdentity | None = None
        self._partial_line = self._reply_remainder = b""
        self._open_port()

    @property
    def is_open(self) -> bool:
        """Whether the port can receive."""
        return self._serial.is_open

    def get_descriptor(self) -> int | None:
        """Return the port's descriptor, or None if the port is closed or its URL type has none."""
        with suppress(io.UnsupportedOperation, AttributeError):
            return self._serial.fileno() if self.is_open else None
        return None

    def receive_requests(self) -> list[Request]:
        """Return the requests in the complete lines received, without blocking, or try to reopen the port."""
        if not self.is_open:
            if time.monotonic() - self._open_attempt_time_s >= _REOPEN_INTERVAL_S:
                self._open_port()
            return []
        try:
            *lines, partial_line = (self._partial_line + self._serial.read(_MAX_READ_BYTES)).split(b"\n")
        except OSError as error:
            self._handle_error(error)
            return []
        self._partial_line = partial_line[-MAX_LINE_BYTES:]
        frames = []
        for kind, data in map(decode_line, lines):
            if kind == REQUEST:
                frames.append(data)
            elif kind == MORE and self._reply_remainder:
                self._write_line(encode_line(END, self._reply_remainder))
                self._reply_remainder = b""
        # A board has one outstanding request. Replies to its earlier attempts would overflow its input ring.
        stale_requests = [Request(frame, lambda _: None) for frame in frames[:-1]]
        return stale_requests + [Request(frame, self._send_reply) for frame in frames[-1:]]

    def close(self) -> None:
        """Close the port without resetting the board."""
        if self.is_open:
            # RTS raised while DTR is low resets an ESP32, so RTS is lowered first.
            with suppress(OSError):
                self._serial.rts = False
                self._serial.dtr = False
            self._serial.close()
            # The next open then raises both lines together. Lowering them in turn could cause a reset.
            self._serial.rts = self._serial.dtr = True

    def _open_port(self) -> None:
        self._open_attempt_time_s = time.monotonic()
        self._partial_line = self._reply_remainder = b""
        try:
            self._resolve_device_path()
            self._serial.open()
            self.state = f"serial {self._serial.port}"
        except (OSError, ValueError) as error:
            self._handle_error(error)

    def _resolve_device_path(self) -> None:
        """Select the path that has the board's USB identity, because reconnecting can change the path."""
        if "://" not in self._name:
            identities = {
                port.device: _UsbIdentity(port.vid, port.pid, port.serial_number, port.location)
                for port in list_ports.comports()
            }
            matching_paths = (path for path, identity in identities.items() if identity == self._usb_identity)
            self._serial.port = path = next(matching_paths, self._name)
            identity = identities.get(os.path.realpath(path), identities.get(path))
            if identity and identity.vendor_id:
                self._usb_identity = identity

    def _handle_error(self, error: Exception) -> None:
        self.close()
        description = _FAULT_DESCRIPTIONS.get(getattr(error, "errno", None), f"has failed ({error})")
        self.state = f"serial {self._name} {description}; waiting for it"

    def _send_reply(self, frame: bytes) -> None:
        self._reply_remainder = frame[MAX_FRAGMENT_BYTES:]
        self._write_line(encode_line(START if self._reply_remainder else END, frame[:MAX_FRAGMENT_BYTES]))

    def _write_line(self, line: bytes) -> None:
        # The board retransmits its request if the reply is lost, and the next read detects a failed port.
        with suppress(OSError):
            if os.name == "posix" and (descriptor := self.get_descriptor()) is not None:
                os.write(descriptor, line)  # pyserial would busy-wait while the port's buffer is full
            else:
                self._serial.write(line)
