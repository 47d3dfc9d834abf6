"""The voltage at a pin, as the mean of 16 conversions."""

# /// sensors
# [adc]
# keys.pin = { kind = "adc" }
# keys.divider = { kind = "number", limits = [1, 1000], default = 1 }
# outputs = [{ name = "voltage", unit = "V", times = "divider", any_quantity = true }]
#
# [battery]
# keys.pin = { kind = "adc" }
# keys.divider = { kind = "number", limits = [1, 1000], default = 2 }
# outputs = [{ name = "battery", quantity = "voltage", unit = "V", times = "divider", battery = true }]
# ///

from machine import ADC, Pin

from fuzzymote_firmware.sensors import Driver


class Sensor(Driver):
    """An ADC pin at 11 dB attenuation."""

    def open(self) -> None:
        """Configure the pin."""
        self._adc = ADC(Pin(self.options["pin"]), atten=ADC.ATTN_11DB)

    def read(self) -> "tuple[float]":
        """Return the voltage in volts. Raise OSError if the ADC is saturated."""
        if self._adc.read_u16() == 65535:
            raise OSError("too high a voltage on pin %d" % self.options["pin"])
        return (sum([self._adc.read_uv() for _ in range(16)]) / 16e6,)
