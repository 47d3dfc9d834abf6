"""Mock of `machine`. Its pins and buses are in `peripherals`."""

from chip_constants import DEEPSLEEP_RESET, HARD_RESET, PWRON_RESET, SOFT_RESET, WDT_RESET  # noqa: F401
from emulator_rpc import add_cpu_time, call_emulator, state
from micropython import const

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The firmware feeds the watchdog once in each iteration of its main loop.
_MAIN_LOOP_ITERATION_US = const(1000)


def reset_cause() -> "Any":
    """Return the cause of the last reset."""
    return call_emulator("get_reset_cause")


def reset() -> None:
    """Reset the chip."""
    call_emulator("reset_chip", HARD_RESET, False)


def soft_reset() -> None:
    """Restart the interpreter."""
    print("MPY: soft reboot")
    call_emulator("reset_chip", SOFT_RESET, False)


def lightsleep(duration_ms: int) -> None:
    """Sleep for `duration_ms`."""
    call_emulator("enter_sleep", duration_ms * 1000, False)


def deepsleep(duration_ms: int) -> None:
    """Sleep for `duration_ms`, then reset the chip."""
    call_emulator("enter_sleep", duration_ms * 1000, True)


class WDT:
    """The watchdog timer, which cannot be stopped. `timeout` is in milliseconds."""

    def __init__(self, id: int = 0, timeout: int = 5000) -> None:
        WDT._timeout_us = state.watchdog_timeout_us = timeout * 1000

    def feed(self) -> None:
        """Restart the timeout."""
        state.watchdog_timeout_us = WDT._timeout_us
        add_cpu_time(_MAIN_LOOP_ITERATION_US)


class RTC:
    """The real-time clock, of which only the memory is mocked."""

    def memory(self, data: "bytes | None" = None) -> "Any":
        """Write `data` to the RTC memory, or return its contents if `data` is None."""
        if data is None:
            call_emulator("read_rtc_memory")
            return state.data
        return call_emulator("write_rtc_memory", data=data)


def __getattr__(name: str) -> "Any":
    import peripherals

    return getattr(peripherals, name)
