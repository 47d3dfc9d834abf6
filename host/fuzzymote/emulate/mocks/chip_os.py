"""Mock of `os`. The root of the file system is the board's flash directory."""

import os
import random

from chip_sys import implementation

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def urandom(size: int) -> bytes:
    """Return `size` pseudo-random bytes. The emulator seeds them at each boot, so that runs repeat."""
    return bytes(random.getrandbits(8) for _ in range(size))


def uname() -> "Any":
    """Return the system information of an ESP32."""
    from collections import namedtuple

    Uname = namedtuple("Uname", "sysname nodename release version machine")
    return Uname("esp32", "esp32", "1.29.0", "v1.29.0", implementation._machine)


def __getattr__(name: str) -> "Any":
    return getattr(os, name)
