"""Frames as lines of text on a serial port. docs/links.md gives the layout.

A line is a Python comment without control characters, so Ctrl-C still interrupts the firmware and a line
that reaches the REPL has no effect.
"""

from binascii import a2b_base64, b2a_base64

from fuzzymote_math.port import const

_MARKER = b"#fz"
_KIND_OFFSET = const(3)
_DATA_OFFSET = const(4)
# The kind follows the marker. Kinds differ by direction, so an echo is never parsed as a reply.
REQUEST = b">"  # from the board: a complete frame
MORE = b"?"  # from the board: requests the second fragment of the reply
START = b"+"  # to the board: the first fragment of a reply
END = b"<"  # to the board: the last or only fragment of a reply
# Encodes to a 173-byte line, so that a short line also fits the board's 259-byte ring buffer.
MAX_FRAGMENT_BYTES = const(126)
MAX_LINE_BYTES = const(344)


def encode_line(kind: bytes, data: bytes = b"") -> bytes:
    """Return the newline-terminated line of `kind` that contains `data`."""
    return _MARKER + kind + b2a_base64(data)


def decode_line(line: bytes) -> "tuple[bytes, bytes]":
    """Return (kind, data) from `line`, skipping leading noise. Both are empty if `line` is invalid."""
    start = line.rfind(_MARKER)
    if start >= 0:
        try:
            return line[start + _KIND_OFFSET : start + _DATA_OFFSET], a2b_base64(line[start + _DATA_OFFSET :])
        except ValueError:
            pass
    return b"", b""
