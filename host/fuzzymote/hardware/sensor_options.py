"""Validates the options of a sensor, and converts them to the form that its driver takes."""

import re
from pathlib import Path

from fuzzymote.errors import FuzzymoteError
from fuzzymote.hardware.boards import BoardSpec
from fuzzymote.hardware.sensor_catalogue import PIN_KINDS, OptionSpec


def parse_option(spec: OptionSpec, value: object, board: BoardSpec, key_path: str) -> object:
    """Validate `value` against `spec`, and return it in the driver's form.

    `value` is None if site.toml omits `key_path`; the default then comes from `spec` or from `board`.
    """
    if value is None:
        default = {"sda": board.pins.sda, "scl": board.pins.scl}.get(spec.kind, spec.default)
        if default is None:
            raise FuzzymoteError(f"{key_path} is missing; docs/sensors.md lists the keys of each sensor")
        return default
    if spec.kind in PIN_KINDS:
        if type(value) is not int:
            raise FuzzymoteError(
                f"{key_path} is {value!r}; give the GPIO's number, such as 4, without quotes"
            )
    elif spec.kind == "address":
        if type(value) is not int or value not in spec.choices:
            raise FuzzymoteError(
                f"{key_path} is {value!r}; it must be {' or '.join(map(hex, spec.choices))}, without quotes"
            )
    elif spec.kind in ("number", "debounce"):
        if not spec.limits[0] <= parse_number(value, key_path) <= spec.limits[1]:
            raise FuzzymoteError(
                f"{key_path} is {value!r}; it must be from {spec.limits[0]:g} to {spec.limits[1]:g}"
            )
    elif spec.kind == "rom":
        return parse_hex_address(
            value, 8, f"{key_path} is {value!r}; give the 16 hexadecimal digits that flash shows"
        )
    elif spec.kind == "file":
        if not (isinstance(value, str) and re.fullmatch(r"[\w-]+\.py", Path(value).name, re.ASCII)):
            raise FuzzymoteError(
                f'{key_path} is {value!r}; it must be a .py file with a plain name, such as "my_sensor.py"'
            )
        return "user_" + Path(value).stem.replace("-", "_")
    elif not (isinstance(value, str) and value.isidentifier()):
        raise FuzzymoteError(f"{key_path} is {value!r}; it must be the name of a function")
    return value


def parse_number(value: object, key_path: str) -> float:
    """Return `value` if it is a finite number; else raise FuzzymoteError that names `key_path`."""
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 1e12:
        raise FuzzymoteError(f"{key_path} is {value!r}; give a number, without quotes")
    return value


def parse_hex_address(value: object, byte_count: int, error_message: str) -> str:
    """Return `value`, an address of `byte_count` bytes, as lower-case digits without separators.

    Raise FuzzymoteError with `error_message` if it is malformed.
    """
    digits = re.sub(r"[\s:.-]", "", str(value)).lower()
    if not re.fullmatch(f"[0-9a-f]{{{2 * byte_count}}}", digits):
        raise FuzzymoteError(error_message)
    return digits
