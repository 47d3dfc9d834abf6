"""Mocks of the pins, converters, counters and buses of `machine`, which re-exports them.

`startup` sets `pins`, `world.board_index` and `world.is_radio_on` before main.py runs. Error messages are
those of the ESP32 port.
"""

from chip_constants import ETIMEDOUT
from micropython import const
from peripherals_chips import get_elapsed_ms, get_i2c_chip, get_ticks_ms, world

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

# The [pins] table of the board's TOML file. While it is empty, every pin supports every function.
pins: "dict[str, Sequence[int]]" = {}
_FULL_SCALE_VOLTS = const(3.1)
_OUTPUT_MODE_BIT = const(2)


class Pin:
    """A GPIO pin. Instances with the same `id` share their level and their handler."""

    IN, OUT, OPEN_DRAIN = 1, 3, 7
    PULL_DOWN, PULL_UP = 1, 2
    IRQ_RISING, IRQ_FALLING = 1, 2

    _levels: "dict[int, int]" = {}  # noqa: RUF012
    _handlers: "dict[int, tuple[Callable[[Pin], None] | None, int]]" = {}  # noqa: RUF012

    def __init__(self, id: int, mode: int = 0, pull: int = -1, *, value: "int | None" = None) -> None:
        if pins and id not in pins["usable"] and id not in pins["console"]:
            raise ValueError("invalid pin")
        self.id = id
        self.init(mode, pull, value=value)

    def init(self, mode: int = 0, pull: int = -1, *, value: "int | None" = None) -> None:
        """Check that the pin supports `mode`, and set its level to `value`. `pull` is ignored."""
        if mode & _OUTPUT_MODE_BIT and self.id in pins.get("input_only", ()):
            raise ValueError("pin can only be input")
        self.value(value)

    def value(self, level: "int | None" = None) -> int:
        """Return the previous level, and set `level` unless it is None. On an input this mocks a switch."""
        previous_level = self._levels.get(self.id, 1)
        if level is not None and bool(level) != previous_level:
            self._levels[self.id] = 1 - previous_level
            handler, trigger = self._handlers.get(self.id, (None, 0))
            if handler and trigger & (self.IRQ_FALLING if previous_level else self.IRQ_RISING):
                handler(self)
        return previous_level

    __call__ = value

    def on(self) -> None:
        """Set the level to 1."""
        self.value(1)

    def off(self) -> None:
        """Set the level to 0."""
        self.value(0)

    def irq(
        self, handler: "Callable[[Pin], None] | None" = None, trigger: int = IRQ_RISING | IRQ_FALLING
    ) -> None:
        """Register `handler` for the edges in `trigger`."""
        self._handlers[self.id] = handler, trigger


class ADC:
    """An analogue input that measures the world's "volts". ADC2 fails while the radio is on."""

    ATTN_0DB, ATTN_2_5DB, ATTN_6DB, ATTN_11DB = 0, 1, 2, 3

    def __init__(self, pin: "Pin | int", *, atten: int = ATTN_11DB) -> None:
        self._pin_id = pin if isinstance(pin, int) else pin.id
        if pins and self._pin_id not in pins["adc1"] and self._pin_id not in pins["adc2"]:
            raise ValueError("invalid pin")

    def read_uv(self) -> int:
        """Return the voltage in microvolts, rounded to a millivolt."""
        return round(self._read_volts() * 1000) * 1000

    def read_u16(self) -> int:
        """Return the voltage on a scale of 0 to 65535."""
        return round(self._read_volts() / _FULL_SCALE_VOLTS * 65535)

    def _read_volts(self) -> float:
        if self._pin_id in pins.get("adc2", ()) and world.is_radio_on():
            raise OSError(ETIMEDOUT)
        return min(max(world.get_value("volts"), 0), _FULL_SCALE_VOLTS)


class Counter:
    """A hardware counter of a bounce-free signal whose frequency is the world's "hertz"."""

    RISING, FALLING = 1, 2

    def __init__(self, id: int, src: Pin, *, edge: int = RISING, filter_ns: int = 0) -> None:
        self._pulse_count, self._read_ticks_ms = 0.0, get_ticks_ms()

    def value(self) -> int:
        """Return the number of pulses since the counter was created."""
        self._pulse_count += get_elapsed_ms(self._read_ticks_ms) * world.get_value("hertz") / 1000
        self._read_ticks_ms = get_ticks_ms()
        return int(self._pulse_count)

    def deinit(self) -> None:
        """Release the counter, so that a later read raises."""
        del self._pulse_count


class SoftI2C:
    """A software I2C bus, identified by its SDA pin."""

    def __init__(self, scl: Pin, sda: Pin, *, freq: int = 400000, timeout: int = 50000) -> None:
        for pin in (scl, sda):
            pin.init(Pin.OPEN_DRAIN)
        self._sda_pin_id = sda.id

    def writeto(self, address: int, data: bytes) -> int:
        """Write `data` to the chip at `address`, and return its length."""
        get_i2c_chip(self._sda_pin_id, address).write(bytes(data))
        return len(data)

    def readfrom(self, address: int, size: int) -> bytes:
        """Read `size` bytes from the chip at `address`."""
        return get_i2c_chip(self._sda_pin_id, address).read(size)

    def writeto_mem(self, address: int, register: int, data: bytes) -> None:
        """Write `data` to `register` of the chip at `address`."""
        self.writeto(address, bytes((register,)) + data)

    def readfrom_mem(self, address: int, register: int, size: int) -> bytes:
        """Read `size` bytes, starting at `register`, from the chip at `address`."""
        self.writeto(address, bytes((register,)))
        return self.readfrom(address, size)


class I2C(SoftI2C):
    """A hardware I2C bus, which behaves as a software one."""

    def __init__(self, id: int = 0, *, scl: Pin, sda: Pin, freq: int = 400000) -> None:
        super().__init__(scl, sda)
