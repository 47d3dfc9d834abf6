"""The REPL that runs when main.py ends: the raw mode that mpremote uses, and a single-line friendly mode."""

import sys

from chip_constants import SOFT_RESET
from emulator_rpc import call_emulator

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_CTRL_A = b"\x01"  # enters raw mode
_CTRL_B = b"\x02"  # leaves raw mode
_CTRL_D = b"\x04"  # ends input, or on an empty line resets the interpreter
_RAW_TERMINATORS = _CTRL_A + _CTRL_B + _CTRL_D
_FRIENDLY_TERMINATORS = _RAW_TERMINATORS + b"\r\n"
_RAW_BANNER = b"raw REPL; CTRL-B to exit\r\n"
_RAW_PASTE_REQUEST = b"\x05A"
_RAW_PASTE_ACCEPTED = b"R\x01"
_WINDOW_INCREMENT = b"\x01"
_PASTE_WINDOW_BYTES = 128
_write_output = sys.stdout.buffer.write


def _execute_source(source: "Any", namespace: "dict[str, object]", mode: str, separator: bytes = b"") -> None:
    """Run `source`, and write `separator` after its output and again after its traceback, if any."""
    error = None
    try:
        exec(compile(source, "<stdin>", mode), namespace)
    except SystemExit:
        call_emulator("reset_chip", SOFT_RESET, mode == "exec")
    except BaseException as raised_error:
        error = raised_error
    _write_output(separator)
    if error:
        sys.print_exception(error)
    _write_output(separator)


def _read_raw_paste() -> bytearray:
    _write_output(_RAW_PASTE_ACCEPTED + _PASTE_WINDOW_BYTES.to_bytes(2, "little") + _WINDOW_INCREMENT)
    source = bytearray()
    while (byte := sys.stdin.buffer.read(1)) != _CTRL_D:
        source.extend(byte)
        if len(source) % _PASTE_WINDOW_BYTES == 0:
            _write_output(_WINDOW_INCREMENT)
    _write_output(_CTRL_D)
    return source


def _read_line(is_raw: bool) -> "tuple[bytes, bytes]":
    """Return the text of the next line, and the control character that terminated it."""
    line = bytearray()
    while True:
        byte = sys.stdin.buffer.read(1)
        if byte in (_RAW_TERMINATORS if is_raw else _FRIENDLY_TERMINATORS):
            return bytes(line), byte
        line.extend(byte)
        if not is_raw:
            _write_output(byte)


def run_repl(namespace: "dict[str, object]", is_raw: bool) -> None:
    """Execute input in `namespace` until the next reset, starting in raw mode if `is_raw`."""
    _write_output(_RAW_BANNER + b">" if is_raw else b"MicroPython on a virtual board\r\n>>> ")
    while True:
        try:
            line, terminator = _read_line(is_raw)
            if is_raw and terminator == _CTRL_A and line == _RAW_PASTE_REQUEST:
                _execute_source(bytes(_read_raw_paste()), namespace, "exec", _CTRL_D)
            elif terminator in (_CTRL_A, _CTRL_B):
                is_raw = terminator == _CTRL_A
                _write_output(b"\r\n" + _RAW_BANNER * is_raw)
            elif terminator == _CTRL_D and not line:
                _write_output(b"OK" * is_raw + b"\r\nMPY: soft reboot\r\n")
                call_emulator("reset_chip", SOFT_RESET, is_raw)
            elif is_raw:
                _write_output(b"OK")
                _execute_source(line, namespace, "exec", _CTRL_D)
            else:
                _write_output(b"\r\n")
                if line:
                    _execute_source(line, namespace, "single")
        except KeyboardInterrupt:
            if is_raw:
                continue
            _write_output(b"\r\n")
        _write_output(b">" if is_raw else b">>> ")
