"""From reset to the main loop, and back to reset if the firmware fails."""

import gc
import io
import json
import sys
import time

import machine

from fuzzymote_firmware.board.board import Board
from fuzzymote_firmware.board.flash_storage import FlashStorage
from fuzzymote_firmware.board.limits import BOOT_PAUSE_MS
from fuzzymote_firmware.storage.file_names import (
    ACTIVE_IDS_FILE,
    CRASH_FILE,
    IDENTITY_PATH,
    QUARANTINED_SPOOL_TEMPLATE,
    SELF_TEST_PATH,
    SETTINGS_PATH,
    SOURCES_PATH,
    SPOOL_TEMPLATE,
    iter_matching_files,
)
from fuzzymote_math.port import const

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from fuzzymote_firmware.device import Device
    from fuzzymote_firmware.identity import Identity

_MAX_BACKOFF_MS = const(600000)
# This much uptime resets the count of consecutive crashes.
_STABLE_UPTIME_MS = const(600000)
_FALLBACK_CRASH_COUNT = const(3)
_MAX_CRASH_COUNT = const(16)
# The watchdog cannot be stopped, so Ctrl-C sets this timeout. It then restarts a board left at the REPL.
_REPL_WATCHDOG_TIMEOUT_MS = const(3600000)
# The time for printed text to leave the serial port.
_OUTPUT_DRAIN_MS = const(100)
# While the board is awake, RTC memory holds one of these states and the number of consecutive crashes.
_RUNNING = const(1)
_CRASHED = const(2)
_TESTED = const(3)
_BOOT_STATE_BYTES = const(2)


def boot_device() -> None:
    """Run the self-test if it is due, then the device, until Ctrl-C. After an exception, reset the board."""
    supervisor = _Supervisor()
    try:
        try:
            if not supervisor.is_tested:
                supervisor.wait_for_interrupt()
                supervisor.run_self_test()
            supervisor.run_device()
        except Exception as error:
            supervisor.stop_device()
            gc.collect()
            description = _format_exception(error)
            print("fuzzymote crashed:", description)
            if supervisor.is_cold_boot:
                supervisor.print_self_test(error=description)
            supervisor.record_crash(description)
            supervisor.write_boot_state(_CRASHED)
            time.sleep_ms(_OUTPUT_DRAIN_MS)
            machine.reset()
    except KeyboardInterrupt:
        machine.WDT(timeout=_REPL_WATCHDOG_TIMEOUT_MS)
        machine.RTC().memory(b"")
        supervisor.stop_device()


