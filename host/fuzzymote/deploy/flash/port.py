"""The serial port during a flash: finds it, brings the board to its REPL, and reads its self-test."""

import errno
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import serial

from fuzzymote.deploy.build.image import SelfTest, parse_self_test
from fuzzymote.errors import FuzzymoteError
from fuzzymote.hardware.usb_ports import BAUD_RATE, find_ports
from fuzzymote_firmware.board.limits import BOOT_PAUSE_MS

# Ctrl-C stops a program, and Ctrl-B exits a raw REPL that an earlier tool left open.
_INTERRUPT = b"\r\x03\x02"
_TRACEBACK_PATTERN = re.compile(rb"Traceback \(most.*\n(?:  .*\n)*(.+)\n(?s:.*)>>> ")
# A second Ctrl-C must not interrupt the firmware while it saves its readings after the first.
_PROBE_INTERVAL_S = 1
# Longer than a scan for access points, during which a board reads no input.
_AWAKE_TIMEOUT_S = 3
_BOOT_TIMEOUT_S = BOOT_PAUSE_MS / 1000 + 2
_BUTTON_TIMEOUT_S = 20
_SELF_TEST_TIMEOUT_S = BOOT_PAUSE_MS / 1000 + 27


def wait_for_usb_port(port: str | None, log: Callable[[str], None]) -> None:
    """Wait until `port`, or any ESP32 if it is None, is on USB, and ask for a reset through `log`.

    A chip with native USB disconnects while it sleeps.
    """

    def is_present() -> bool:
        return "://" in port or port in find_ports() or Path(port).exists() if port else bool(find_ports())

    if not is_present():
        log("The board is not on USB. If it is plugged in and asleep, press its reset button now.")
    deadline = time.monotonic() + _BUTTON_TIMEOUT_S
    while not is_present() and time.monotonic() < deadline:
        time.sleep(0.1)


def find_single_port() -> str:
    """Return the port of the only ESP32 on USB; raise FuzzymoteError if there are none or several."""
    ports = find_ports()
    if not ports:
        raise FuzzymoteError(
            "no ESP32 is on USB; plug one in with a cable that carries data, or name its --port"
        )
    if len(ports) > 1:
        raise FuzzymoteError(f"several boards are on USB; pick one with --port {' or '.join(ports)}")
    return ports[0]


def enter_repl(port: str, log: Callable[[str], None]) -> bool:
    """Interrupt the board at `port`, and return whether it reached its REPL.

    A sleeping board reads no input, so it is reset, by RTS or by a request through `log`, and interrupted
    during its boot pause.
    """
    with _open_port(port) as connection:
        if _read_until(connection, _INTERRUPT, _AWAKE_TIMEOUT_S, _has_prompt):
            return True
        with suppress(OSError):  # not every port has these lines
            connection.dtr, connection.rts = False, True
            time.sleep(0.1)
            connection.rts = False
    # Opening raises DTR, which would send a chip that is just leaving reset to its bootloader.
    time.sleep(0.5)
    if _reconnect_and_read(port, _INTERRUPT, _BOOT_TIMEOUT_S, _has_prompt):
        return True
    log("The board does not answer. Press its reset button (EN or RST) now.")
    return bool(_reconnect_and_read(port, _INTERRUPT, _BUTTON_TIMEOUT_S, _has_prompt))


def restart_board(port: str, wait_for_self_test: bool = True) -> SelfTest | None:
    """Reset the board at `port` from its REPL, and return its self-test if `wait_for_self_test` is set."""
    # One connection does both, so that no output is missed.
    with _open_port(port) as connection:
        _read_until(connection, _INTERRUPT, _AWAKE_TIMEOUT_S, _has_prompt)
        with suppress(OSError):
            connection.write(b"import machine; machine.reset()\r")
            connection.flush()
        deadline = time.monotonic() + _SELF_TEST_TIMEOUT_S
        timeout_s = _SELF_TEST_TIMEOUT_S if wait_for_self_test else 0.3
        received = _read_until(connection, b"", timeout_s, _parse_boot_output)
    if wait_for_self_test and not received:
        # A native USB port disconnects briefly during the reset.
        received = _reconnect_and_read(port, b"", deadline - time.monotonic(), _parse_boot_output)
    return _parse_boot_output(received)


def _has_prompt(received: bytes) -> bool:
    return b">>> " in received


def _parse_boot_output(received: bytes) -> SelfTest | None:
    """Return the self-test in `received`, or the exception that stopped boot.py or main.py."""
    if match := _TRACEBACK_PATTERN.search(received.partition(b"machine.reset()")[2] or received):
        return SelfTest(id=0, failed=[], error=match[1].decode(errors="replace").strip())
    return parse_self_test(received)


def _reconnect_and_read(
    port: str, probe: bytes, timeout_s: float, is_complete: Callable[[bytes], object]
) -> bytes:
    """Call `_read_until` until `timeout_s` has passed, reopening `port` whenever it disconnects."""
    deadline = time.monotonic() + timeout_s
    while (remaining_s := deadline - time.monotonic()) > 0:
        with suppress(FuzzymoteError), _open_port(port) as connection:
            if received := _read_until(connection, probe, remaining_s, is_complete):
                return received
        time.sleep(0.1)
    return b""


def _read_until(
    connection: serial.Serial, probe: bytes, timeout_s: float, is_complete: Callable[[bytes], object]
) -> bytes:
    """Write `probe` once a second, and read until `is_complete(received)` is true.

    Return the bytes received, or b"" after `timeout_s` or an OSError.
    """
    received, now = b"", time.monotonic()
    deadline, next_probe_time = now + timeout_s, now
    with suppress(OSError):
        while (now := time.monotonic()) < deadline:
            if probe and now >= next_probe_time:
                connection.write(probe)
                next_probe_time = now + _PROBE_INTERVAL_S
            received = received[-4096:] + connection.read(4096)
            if is_complete(received):
                return received
    return b""


@contextmanager
def _open_port(port: str) -> Iterator[serial.Serial]:
    try:
        connection = serial.serial_for_url(port, BAUD_RATE, timeout=0.05, write_timeout=1, exclusive=True)
    except (OSError, ValueError) as error:
        raise FuzzymoteError(_describe_open_error(port, error)) from None
    try:
        yield connection
    finally:
        # In this order, because RTS alone would reset the board.
        with suppress(OSError):
            connection.rts = False
            connection.dtr = False
        connection.close()


def _describe_open_error(port: str, error: Exception) -> str:
    error_number = getattr(error, "errno", None)
    # Windows reports a busy port as access denied, and only in the message text.
    if error_number in (errno.EAGAIN, errno.EBUSY) or "PermissionError" in str(error):
        return f"{port} is in use by another program; stop `fuzzymote collect`, or any serial monitor, first"
    if error_number == errno.EACCES:
        return f"you may not use {port}; run `sudo usermod -aG dialout $USER` and log in again"
    if error_number == errno.ENOENT:
        return f"there is no port {port}; check the cable, or leave out --port to have it found"
    return f"cannot open {port}: {error}"
