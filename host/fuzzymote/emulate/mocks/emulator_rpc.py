"""Remote procedure calls from a virtual board to the emulator, which implements its chip.

A message is one loopback datagram: a JSON header, a zero byte, then any binary data. The call NAME runs
`call_NAME` in emulate/board.py or emulate/radio.py. Virtual time advances only during a call.
"""

import gc
import json
import socket
import sys

from micropython import const

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_ERROR_TYPES = {
    error_type.__name__: error_type
    for error_type in (OSError, ValueError, RuntimeError, MemoryError, KeyboardInterrupt)
}
# The receive buffer comes from the board's heap, so only the calls with long responses get a large one.
_RESPONSE_BYTES = const(600)
_LONG_RESPONSE_BYTES = const(2200)
_LONG_RESPONSE_CALLS = const(("get_boot_config", "read_rtc_memory"))
# A board yields to the others once it has used this much CPU time without a call.
_TIME_SLICE_US = const(10000)


class State:
    """The chip's state in the last response, and the changes to report in the next call."""

    ticks_us = rtc_us = flags = 0
    cpu_time_us = 0  # used since the last call
    watchdog_timeout_us = 0  # 0 unless the watchdog has been fed since the last call
    data = b""  # the binary part of the last response
    unread_input = b""  # already removed from the serial ring


state = State()
_socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
_socket.connect(socket.getaddrinfo("127.0.0.1", int(sys.argv[1]))[0][-1])


def call_emulator(name: str, *arguments: object, data: bytes = b"") -> "Any":
    """Run the emulator's call `name` on `arguments` and `data`; return its result or raise its error."""
    header = json.dumps((state.cpu_time_us, state.watchdog_timeout_us, name, arguments)).encode()
    _socket.send(header + b"\0" + data)
    state.cpu_time_us = state.watchdog_timeout_us = 0
    buffer_bytes = _LONG_RESPONSE_BYTES if name in _LONG_RESPONSE_CALLS else _RESPONSE_BYTES
    while True:
        header, _, state.data = _socket.recv(buffer_bytes).partition(b"\0")
        if header:
            break
        # A message with no header holds an expression from `VirtualBoard.evaluate`.
        _socket.send(json.dumps(eval(state.data, {"modules": sys.modules, "gc": gc})).encode())
    state.ticks_us, state.rtc_us, state.flags, error_name, result = json.loads(header)
    if error_name:
        raise _ERROR_TYPES[error_name](*result)
    return result


def add_cpu_time(duration_us: int) -> None:
    """Charge `duration_us` of CPU time to the board, and let other boards run if its time slice is over."""
    state.cpu_time_us += duration_us
    if state.cpu_time_us >= _TIME_SLICE_US:
        call_emulator("wait_for_flags", 0, 0)