class _Supervisor:
    """One boot of the board: its cause, its self-test, its device and the count of consecutive crashes."""

    def __init__(self) -> None:
        self._identity: Identity = _load_json(IDENTITY_PATH)
        self._device: Device | None = None
        self._failed_kernels: list[str] = []
        cause, rtc_memory = machine.reset_cause(), machine.RTC().memory()
        self.is_cold_boot = cause != machine.DEEPSLEEP_RESET or len(rtc_memory) <= _BOOT_STATE_BYTES
        self._sleep_memory = b"" if self.is_cold_boot else rtc_memory
        state, crash_count = rtc_memory if len(rtc_memory) == _BOOT_STATE_BYTES else (0, 0)
        self.is_tested = not self.is_cold_boot or (cause == machine.SOFT_RESET and state == _TESTED)
        self._crash_count = 0
        if self.is_tested or cause in (machine.HARD_RESET, machine.WDT_RESET):
            self._crash_count = crash_count
            if state == _RUNNING:
                self.record_crash("watchdog reset" if cause == machine.WDT_RESET else "the chip panicked")
        self.write_boot_state(_RUNNING)

    def write_boot_state(self, state: int) -> None:
        """Write `state` and the crash count to RTC memory."""
        machine.RTC().memory(bytes((state, self._crash_count)))

    def wait_for_interrupt(self) -> None:
        """Give Ctrl-C time to arrive, then back off exponentially after consecutive crashes."""
        time.sleep_ms(BOOT_PAUSE_MS)
        if self._crash_count > 1:
            sleep_ms = time.sleep_ms if self._identity["link"] == "serial" else machine.lightsleep
            sleep_ms(min(BOOT_PAUSE_MS << self._crash_count, _MAX_BACKOFF_MS))

    def run_self_test(self) -> None:
        """Check the kernels against the host's checksums, then soft-reset. Raise ValueError on a mismatch."""
        from fuzzymote_firmware.board.selftest import compute_kernel_checksums

        case = _load_json(SELF_TEST_PATH)
        checksums = compute_kernel_checksums(bytes.fromhex(case["model"]))
        self._failed_kernels = [name for name in checksums if checksums[name] != case["answers"][name]]
        if self._failed_kernels:
            raise ValueError("self-test failed", self._failed_kernels)
        # Only a reset frees the heap and the executable memory of kernels that the device does not use.
        self.write_boot_state(_TESTED)
        machine.soft_reset()

    def run_device(self) -> None:
        """Create the board and the device, and run the main loop."""
        board = Board(self._identity, self._sleep_memory)
        self._device = device = _create_device(board)
        self._sleep_memory = board.snapshot = b""
        if self.is_cold_boot:
            sampler = device.sampler
            wait_ms = sampler.run_step()
            while sampler.conversion_end_ms:
                time.sleep_ms(wait_ms)
                wait_ms = sampler.run_step()
            gc.collect()
            self.print_self_test(
                free=gc.mem_free(), counts=sampler.latest_counts, failed_reads=sampler.failed_read_count
            )
        while True:
            wait_ms = device.run_step()
            if self._crash_count and board.get_uptime_ms() > _STABLE_UPTIME_MS:
                self._crash_count = 0
                self.write_boot_state(_RUNNING)
            board.wait_for_event(device, wait_ms)

    def print_self_test(self, **fields: object) -> None:
        """Print the self-test line, with `fields` as further JSON keys. This ends a cold boot."""
        self.is_cold_boot = False
        report = {"id": self._identity["id"], "failed": self._failed_kernels}
        report.update(fields)
        print("fuzzymote self-test", json.dumps(report))

    def stop_device(self) -> None:
        """Shut the device down, if it was created, and release it."""
        device, self._device = self._device, None
        try:
            if device:
                device.shut_down()
        except Exception:
            pass  # the fault that stopped the firmware may recur here

    def record_crash(self, description: str) -> None:
        """Count a crash and store its `description`. After several, disable what may have caused them."""
        self._crash_count = min(self._crash_count + 1, _MAX_CRASH_COUNT)
        is_fallback = self._crash_count >= _FALLBACK_CRASH_COUNT
        storage = FlashStorage(self._identity["data"])
        if is_fallback:
            # Boot with the flashed settings and no model, so that the crash can be reported.
            storage.remove_file(ACTIVE_IDS_FILE)
        try:
            storage.replace_file(CRASH_FILE, description.encode())
            if is_fallback:
                # The cause may be in the spool. The records of a quarantined file are relayed undecoded.
                for name, numbers in iter_matching_files(storage, SPOOL_TEMPLATE):
                    storage.rename_file(name, QUARANTINED_SPOOL_TEMPLATE % numbers)
        except OSError:
            pass


def _create_device(board: Board) -> "Device":
    identity = board.identity
    credentials = identity["id"], bytes.fromhex(identity["secret"])
    with open(SETTINGS_PATH, "rb") as file:
        flashed_settings = file.read()
    if identity["role"] == "head":
        from fuzzymote_firmware.head.head import Head

        return Head(board, credentials, flashed_settings)
    from fuzzymote_firmware.node.node import Node

    return Node(board, credentials, flashed_settings, board.snapshot)


def _load_json(path: str) -> "Any":
    with open(path) as file:
        return json.load(file)


def _format_exception(error: Exception) -> str:
    """Return the message of `error`, then the source file and line of each frame, innermost first."""
    traceback, unit_sources, locations = io.StringIO(), _load_json(SOURCES_PATH), ""
    sys.print_exception(error, traceback)
    # After the title, each frame is `  File "NAME", line NUMBER, in FUNCTION`. The message follows them.
    for line in traceback.getvalue().split("\n")[1:]:
        if not line.startswith("  "):
            break
        _, unit_name, suffix = line.split('"')
        line_number = int(suffix.split(",")[1].split()[-1])
        sources = unit_sources.get(unit_name, [[0, unit_name]])
        line_offset, file_name = max([(offset, name) for offset, name in sources if offset <= line_number])
        locations = " < %s:%d%s" % (file_name, line_number - line_offset, locations)
    return "%.120s%s" % (line, locations)
