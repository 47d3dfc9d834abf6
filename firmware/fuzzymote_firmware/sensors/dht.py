"""DHT11 and DHT22 (AM2302): temperature and humidity on one wire."""

# /// sensors
# [dht22]
# keys.pin = { kind = "pin" }
# keys.period = { kind = "period" }
# min_period = 2
# takes_ms = 2100
# outputs = [
#     { name = "temperature", unit = "°C", limits = [-40, 85] },
#     { name = "humidity", unit = "%", limits = [0, 100] },
# ]
#
# [dht11]
# like = "dht22"
# ///

from dht import DHT11, DHT22
from machine import Pin

from fuzzymote_firmware.sensors import Driver


class Sensor(Driver):
    """A DHT11 or DHT22 on one pin."""

    def open(self) -> None:
        """Configure the pin, with its pull-up."""
        self._is_dht11 = self.options["type"] == "dht11"
        self._chip = (DHT11 if self._is_dht11 else DHT22)(Pin(self.options["pin"], Pin.IN, Pin.PULL_UP))

    def start(self) -> int:
        """Trigger a measurement unless the previous one is recent. Return the milliseconds until `read`."""
        # The chip replies with the measurement that the previous request triggered.
        if self.options["period"] <= 10:
            return 0
        try:
            self._chip.measure()
        except Exception:
            pass  # only the second reply is used
        return 2100

    def read(self) -> "tuple[float, float]":
        """Return °C and percent. Raise OSError for a frame of zeros, or of the other chip."""
        self._chip.measure()
        # Decoded here because MicroPython's own methods drop a DHT11's sign and tenths.
        humidity_high, humidity_low, temperature_high, temperature_low, checksum = self._chip.buf
        if not (checksum or humidity_high or humidity_low):
            raise OSError("only zeros")  # which pass the checksum
        if self._is_dht11:
            if humidity_high < 5 or humidity_low > 9:
                raise OSError("it is a dht22")
            magnitude = temperature_high + (temperature_low & 0x7F) / 10
            return -magnitude if temperature_low & 0x80 else magnitude, humidity_high + humidity_low / 10
        tenths = temperature_high << 8 | temperature_low
        if tenths >> 15:
            # The datasheet specifies sign and magnitude, but some chips send two's complement.
            tenths = tenths - 0x10000 if temperature_high & 0x40 else 0x8000 - tenths
        return tenths / 10, (humidity_high << 8 | humidity_low) / 10
