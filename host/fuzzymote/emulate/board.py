"""A virtual board: the clocks, sleep modes, watchdog and serial ring around one MicroPython process."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from fuzzymote.emulate.mocks.chip_constants import (
    DEEPSLEEP_RESET,
    HARD_RESET,
    PWRON_RESET,
    SOFT_RESET,
    STDIN_FLAG,
    TICKS_PERIOD,
    WDT_RESET,
)
from fuzzymote.emulate.process import BoardProcess
from fuzzymote.emulate.radio import VirtualMedium, VirtualRadio
from fuzzymote.emulate.terminal import Terminal
from fuzzymote.hardware.boards import BoardSpec
from fuzzymote_firmware.board.limits import RTC_MEMORY_BYTES
from fuzzymote_firmware.hardware import Sensors

_NEVER_US = 1 << 62
_SERIAL_RING_BYTES = 259
_CTRL_C = b"\x03"
_BOOT_DURATION_US = 400_000
# A real board's ticks wrap after 12 days. These wrap ten minutes after every cold boot.
_COLD_BOOT_TICKS_US = (TICKS_PERIOD - 600_000) * 1000
_BOOT_NOISE = b"\xe0\x00\xf8ets Jul 29 2019 12:21:46\r\n\r\nrst:0x%x,boot:0x13 (SPI_FAST_FLASH_BOOT)\r\n\xff"
_MAX_OUTPUT_BYTES = 65536
_POLL_INTERVAL_S = 0.2
# Limits on the CPU time between two calls. Unlike real time, it does not depend on the host's load.
_INTERRUPT_CPU_TIME_S = 0.2  # after this, a pending Ctrl-C is delivered as a signal
_HANG_CPU_TIME_S = 20  # after this, the watchdog resets the board


class SwitchSpec(NamedTuple):
    """A reed switch: its pin, and its frequency as a fraction of the measured "hertz"."""

    pin_id: int
    frequency_ratio: float


class VirtualBoard:
    """One device's chip. The owner of the clock calls `run_event` when it reaches `event_time_us`."""

    def __init__(
        self,
        name: str,
        spec: BoardSpec,
        medium: VirtualMedium,
        flash_directory: Path,
        mock_directory: Path,
        heap_bytes: int,
    ) -> None:
        self.name, self.flash, self.heap_bytes = name, flash_directory, heap_bytes
        self.radio = VirtualRadio(medium, self._wake_on_input)
        self.terminal: Terminal | None = None
        self.output = bytearray()  # the end of everything that it has printed
        self.has_written_to_terminal = False
        self.boots = 0  # excluding soft resets
        self.drift = 0.0  # the fraction by which its clock runs fast during sleep
        self.recording: Sensors | None = None
        self.is_replaying = False  # if true, `recording` replaces the drivers, even when it is None
        self.switches: list[SwitchSpec] = []
        self.sampling_end_time_s = 0  # the site time from which its drivers take no sample; 0 for none
        self._spec, self._medium, self._mock_directory = spec, medium, mock_directory
        self._fixed_values: dict[str, float] = {}
        self._process: BoardProcess | None = None
        self._pending_error: BaseException | None = None  # raised when its current wait ends
        self._wake_flags: int | None = None  # the status flags that end its wait; None unless it is waiting
        self._serial_ring = bytearray()
        self._watchdog_deadline_us = _NEVER_US
        self.power_cut()

    # The interface for users and tests, which docs/emulator.md lists.

    def install(self, files: Mapping[str, bytes]) -> None:
        """Write `files`, a mapping of relative paths to contents, to the board's flash."""
        for path, content in files.items():
            (self.flash / path).parent.mkdir(parents=True, exist_ok=True)
            (self.flash / path).write_bytes(content)

    def power_on(self, after_us: int = 0) -> None:
        """Power-cycle the board, and start its boot `after_us` from now."""
        self.power_cut()
        self._rtc_offset_us = -self._medium.get_time_us()
        self._schedule_boot(PWRON_RESET, after_us)

    def power_cut(self) -> None:
        """Power the board off. Only its flash is preserved."""
        self._stop_process()
        self._rtc_memory = b""
        self._schedule_event(_NEVER_US, self._start_process)

    def measure(self, **values: float) -> None:
        """Fix the `values` that its sensor chips measure: temperature, humidity, pascals, volts or hertz."""
        self._fixed_values |= values
        if self._process:
            self.evaluate(f"modules['peripherals'].world.fixed.update({values!r})")

    def evaluate(self, expression: str) -> Any:
        """Return the value of `expression` on the board. It may use `gc`, and `modules` for `sys.modules`."""
        if not self._process:
            raise RuntimeError(f"{self.name} is off or in deep sleep")
        self._process.send_message(b"\0" + expression.encode())
        return msgspec.json.decode(self._receive_message(self._process) or b"")

    def heap_used(self) -> int:
        """Return the bytes of heap in use after a garbage collection."""
        _, free_bytes = self.evaluate("gc.collect(), gc.mem_free()")
        return self.heap_bytes - int(free_bytes)

    def fail(self, error: Exception) -> None:
        """Raise `error`, an OSError, ValueError, RuntimeError or MemoryError, when its current wait ends."""
        self._pending_error = error

    def type(self, text: bytes) -> None:
        """Put `text` in the serial ring all at once, as if it arrived while the firmware was busy."""
        if _CTRL_C in text:
            if self._is_asleep:
                # A pty has no reset line, so Ctrl-C substitutes for the reset that a sleeping board needs.
                self.power_on()
            self._pending_error = KeyboardInterrupt()
        if not self._is_asleep:
            self._serial_ring += text.replace(_CTRL_C, b"")
            if len(self._serial_ring) > _SERIAL_RING_BYTES:
                self._medium.limits_hit["serial ring"] += 1
                del self._serial_ring[_SERIAL_RING_BYTES:]
            self._wake_on_input()

    # The interface for the owner of the clock.

    @property
    def pid(self) -> int | None:
        """The id of its process, or None while it is off or in deep sleep."""
        return self._process.pid if self._process else None

    def run_event(self) -> None:
        """Run the event that is due at `event_time_us`, until the board's next call."""
        if self._medium.get_time_us() >= self._watchdog_deadline_us:
            self._schedule_boot(WDT_RESET)
        else:
            self._event_callback()

    def read_terminal_input(self) -> bytes:
        """Move the terminal's pending input, if any, to the serial ring, and return it."""
        text = self.terminal.read() if self.terminal else b""
        if text:
            self.type(text)
        return text

    def close(self) -> None:
        """Kill the process, and close the radio and the terminal."""
        self.power_cut()
        self.radio.close()
        if self.terminal:
            self.terminal.close()

    # The calls of the mocks. One that returns a tuple responds with a result and binary data. One that
    # schedules an event responds at that event, if at all.

    def call_get_boot_config(self) -> dict[str, object]:
        """Return the configuration that mocks/startup.py applies."""
        return {
            "flash_directory": str(self.flash),
            "chip": self._spec.chip.replace("-", ""),
            "pins": {
                key: getattr(self._spec.pins, key)
                for key in ("usable", "console", "input_only", "adc1", "adc2")
            },
            "board_index": self._medium.radios.index(self.radio),
            "fixed_values": self._fixed_values,
            "switches": self.switches,
            "is_raw_repl": self._is_raw_repl,
            "seed": self._medium.random.getrandbits(30),
            "is_replaying": self.is_replaying,
            "has_recording": bool(self.recording),
            "end_time_s": 0 if self.is_replaying else self.sampling_end_time_s,
            "heap_bytes": self.heap_bytes,
        }

    def call_wait_for_flags(self, timeout_us: int, flags: int) -> None:
        """Respond when any of the status `flags` is set, or after `timeout_us` unless that is negative."""
        self._schedule_event(_NEVER_US if timeout_us < 0 else timeout_us, self._end_wait)
        self._wake_flags = flags
        self._wake_on_input()

    def call_enter_sleep(self, duration_us: int, is_deep: bool) -> None:
        """Sleep for `duration_us` by the board's drifting clock, then respond, or reboot if `is_deep`."""
        if self.radio.is_on:
            raise RuntimeError("the radio must be off before sleep")
        actual_duration_us = round(duration_us / (1 + self.drift))
        self._rtc_offset_us += duration_us - actual_duration_us
        if is_deep:
            self._schedule_boot(DEEPSLEEP_RESET, actual_duration_us)
        else:
            self._schedule_event(actual_duration_us, self._end_wait)
        self._is_asleep = True

    def call_reset_chip(self, reset_cause: int, is_raw_repl: bool) -> None:
        """Reboot with `reset_cause`, into the raw REPL instead of main.py if `is_raw_repl`."""
        self._schedule_boot(reset_cause)
        self._is_raw_repl = is_raw_repl

    def call_get_reset_cause(self) -> int:
        """Return the cause of the last reset."""
        return self._reset_cause

    def call_write_rtc_memory(self, data: bytes = b"") -> None:
        """Replace the RTC memory with `data`; raise the ESP32 port's ValueError if it does not fit."""
        if len(data) > RTC_MEMORY_BYTES:
            raise ValueError("buffer too long")
        self._rtc_memory = data

    def call_read_rtc_memory(self) -> tuple[None, bytes]:
        """Return the contents of the RTC memory."""
        return None, self._rtc_memory

    def call_read_serial_ring(self) -> tuple[None, bytes]:
        """Empty the serial ring, and return its contents."""
        data, self._serial_ring = bytes(self._serial_ring), bytearray()
        return None, data

    def call_get_next_sample_time(self, time_s: int, period_s: int) -> int | None:
        """Return the recording's first sample time after `time_s`, for the sample period `period_s`."""
        return self.recording.get_next_sample_time_s(time_s, period_s) if self.recording else None

    def call_read_recorded_sample(self, time_s: int | None) -> list[int]:
        """Return the recording's counts at `time_s`, or an empty list if it has no sample then."""
        counts: list[int] = []
        if self.recording:
            self.recording.read(time_s, counts)
        return counts

    def _schedule_event(self, delay_us: int, callback: Callable[[], None]) -> None:
        self._event_callback, self._wake_flags = callback, None
        self.event_time_us = min(self._medium.get_time_us() + delay_us, self._watchdog_deadline_us, _NEVER_US)

    def _wake_on_input(self) -> None:
        if self._wake_flags is not None and (
            self._get_status_flags() & self._wake_flags or self._pending_error
        ):
            self.event_time_us = self._medium.get_time_us()

    def _get_status_flags(self) -> int:
        return STDIN_FLAG * bool(self._serial_ring) + self.radio.get_status_flags()

    def _get_rtc_time_us(self) -> int:
        return self._medium.get_time_us() + self._rtc_offset_us

    def _stop_process(self, is_soft_reset: bool = False) -> None:
        if self._process:
            self._process.close()
        self._process = None
        self._pending_error = None
        self._is_asleep = self._is_raw_repl = False
        self.radio.reset_state(is_soft_reset)
        if not is_soft_reset:
            self._serial_ring = bytearray()
            self._watchdog_deadline_us = _NEVER_US

    def _schedule_boot(self, reset_cause: int, delay_us: int = 0) -> None:
        is_soft_reset = reset_cause == SOFT_RESET
        self._stop_process(is_soft_reset)
        self._reset_cause = reset_cause
        self._schedule_event(delay_us + (0 if is_soft_reset else _BOOT_DURATION_US), self._start_process)

    def _start_process(self) -> None:
        self._is_asleep = False
        if self._reset_cause != SOFT_RESET:
            self.boots += 1
            ticks_us = _BOOT_DURATION_US if self._reset_cause == DEEPSLEEP_RESET else _COLD_BOOT_TICKS_US
            self._ticks_offset_us = ticks_us - self._get_rtc_time_us()
            self._append_output(_BOOT_NOISE % self._reset_cause)
        self._process = BoardProcess(self._mock_directory, self.flash, self.heap_bytes, self._append_output)
        self._schedule_next_call(self._process)

    def _append_output(self, text: bytes) -> None:
        self.output += text
        del self.output[:-_MAX_OUTPUT_BYTES]
        if self.terminal:
            self.terminal.write(text)
            self.has_written_to_terminal = True

    def _schedule_next_call(self, process: BoardProcess) -> None:
        """Wait for the next call from `process`, and schedule it after the CPU time that preceded it."""
        try:
            message = self._receive_message(process)
        except EOFError:
            self._schedule_boot(HARD_RESET)  # as after a panic
            return
        if not message:
            self._schedule_boot(WDT_RESET)
            return
        header, _, data = message.partition(b"\0")
        cpu_time_us, watchdog_timeout_us, name, arguments = msgspec.json.decode(header)
        if watchdog_timeout_us:
            self._watchdog_deadline_us = self._medium.get_time_us() + watchdog_timeout_us
        self._schedule_event(
            cpu_time_us, partial(self._dispatch_call, name, [*arguments, data] if data else arguments)
        )

    def _receive_message(self, process: BoardProcess) -> bytes | None:
        """Return the next message from `process`, or None if it hangs. Ctrl-C interrupts a busy loop."""
        if message := process.receive_message(_POLL_INTERVAL_S):
            return message
        start_cpu_time_s = process.read_cpu_time_s()
        while not (message := process.receive_message(_POLL_INTERVAL_S)):
            self.read_terminal_input()
            cpu_time_s = process.read_cpu_time_s() - start_cpu_time_s
            if cpu_time_s > _HANG_CPU_TIME_S:
                break
            if cpu_time_s > _INTERRUPT_CPU_TIME_S and isinstance(self._pending_error, KeyboardInterrupt):
                self._pending_error = None
                process.send_interrupt()
        return message

    def _dispatch_call(self, name: str, arguments: list[Any]) -> None:
        previous_callback, method_name = self._event_callback, f"call_{name}"
        method = getattr(self, method_name, None) or getattr(self.radio, method_name)
        try:
            result = method(*arguments)
        except (OSError, ValueError, RuntimeError) as error:
            self._send_response(type(error).__name__, error.args)
            return
        if self._event_callback is previous_callback:
            result, data = result if isinstance(result, tuple) else (result, b"")
            self._send_response("", result, data)

    def _end_wait(self) -> None:
        error, self._pending_error, self._is_asleep = self._pending_error, None, False
        self._send_response(type(error).__name__ if error else "", error.args if error else None)

    def _send_response(self, error_name: str, result: object, data: bytes = b"") -> None:
        if process := self._process:
            rtc_us = self._get_rtc_time_us()
            header = (rtc_us + self._ticks_offset_us, rtc_us, self._get_status_flags(), error_name, result)
            process.send_message(msgspec.json.encode(header) + b"\0" + data)
            self._schedule_next_call(process)
