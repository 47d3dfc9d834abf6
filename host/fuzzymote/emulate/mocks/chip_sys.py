"""Mock of `sys`, whose standard input is the chip's 259-byte serial ring."""

import sys

from chip_constants import STDIN_FLAG
from emulator_rpc import call_emulator, state

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

platform = "esp32"


class StandardInput:
    """A stream that fetches the entire ring at once, which firmware that reads to the end cannot detect."""

    flag = STDIN_FLAG

    def __init__(self) -> None:
        self.buffer = self

    def read(self, size: int) -> bytes:
        """Block until `size` bytes have arrived, and return them."""
        while len(state.unread_input) < size:
            call_emulator("wait_for_flags", -1, STDIN_FLAG)
            call_emulator("read_serial_ring")
            state.unread_input += state.data
        data, state.unread_input = state.unread_input[:size], state.unread_input[size:]
        return data


class Implementation:
    """The real `sys.implementation`, with a writable `_machine`."""

    _machine = ""

    def __getattr__(self, name: str) -> "Any":
        return getattr(sys.implementation, name)


stdin = StandardInput()
implementation = Implementation()


def __getattr__(name: str) -> "Any":
    return getattr(sys, name)
