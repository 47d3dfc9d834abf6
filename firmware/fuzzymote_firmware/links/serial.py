"""The link to the host over the serial port that also carries the REPL."""

import select
import sys

from fuzzymote_firmware.links.limits import SERIAL_REPLY_TIMEOUT_MS
from fuzzymote_math.protocol.serial_lines import (
    END,
    MAX_LINE_BYTES,
    MORE,
    REQUEST,
    START,
    decode_line,
    encode_line,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fuzzymote_firmware.links.context import LinkContext


class SerialUplink:
    """The `Uplink` over stdin and stdout.

    A long reply would overflow the input ring, so the host sends its second fragment only on request.
    """

    connect_timeout_ms = poll_interval_ms = 0
    timeout_ms = SERIAL_REPLY_TIMEOUT_MS
    parent_address = b""

    def __init__(self, context: "LinkContext") -> None:
        self._input_poller = select.poll()
        self._input_poller.register(sys.stdin, select.POLLIN)
        context.poller.register(sys.stdin, select.POLLIN)
        self._line, self._first_fragment = bytearray(), b""

    def send_frame(self, frame: bytes) -> None:
        """Write `frame` as one line."""
        self._first_fragment = b""
        sys.stdout.buffer.write(encode_line(REQUEST, frame))

    def receive_frame(self) -> "bytes | None":
        """Read the available input, and return the reply that it completes, or None."""
        line, poll, read = self._line, self._input_poller.poll, sys.stdin.buffer.read
        while poll(0):
            byte = read(1)  # a longer read would block until it was filled
            if byte != b"\n" and len(line) < MAX_LINE_BYTES:
                line.extend(byte)
                continue
            kind, data = decode_line(bytes(line))
            self._line = line = bytearray()
            if kind == START:
                self._first_fragment = data
                sys.stdout.buffer.write(encode_line(MORE))
            elif kind == END:
                frame, self._first_fragment = self._first_fragment + data, b""
                return frame
        return None

    def is_ready(self) -> bool:
        """Return True: the port is always open."""
        return True

    def search_for_parent(self) -> bool:
        """Return False: there is no other address to try."""
        return False

    def open(self) -> None:
        """Do nothing: the port has no session state."""

    confirm_parent = close = open
