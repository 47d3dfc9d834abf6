"""A virtual board's physical environment, and byte-exact models of the I2C chips that measure it.

Every chip responds on whichever pins a driver uses, except those in `world.unplugged`.
"""

import math
import struct
import time

from chip_constants import ENODEV, TICKS_PERIOD
from micropython import const

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_DAY_S = const(86400)
# The mean and the amplitude of each quantity.
_DAILY_CYCLES = {
    "temperature": (15, 6),
    "humidity": (65, -15),
    "pascals": (101300, -150),
    "volts": (1.9, 0.02),
    "hertz": (4, 1.5),
}

_SHT3X_MEASURE_COMMAND = const(b"\x24\x00")
_SHT4X_MEASURE_COMMAND = const(b"\xfd")

_BME280_CHIP_ID_REGISTER = const(0xD0)
_BME280_HUMIDITY_CONTROL_REGISTER = const(0xF2)
_BME280_MEASURE_CONTROL_REGISTER = const(0xF4)
_BME280_DATA_START = const(0xF7)
_BME280_DATA_END = const(0xFF)
_BME280_CONVERSION_MS = const(10)


class World:
    """The quantities around one board: a daily cycle offset by `board_index`, or the values in `fixed`."""

    def __init__(self) -> None:
        self.board_index = 0
        self.fixed: dict[str, float] = {}
        self.unplugged: set[int] = set()
        self.is_radio_on: Callable[[], bool] = lambda: False

    def get_value(self, quantity: str) -> float:
        """Return the current value of `quantity`."""
        if quantity in self.fixed:
            return self.fixed[quantity]
        deviation = math.sin(time.time() % _DAY_S / _DAY_S * 2 * math.pi) + self.board_index * 0.618 % 1
        mean, amplitude = _DAILY_CYCLES[quantity]
        return mean + amplitude * deviation


world = World()


def get_ticks_ms() -> int:
    """Return the wrapping millisecond counter."""
    return time.ticks_ms()  # type: ignore[attr-defined, no-any-return, unused-ignore]


def get_elapsed_ms(start_ticks_ms: int) -> int:
    """Return the milliseconds since the counter read `start_ticks_ms`."""
    return (get_ticks_ms() - start_ticks_ms) % TICKS_PERIOD


def _compute_sht_crc(data: bytes) -> int:
    crc = 0xFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = (crc << 1 ^ 0x31 if crc & 0x80 else crc << 1) & 0xFF
    return crc


class Sht:
    """An SHT3x or an SHT4x, depending on the command that it receives."""

    def __init__(self) -> None:
        self._response = b""

    def write(self, data: bytes) -> None:
        """Start a measurement; raise ENODEV unless `data` is either chip's command for one."""
        if data not in (_SHT3X_MEASURE_COMMAND, _SHT4X_MEASURE_COMMAND):
            raise OSError(ENODEV)
        humidity = world.get_value("humidity")
        if data == _SHT3X_MEASURE_COMMAND:
            humidity_fraction, self._conversion_ms = humidity / 100, 15
        else:
            humidity_fraction, self._conversion_ms = (humidity + 6) / 125, 9
        self._start_ticks_ms, self._response = get_ticks_ms(), b""
        for fraction in ((world.get_value("temperature") + 45) / 175, humidity_fraction):
            word = struct.pack(">H", round(fraction * 65535))
            self._response += word + bytes((_compute_sht_crc(word),))

    def read(self, size: int) -> bytes:
        """Return `size` bytes of the measurement; raise ENODEV if none is complete."""
        if not self._response or get_elapsed_ms(self._start_ticks_ms) < self._conversion_ms:
            raise OSError(ENODEV)
        response, self._response = self._response, b""
        return response[:size]


class Bme280:
    """A BME280 with a linear calibration, so that its compensation formula is trivial to invert."""

    def __init__(self) -> None:
        self.registers = bytearray(256)
        self.registers[_BME280_CHIP_ID_REGISTER] = 0x60
        # The calibration of temperature and pressure, then that of humidity.
        self.registers[0x88:0xA0] = struct.pack("<HhhHhhhhhhhh", 27504, 26435, 0, 36477, *[0] * 8)
        self.registers[0xE1:0xE8] = struct.pack("<hBbBbb", 362, 0, 20, 0, 0, 0)
        self.registers[_BME280_DATA_START:_BME280_DATA_END] = b"\x80\x00\x00\x80\x00\x00\x80\x00"
        self._register_pointer = 0
        self._start_ticks_ms: int | None = None

    def write(self, data: bytes) -> None:
        """Select the register in the first byte of `data`, and write any second byte to it."""
        self._register_pointer = register = data[0]
        if len(data) > 1:
            self.registers[register] = value = data[1]
            if register == _BME280_MEASURE_CONTROL_REGISTER and value & 3:
                self._start_ticks_ms = get_ticks_ms()

    def read(self, size: int) -> bytes:
        """Return `size` registers, starting at the selected one."""
        if self._start_ticks_ms is not None and get_elapsed_ms(self._start_ticks_ms) >= _BME280_CONVERSION_MS:
            self._start_ticks_ms = None
            self.registers[_BME280_DATA_START:_BME280_DATA_END] = self.convert_measurement()
        return bytes(self.registers[self._register_pointer : self._register_pointer + size])

    def convert_measurement(self) -> bytes:
        """Return the data registers for the current pressure, temperature and humidity."""
        pressure = round(1048576 - world.get_value("pascals") * 36477 / 6250)
        temperature = round(world.get_value("temperature") * 5120 / 26435 * 16384 + 27504 * 16)
        humidity = round(world.get_value("humidity") * 65536 / 362 + 20 * 16 * 64)
        is_humidity_enabled = self.registers[_BME280_HUMIDITY_CONTROL_REGISTER] & 7
        data = (pressure << 4).to_bytes(3, "big") + (temperature << 4).to_bytes(3, "big")
        return data + (humidity if is_humidity_enabled else 0x8000).to_bytes(2, "big")


_CHIP_TYPES = {0x44: Sht, 0x45: Sht, 0x46: Sht, 0x76: Bme280, 0x77: Bme280}  # by address
_i2c_chips: "dict[tuple[int, int], Sht | Bme280]" = {}  # by SDA pin and address


def get_i2c_chip(sda_pin_id: int, address: int) -> "Sht | Bme280":
    """Return the chip at `address` on the bus of `sda_pin_id`; raise ENODEV if there is none."""
    if sda_pin_id in world.unplugged or address not in _CHIP_TYPES:
        raise OSError(ENODEV)
    if (sda_pin_id, address) not in _i2c_chips:
        _i2c_chips[sda_pin_id, address] = _CHIP_TYPES[address]()  # type: ignore[assignment]
    return _i2c_chips[sda_pin_id, address]
