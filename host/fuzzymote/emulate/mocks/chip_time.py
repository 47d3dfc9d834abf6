"""Mock of `time`: the virtual clock, with ticks that wrap as an ESP32's do."""

from chip_constants import TICKS_PERIOD
from emulator_rpc import add_cpu_time, call_emulator, state
from micropython import const

_TICKS_MASK = TICKS_PERIOD - 1
_HALF_TICKS_PERIOD = TICKS_PERIOD // 2
# Reading a clock takes time, so that a busy-wait loop terminates.
_CLOCK_READ_US = const(10)


def ticks_us() -> int:
    """Return the wrapping microsecond counter."""
    add_cpu_time(_CLOCK_READ_US)
    return state.ticks_us + state.cpu_time_us & _TICKS_MASK


def ticks_ms() -> int:
    """Return the wrapping millisecond counter."""
    add_cpu_time(_CLOCK_READ_US)
    return (state.ticks_us + state.cpu_time_us) // 1000 & _TICKS_MASK


def ticks_add(ticks: int, delta: int) -> int:
    """Return `ticks` plus `delta`, wrapped."""
    return ticks + delta & _TICKS_MASK


def ticks_diff(end_ticks: int, start_ticks: int) -> int:
    """Return the signed distance from `start_ticks` to `end_ticks`."""
    return (end_ticks - start_ticks + _HALF_TICKS_PERIOD & _TICKS_MASK) - _HALF_TICKS_PERIOD


def time_ns() -> int:
    """Return the RTC's time in nanoseconds."""
    add_cpu_time(_CLOCK_READ_US)
    return (state.rtc_us + state.cpu_time_us) * 1000


def time() -> int:
    """Return the RTC's time in seconds."""
    return time_ns() // 1000000000


def sleep_us(duration_us: float) -> None:
    """Wait for `duration_us` of virtual time."""
    call_emulator("wait_for_flags", max(0, int(duration_us)), 0)


def sleep_ms(duration_ms: int) -> None:
    """Wait for `duration_ms` of virtual time."""
    sleep_us(duration_ms * 1000)


def sleep(duration_s: float) -> None:
    """Wait for `duration_s` of virtual time."""
    sleep_us(duration_s * 1000000)
