"""Mock of the parts of MicroPython's `onewire` that `ds18x20` uses."""

from micropython import const
from peripherals import Pin
from peripherals_chips import world

_DEFAULT_ROM = const(b"\x28\xff\x64\x1e\x0f\x00\x00\x34")
roms: "dict[int, list[bytes]]" = {}  # by pin; a pin that is not listed has a single DS18B20


class OneWireError(Exception):
    """No chip responded to a bus reset."""


class OneWire:
    """A 1-Wire bus on `pin`."""

    def __init__(self, pin: Pin) -> None:
        pin.init(Pin.OPEN_DRAIN, Pin.PULL_UP)
        self.pin = pin

    def reset(self, required: bool = False) -> bool:
        """Return whether a chip is present; raise OneWireError if none is and `required` is true."""
        is_present = self.pin.id not in world.unplugged
        if required and not is_present:
            raise OneWireError
        return is_present

    def scan(self) -> "list[bytearray]":
        """Return the ROM codes of the chips on the bus."""
        bus_roms = roms.get(self.pin.id, [_DEFAULT_ROM]) if self.reset() else []
        return [bytearray(rom) for rom in bus_roms]
