"""The sensor types, read from the `/// sensors` comment of each driver, so that a sensor is one file.

Field names are the keys of that comment, which docs/sensors.md describes.
"""

import re
import tomllib
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

DRIVER_DIRECTORY = Path(str(files("fuzzymote_firmware"))) / "sensors"
_METADATA_PATTERN = re.compile(r"^# /// sensors\n(.*?)^# ///$", re.MULTILINE | re.DOTALL)

OptionKind = Literal[
    "pin", "adc", "sda", "scl", "address", "number", "debounce", "rom", "file", "function", "period"
]
PIN_KINDS = ("pin", "adc", "sda", "scl")


class OptionSpec(Struct, frozen=True, forbid_unknown_fields=True):
    """The kind, default and valid values of one key of a sensor in site.toml."""

    kind: OptionKind
    default: Any = None
    limits: tuple[float, float] = (-1e9, 1e9)
    choices: tuple[int, ...] = ()
    shared_by: str = ""  # sensors may share this pin if they all differ in that key


class OutputSpec(Struct, frozen=True, forbid_unknown_fields=True):
    """One value that a driver returns. Multiplied by the option `times` and by `factor`, it is in `unit`."""

    name: str
    quantity: str | None = None  # by default, the name
    unit: str = ""
    limits: tuple[float, float] = (
        -1e30,
        1e30,
    )  # of the driver's value; a value outside them is a failed read
    value: int | None = None  # index in the driver's result; by default, its index in `outputs`
    times: str = ""
    factor: float = 1
    absent: str = ""  # the option whose value is used when the driver returns None
    any_quantity: bool = False  # `gain` may convert it to another quantity
    battery: bool = False

    @property
    def measured_quantity(self) -> str:
        """The quantity of the output: `quantity`, or by default `name`."""
        return self.name if self.quantity is None else self.quantity


class SensorType(Struct, frozen=True, forbid_unknown_fields=True):
    """A sensor type: its driver module, options, outputs and constraints."""

    driver: str
    keys: dict[str, OptionSpec] = {}
    outputs: tuple[OutputSpec, ...] = ()
    # The single output is repeated for each entry of `channels`, whose keys are these.
    listed: Literal["", "bssid", "tag", "channel"] = ""
    min_period: int = 1
    takes_ms: int = 0  # the duration of one sample
    stays_awake: str = ""  # the reason that the board must not sleep; empty if it may
    radio: Literal["", "scan", "send", "listen"] = ""


@cache
def load_sensor_types() -> dict[str, SensorType]:
    """Return every sensor type that the drivers declare, by name."""
    sensor_types = {}
    for path in sorted(DRIVER_DIRECTORY.glob("*.py")):
        if match := _METADATA_PATTERN.search(path.read_text(encoding="utf-8")):
            tables = tomllib.loads(re.sub(r"(?m)^#", "", match[1]))
            for name, table in tables.items():
                inherited = tables.get(table.pop("like", None), {})
                sensor_types[name] = msgspec.convert({**inherited, **table, "driver": path.stem}, SensorType)
    return sensor_types
