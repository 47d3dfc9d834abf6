"""Board specifications. The TOML files in boards/ cite the source of every value."""

from functools import cache
from importlib.resources import files
from pathlib import Path

from msgspec import Struct

from fuzzymote.errors import FuzzymoteError, format_suggestion
from fuzzymote.toml_files import parse_section, read_toml

_FORMAT_VERSION = 1
BOARD_DIRECTORY = Path(str(files("fuzzymote_boards")))


class PinSpec(Struct, frozen=True):
    """The GPIO numbers of a board, by capability."""

    usable: tuple[int, ...]
    flash: tuple[int, ...]
    console: tuple[int, ...]  # the serial port or USB
    input_only: tuple[int, ...]
    high_at_boot: tuple[int, ...]  # strapping pins that must be high at reset
    low_at_boot: tuple[int, ...]  # strapping pins that must be low at reset
    adc1: tuple[int, ...]
    adc2: tuple[int, ...]
    sda: int
    scl: int


class PowerSpec(Struct, frozen=True):
    """The currents of a board in milliamperes, and the charge of each event in millicoulombs."""

    cpu_ma: float
    listen_ma: float
    transmit_ma: float
    light_sleep_ma: float
    deep_sleep_ma: float
    boot_mc: float  # a wake from deep sleep, radio off
    light_wake_mc: float  # a wake from light sleep, radio off
    espnow_mc: float  # this and the following add to the charge of a wake
    wifi_join_mc: float
    scan_mc: float


class BoardSpec(Struct, frozen=True):
    """The specification of one board type, as read from its TOML file."""

    version: int
    chip: str
    arch: str  # mpy-cross's -march
    download: str  # the board's name at micropython.org/download
    flash_offset: int  # where esptool writes MicroPython
    native_usb: bool  # the chip provides the USB port, with no bridge
    clock_mhz: int
    heap_bytes: int
    storage_bytes: int
    pulse_counters: int
    estimated: tuple[str, ...]  # keys, here and in `power`, that have no measurement or datasheet source
    pins: PinSpec
    power: PowerSpec


def list_board_names() -> list[str]:
    """Return the sorted names that `board` accepts in site.toml."""
    return sorted(path.stem for path in BOARD_DIRECTORY.glob("*.toml"))


@cache
def load_board(name: str) -> BoardSpec:
    """Read the specification of the board type `name`; raise FuzzymoteError if it is unknown."""
    if name not in list_board_names():
        raise FuzzymoteError(f"unknown board {name!r}; {format_suggestion(name, list_board_names())}")
    return parse_section(read_toml(BOARD_DIRECTORY / f"{name}.toml", _FORMAT_VERSION), BoardSpec, name)
