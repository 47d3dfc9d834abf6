"""A virtual board's serial port."""

import os
import tty
from contextlib import suppress

_MAX_READ_BYTES = 65536


class Terminal:
    """A pty. The board uses the master side, `descriptor`, and clients open the slave side, `path`."""

    def __init__(self) -> None:
        # An open slave descriptor keeps the pty alive between clients.
        self.descriptor, self._slave_descriptor = os.openpty()
        tty.setraw(self._slave_descriptor)
        os.set_blocking(self.descriptor, False)
        self.path = os.ttyname(self._slave_descriptor)

    def read(self) -> bytes:
        """Return the bytes that clients have written, without blocking."""
        data = b""
        with suppress(BlockingIOError):
            while len(data) < _MAX_READ_BYTES:
                data += os.read(self.descriptor, _MAX_READ_BYTES)
        return data

    def write(self, data: bytes) -> None:
        """Send `data` to the client. As over USB, bytes that do not fit the buffer are dropped."""
        with suppress(BlockingIOError):
            os.write(self.descriptor, data)

    def close(self) -> None:
        """Close both sides."""
        os.close(self.descriptor)
        os.close(self._slave_descriptor)
