"""Mock of MicroPython's `dht`. As on the real chip, each frame holds the previous measurement."""

from chip_constants import ETIMEDOUT
from micropython import const
from peripherals import Pin
from peripherals_chips import get_elapsed_ms, get_ticks_ms, world

_MIN_INTERVAL_MS = const(1000)
_SIGN_BIT = const(0x80)
frames: "dict[int, bytes]" = {}  # by pin: the frame that the chip sends next
_request_ticks_ms: "dict[int, int]" = {}  # by pin


class DHT22:
    """A DHT22, whose frame is two bytes of humidity, two of temperature and a checksum."""

    def __init__(self, pin: Pin) -> None:
        pin.init(Pin.OPEN_DRAIN)
        self.pin, self.buf = pin, bytearray(5)

    def measure(self) -> None:
        """Read a frame into `buf`; raise ETIMEDOUT if the chip is unplugged or was read within a second."""
        pin_id = self.pin.id
        if pin_id in world.unplugged or (
            pin_id in _request_ticks_ms and get_elapsed_ms(_request_ticks_ms[pin_id]) < _MIN_INTERVAL_MS
        ):
            raise OSError(ETIMEDOUT)
        _request_ticks_ms[pin_id] = get_ticks_ms()
        self.buf[:] = frames.get(pin_id) or self._build_frame()
        frames[pin_id] = self._build_frame()
        if sum(self.buf[:4]) & 0xFF != self.buf[4]:
            raise Exception("checksum error")

    def humidity(self) -> float:
        """Return the last frame's relative humidity, in percent."""
        return (self.buf[0] << 8 | self.buf[1]) / 10

    def temperature(self) -> float:
        """Return the last frame's temperature, in °C."""
        return ((self.buf[2] & 0x7F) << 8 | self.buf[3]) / (-10 if self.buf[2] & _SIGN_BIT else 10)

    def _build_frame(self) -> bytes:
        humidity_tenths = round(10 * world.get_value("humidity"))
        temperature_tenths = round(10 * world.get_value("temperature"))
        sign = _SIGN_BIT if temperature_tenths < 0 else 0
        data = self._encode_values(humidity_tenths, abs(temperature_tenths), sign)
        return bytes(data) + bytes((sum(data) & 0xFF,))

    def _encode_values(self, humidity_tenths: int, temperature_tenths: int, sign: int) -> "list[int]":
        return [
            humidity_tenths >> 8,
            humidity_tenths & 0xFF,
            temperature_tenths >> 8 | sign,
            temperature_tenths & 0xFF,
        ]


class DHT11(DHT22):
    """A DHT11, whose frame holds each value as an integer byte and a tenths byte."""

    def humidity(self) -> float:
        """Return the integer part of the last frame's relative humidity."""
        return self.buf[0]

    def temperature(self) -> float:
        """Return the integer part of the last frame's temperature."""
        return self.buf[2]

    def _encode_values(self, humidity_tenths: int, temperature_tenths: int, sign: int) -> "list[int]":
        return [humidity_tenths // 10, 0, temperature_tenths // 10, temperature_tenths % 10 | sign]
