"""Builds the firmware that one kind of device needs."""

import hashlib
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import msgspec
from platformdirs import user_cache_path

from fuzzymote.deploy.build.crosscompile import compile_module
from fuzzymote.deploy.build.linker import LinkedUnits, Linker, SourceMap, find_source_path
from fuzzymote.deploy.build.short_names import (
    find_defined_member_names,
    find_public_member_names,
    shorten_names,
)
from fuzzymote.files import write_atomically

_PACKAGE = "fuzzymote_firmware"
_MAIN_MODULE = f"{_PACKAGE}.board.main"
# Names that main.py, a user's driver, `flash` or the emulator's mock sensors use or define.
_ENTRY_POINTS = {
    "boot_device",
    "Driver",
    "open_sensors",
    "get_next_sample_time_s",
    "start_conversions",
    "read_battery_mv",
}


@dataclass(frozen=True)
class Firmware:
    """The compiled firmware of one kind of device."""

    main: bytes  # the text of main.py
    modules: dict[str, bytes]  # .mpy files by their path on the board
    contents: dict[str, SourceMap]  # by the file name that appears in tracebacks


def get_module_path(module: str, source_path: Path) -> str:
    """Return the path on a board of the compiled `module`, whose source is at `source_path`."""
    suffix = "/__init__.mpy" if source_path.name == "__init__.py" else ".mpy"
    return "lib/" + module.replace(".", "/") + suffix


@cache
def build_firmware(role: str, link: str, has_wifi: bool, drivers: tuple[str, ...], arch: str) -> Firmware:
    """Link and compile the firmware of a device with `role` and `link` for the instruction set `arch`.

    `has_wifi` includes UDP. `drivers` are the dotted names of the sensors package and of its drivers.
    """
    cache_key = hashlib.sha256(_hash_sources() + repr((role, link, has_wifi, drivers)).encode())
    cache_path = user_cache_path("fuzzymote") / "linked" / f"{cache_key.hexdigest()}.msgpack"
    if not cache_path.exists():
        with write_atomically(cache_path) as temporary_path:
            temporary_path.write_bytes(msgspec.msgpack.encode(_link_firmware(role, link, has_wifi, drivers)))
    texts, source_maps = msgspec.msgpack.decode(cache_path.read_bytes(), type=LinkedUnits)
    main_text = texts.pop(_MAIN_MODULE).lstrip()
    modules = {}
    with tempfile.TemporaryDirectory() as temporary_directory:
        for module, text in texts.items():
            source_path = find_source_path(module)
            linked_path = Path(temporary_directory, source_path.name)
            linked_path.write_bytes(text)
            modules[get_module_path(module, source_path)] = compile_module(linked_path, arch)
    contents = {find_source_path(unit).name: source_map for unit, source_map in source_maps.items()}
    return Firmware(main_text, modules, contents)


@cache
def _hash_sources() -> bytes:
    paths = [Path(__file__).with_name(name) for name in ("firmware.py", "linker.py", "short_names.py")]
    for package in (_PACKAGE, "fuzzymote_math"):
        paths += sorted(find_source_path(package).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.name.encode() + path.read_bytes() for path in paths)).digest()


def _link_firmware(role: str, link: str, has_wifi: bool, drivers: tuple[str, ...]) -> LinkedUnits:
    core = ["board.boot", f"{role}.{role}", "links.serial" if link == "serial" else "links.uplink"]
    rules = ["inference"]
    if has_wifi:
        core.append("links.udp")
    if role == "head":
        core.append("links.downlink")
        rules.append("head.joint_inference")
    # A node that wakes from deep sleep loads the units after `core` only if its settings or model use them.
    unit_roots = {
        "core": [f"{_PACKAGE}.{module}" for module in core],
        "clustering": [f"{_PACKAGE}.storage.spool"],
        "rules": [f"{_PACKAGE}.{module}" for module in rules],
        "plans": ["fuzzymote_math.features"],
        "known_answers": [f"{_PACKAGE}.board.selftest"],
    }
    texts, source_maps = Linker(
        {f"{_PACKAGE}.{unit}": roots for unit, roots in unit_roots.items()}
        | {module: [module] for module in (*drivers, _MAIN_MODULE)}
    ).link_units()
    return LinkedUnits(shorten_names(texts, _find_kept_names()), source_maps)


def _find_kept_names() -> set[str]:
    """Return the names that must not be shortened, because MicroPython or unlinked code may share them."""
    package_directory = find_source_path(_PACKAGE).parent
    sensor_paths = {*package_directory.glob("sensors/*.py")}
    platform_paths = {*package_directory.glob("board/*.py"), *package_directory.glob("links/*.py")}
    # A user's driver may define any name, such as `sleep_ms`, so drivers do not count as the firmware here.
    firmware_paths = {*package_directory.rglob("*.py")} - sensor_paths

    def collect_names(find_names: Callable[[bytes], set[str]], paths: set[Path]) -> set[str]:
        return {name for path in paths for name in find_names(path.read_bytes())}

    # `board` and `links` use both the platform's objects and the firmware's. A one-word member such as
    # `config` may belong to either, but a multi-word member that the firmware defines is taken to be its own.
    platform_names = collect_names(find_public_member_names, platform_paths)
    platform_names -= {
        name for name in collect_names(find_defined_member_names, firmware_paths) if "_" in name
    }
    return platform_names | collect_names(find_public_member_names, sensor_paths) | _ENTRY_POINTS
