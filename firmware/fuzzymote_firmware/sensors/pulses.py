"""Counts the closings of a switch between a pin and ground: the count and the rate since the last sample."""

# /// sensors
# [anemometer]
# keys.pin = { kind = "pin" }
# keys.kmh_per_hz = { kind = "number", limits = [0.001, 1000] }
# keys.debounce_ms = { kind = "debounce", limits = [0, 1000], default = 2 }
# stays_awake = "sleep would lose its pulses"
# outputs = [{ name = "wind", quantity = "wind_speed", unit = "km/h", value = 1, times = "kmh_per_hz" }]
#
# [rain_gauge]
# like = "anemometer"
# keys.pin = { kind = "pin" }
# keys.mm_per_tip = { kind = "number", limits = [0.001, 100] }
# keys.debounce_ms = { kind = "debounce", limits = [0, 1000], default = 20 }
# outputs = [
#     { name = "rain", unit = "mm", times = "mm_per_tip" },
#     { name = "rain_rate", unit = "mm/h", value = 1, times = "mm_per_tip", factor = 3600 },
# ]
#
# [pulses]
# like = "anemometer"
# keys.pin = { kind = "pin" }
# keys.debounce_ms = { kind = "debounce", limits = [0, 1000], default = 2 }
# outputs = [{ name = "count", quantity = "" }, { name = "rate", quantity = "" }]
# ///

from time import ticks_diff, ticks_ms

import machine
from machine import Pin

from fuzzymote_firmware.sensors import Driver


class Sensor(Driver):
    """A pulse counter. The hardware counter filters at most 13 µs of bounce, so it needs a clean signal."""

    def open(self) -> None:
        """Start counting: with an interrupt handler, or with the chip's counter if `debounce_ms` is 0."""
        self._pin = pin = Pin(self.options["pin"], Pin.IN, Pin.PULL_UP)
        self._debounce_ms = self.options["debounce_ms"]
        self._total_count = self._reported_count = 0
        self._last_edge_ms = self._last_read_ms = ticks_ms()
        self._level = pin.value()
        if self._debounce_ms:
            pin.irq(self._handle_edge, Pin.IRQ_FALLING | Pin.IRQ_RISING)
        else:
            self._counter = machine.Counter(self.options["counter"], pin, filter_ns=12000)

    def read(self) -> "tuple[int | None, float | None]":
        """Return the number of pulses since the last read, and their rate in hertz."""
        now_ms = ticks_ms()
        elapsed_ms = ticks_diff(now_ms, self._last_read_ms)
        if 0 <= elapsed_ms < 500:
            return None, None  # straight after power-on, the interval is too short to measure a rate
        total_count = self._total_count if self._debounce_ms else self._counter.value()
        pulse_count = total_count - self._reported_count
        self._reported_count, self._last_read_ms = total_count, now_ms
        return pulse_count, pulse_count * 1000 / (elapsed_ms & 0x3FFFFFFF)

    def close(self) -> None:
        """Stop counting."""
        if self._debounce_ms:
            self._pin.irq(None)
        else:
            self._counter.deinit()

    def _handle_edge(self, pin: Pin) -> None:
        # A switch also bounces when it opens, so only an edge after a stable high level is a closing. After
        # days without a pulse the ticks may have wrapped, which makes the interval negative.
        now_ms = ticks_ms()
        if self._level and not 0 <= ticks_diff(now_ms, self._last_edge_ms) < self._debounce_ms:
            self._total_count += 1
        self._last_edge_ms, self._level = now_ms, pin.value()
