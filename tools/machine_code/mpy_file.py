"""Extracts viper machine code from a .mpy file (format 6; see MicroPython's py/persistentcode.c)."""

import ast
import io
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from fuzzymote.deploy.build.crosscompile import compile_module

_FUN_TABLE, _STR, _BYTES, _INT, _TUPLE = 0, 5, 6, 7, 10
_BYTECODE, _VIPER = 0, 2


@dataclass(frozen=True)
class NativeModule:
    """The machine code of each viper function in a module, by name, and its constants."""

    code: dict[str, bytes]
    # The module's table of objects: big literals by value, None for MicroPython's table of helpers.
    constants: list[int | None]


@cache
def load_native_module(source: Path, arch: str) -> NativeModule:
    """Compile `source` for `arch`, and extract its viper functions."""
    stream = io.BytesIO(compile_module(source, arch))
    if (magic := stream.read(4)[:2]) != b"M\x06":
        raise ValueError(f"unsupported .mpy header {magic!r} for {source}")
    name_count, constant_count = _read_varint(stream), _read_varint(stream)
    for _ in range(name_count):
        size = _read_varint(stream)
        if not size & 1:
            stream.read(size // 2 + 1)
    constants = [_read_constant(stream) for _ in range(constant_count)]
    # Viper functions are saved without names, in the order of the source.
    names = [
        node.name
        for node in ast.parse(source.read_bytes()).body
        if isinstance(node, ast.FunctionDef) and "micropython.viper" in map(ast.unparse, node.decorator_list)
    ]
    return NativeModule(dict(zip(names, _iter_viper_code(stream), strict=True)), constants)


def _read_varint(stream: io.BytesIO) -> int:
    value, byte = 0, 0x80
    while byte & 0x80:
        byte = stream.read(1)[0]
        value = value << 7 | byte & 0x7F
    return value


def _read_constant(stream: io.BytesIO) -> int | None:
    kind = stream.read(1)[0]
    if kind == _TUPLE:
        for _ in range(_read_varint(stream)):
            _read_constant(stream)
    elif kind >= _STR:
        text = stream.read(_read_varint(stream) + (kind in (_STR, _BYTES)))
        if kind == _INT:
            return int(text)
    return None if kind == _FUN_TABLE else 0


def _iter_viper_code(stream: io.BytesIO) -> Iterator[bytes]:
    header = _read_varint(stream)
    code = stream.read(header >> 3)
    if header & 3 != _BYTECODE:
        _read_varint(stream)
    if header & 3 == _VIPER:
        yield code
    for _ in range(_read_varint(stream) if header & 4 else 0):
        yield from _iter_viper_code(stream)
