"""DS18B20: temperature. Several can share a pin if each is selected by its `rom`."""

# /// sensors
# [ds18b20]
# keys.pin = { kind = "pin", shared_by = "rom" }
# keys.rom = { kind = "rom", default = "" }
# takes_ms = 760
# outputs = [{ name = "temperature", unit = "°C", limits = [-55, 125] }]
# ///

from ds18x20 import DS18X20
from machine import Pin
from onewire import OneWire

from fuzzymote_firmware.sensors import Driver


class Sensor(Driver):
    """One DS18B20 on a 1-Wire bus."""

    def open(self) -> None:
        """Select the probe that `rom` names, or else the only one. Raise OSError for none or several."""
        self._bus = DS18X20(OneWire(Pin(self.options["pin"])))
        rom_hex = self.options["rom"]
        roms = [bytes.fromhex(rom_hex)] if rom_hex else self._bus.scan()
        if len(roms) != 1:
            raise OSError(
                "set rom to one of " + " ".join([rom.hex() for rom in roms]) if roms else "no answer"
            )
        self._rom = roms[0]

    def start(self) -> int:
        """Start a conversion, and return its duration in milliseconds."""
        self._bus.convert_temp()
        return 760

    def read(self) -> "tuple[float]":
        """Return °C. Raise OSError if the scratchpad holds no conversion."""
        low_byte, high_byte, _, _, configuration, _, count_remain, _, _ = self._bus.read_scratch(self._rom)
        sixteenths = ((high_byte << 8 | low_byte) ^ 0x8000) - 0x8000
        # These pass the CRC: the zeros of a shorted wire, the format of a DS18S20, and the 85 °C of a reset.
        if not 0 < configuration < 0x80 or (sixteenths == 1360 and count_remain == 12):
            raise OSError("no conversion")
        return (sixteenths / 16,)
