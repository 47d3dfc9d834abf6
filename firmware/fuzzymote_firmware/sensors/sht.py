"""Sensirion SHT30, 31 and 35, and SHT40, 41 and 45: one measurement a sample, at the best repeatability."""

# /// sensors
# [sht3x]
# keys.sda = { kind = "sda" }
# keys.scl = { kind = "scl" }
# keys.address = { kind = "address", choices = [0x44, 0x45, 0x46], default = 0x44 }
# takes_ms = 17
# outputs = [
#     { name = "temperature", unit = "°C", limits = [-40, 125] },
#     { name = "humidity", unit = "%", limits = [0, 100] },
# ]
#
# [sht4x]
# like = "sht3x"
# ///

from struct import unpack

from machine import Pin, SoftI2C

from fuzzymote_firmware.sensors import Driver


class Sensor(Driver):
    """An SHT3x or SHT4x on an I²C bus."""

    def open(self) -> None:
        """Configure the bus."""
        self._bus = SoftI2C(Pin(self.options["scl"]), Pin(self.options["sda"]), freq=100000)
        self._is_sht4x = self.options["type"] == "sht4x"

    def start(self) -> int:
        """Start a measurement, and return its duration in milliseconds."""
        self._bus.writeto(self.options["address"], b"\xfd" if self._is_sht4x else b"\x24\x00")
        return 17

    def read(self) -> "tuple[float, float]":
        """Return °C and percent. Raise OSError if a CRC is wrong."""
        frame = self._bus.readfrom(self.options["address"], 6)
        raw_temperature, temperature_crc, raw_humidity, humidity_crc = unpack(">HBHB", frame)
        if _compute_crc(raw_temperature) != temperature_crc or _compute_crc(raw_humidity) != humidity_crc:
            raise OSError("CRC error in " + frame.hex())
        fraction = raw_humidity / 65535
        percent = min(100, max(0, 125 * fraction - 6)) if self._is_sht4x else 100 * fraction
        return 175 * raw_temperature / 65535 - 45, percent


def _compute_crc(word: int) -> int:
    word ^= 0xFF00
    for _ in range(16):
        word = word << 1 ^ (0x13100 if word & 0x8000 else 0)
    return word >> 8
