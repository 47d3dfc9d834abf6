"""Mock of MicroPython's `ds18x20`. A chip returns its previous value until a conversion is complete."""

import struct

from micropython import const
from onewire import OneWire, roms
from peripherals_chips import get_elapsed_ms, get_ticks_ms, world

_CONVERSION_MS = const(750)
POWER_ON = b"\x50\x05\x4b\x46\x7f\xff\x0c\x10\x1c"  # the scratchpad before the first conversion
scratchpads: "dict[int, bytes]" = {}  # by pin


class DS18X20:
    """The DS18B20 chips on one 1-Wire bus."""

    def __init__(self, onewire: OneWire) -> None:
        self.ow = onewire
        self._start_ticks_ms: int | None = None

    def scan(self) -> "list[bytearray]":
        """Return the chips' ROM codes."""
        return self.ow.scan()

    def convert_temp(self) -> None:
        """Start a conversion on every chip."""
        self.ow.reset(True)
        self._start_ticks_ms = get_ticks_ms()

    def read_scratch(self, rom: bytes) -> bytearray:
        """Return the scratchpad of the chip `rom`; raise a CRC error if it is not on the bus."""
        self.ow.reset(True)
        pin_id = self.ow.pin.id
        if bytes(rom) not in roms.get(pin_id, [bytes(rom)]):
            raise Exception("CRC error")
        if self._start_ticks_ms is not None and get_elapsed_ms(self._start_ticks_ms) >= _CONVERSION_MS:
            self._start_ticks_ms = None
            sixteenths = round(16 * world.get_value("temperature"))
            scratchpads[pin_id] = struct.pack(
                "<h4sB2s", sixteenths, POWER_ON[2:6], 16 - sixteenths % 16, b"\x10"
            )
        return bytearray(scratchpads.get(pin_id, POWER_ON))

    def read_temp(self, rom: bytes) -> float:
        """Return the temperature of the chip `rom`, in °C."""
        (sixteenths,) = struct.unpack_from("<h", self.read_scratch(rom))
        return int(sixteenths) / 16
