"""Bosch BME280, and the BMP280, which has no humidity: one forced measurement for each sample."""

# /// sensors
# [bme280]
# keys.sda = { kind = "sda" }
# keys.scl = { kind = "scl" }
# keys.address = { kind = "address", choices = [0x76, 0x77], default = 0x76 }
# takes_ms = 12
# outputs = [
#     { name = "temperature", unit = "°C", limits = [-40, 85] },
#     { name = "pressure", unit = "Pa", limits = [30000, 110000] },
#     { name = "humidity", unit = "%", limits = [0, 100] },
# ]
#
# [bmp280]
# like = "bme280"
# outputs = [
#     { name = "temperature", unit = "°C", limits = [-40, 85] },
#     { name = "pressure", unit = "Pa", limits = [30000, 110000] },
# ]
# ///

from struct import unpack

from machine import Pin, SoftI2C

from fuzzymote_firmware.sensors import Driver

_CALIBRATION_REGISTER = 0x88
_CHIP_ID_REGISTER = 0xD0
_HUMIDITY_CALIBRATION_REGISTER = 0xE1
_HUMIDITY_CONTROL_REGISTER = 0xF2
_MEASUREMENT_CONTROL_REGISTER = 0xF4
_DATA_REGISTER = 0xF7
_BME280_CHIP_ID = 0x60
_BMP280_CHIP_ID = 0x58


class Sensor(Driver):
    """A BME280 or BMP280 on an I²C bus."""

    def open(self) -> None:
        """Check the chip's id, and read its calibration."""
        self._bus = SoftI2C(Pin(self.options["scl"]), Pin(self.options["sda"]), freq=100000)
        self._has_humidity = self.options["type"] == "bme280"
        (chip_id,) = self._read_registers(_CHIP_ID_REGISTER, 1)
        if chip_id != _BME280_CHIP_ID and (self._has_humidity or chip_id != _BMP280_CHIP_ID):
            raise OSError(
                "it is a bmp280" if chip_id == _BMP280_CHIP_ID else "unknown chip id 0x%02x" % chip_id
            )
        self._calibration = unpack("<HhhHhhhhhhhhBB", self._read_registers(_CALIBRATION_REGISTER, 26))

    def start(self) -> int:
        """Start one measurement in forced mode, without oversampling. Return its duration in milliseconds."""
        if self._has_humidity:
            self._bus.writeto_mem(self.options["address"], _HUMIDITY_CONTROL_REGISTER, b"\x01")
        self._bus.writeto_mem(self.options["address"], _MEASUREMENT_CONTROL_REGISTER, b"\x25")
        return 12

    def read(self) -> "tuple[float, float, float]":
        """Return °C, Pa and percent, by the floating-point compensation of the datasheet's section 8.1."""
        # The symbols are the datasheet's.
        msb_p, xlsb_p, msb_t, xlsb_t, adc_h = unpack(">HBHBH", self._read_registers(_DATA_REGISTER, 8))
        if msb_p == msb_t == 0x8000:
            raise OSError("no conversion")
        t1, t2, t3, p1, p2, p3, p4, p5, p6, p7, p8, p9, _, h1 = self._calibration
        delta_t = (msb_t << 4 | xlsb_t >> 4) / 16384 - t1 / 1024
        t_fine = delta_t * (t2 + delta_t * t3 / 64)

        delta_t = t_fine / 2 - 64000
        offset = delta_t * (delta_t * p6 / 131072 + p5 / 2) / 4096 + p4 * 16
        sensitivity = (1 + delta_t * (delta_t * p3 / 524288 + p2) / 524288 / 32768) * p1
        pascals = (1048576 - (msb_p << 4 | xlsb_p >> 4) - offset) * 6250 / sensitivity
        pascals += (pascals * (pascals * p9 / 65536 + p8) / 32768 + p7) / 16

        percent = 0
        if self._has_humidity:
            h2, h3, h4, nibbles, h5, h6 = unpack(
                "<hBbBbb", self._read_registers(_HUMIDITY_CALIBRATION_REGISTER, 7)
            )
            delta_t = (t_fine - 76800) / 67108864
            percent = adc_h - (h4 << 4 | nibbles & 15) * 64 - (h5 << 4 | nibbles >> 4) * delta_t * 4096
            percent *= h2 / 65536 * (1 + h6 * delta_t * (1 + h3 * delta_t))
            percent = min(100, max(0, percent * (1 - h1 * percent / 524288)))
        return t_fine / 5120, pascals, percent

    def _read_registers(self, first_register: int, size: int) -> bytes:
        return self._bus.readfrom_mem(self.options["address"], first_register, size)
