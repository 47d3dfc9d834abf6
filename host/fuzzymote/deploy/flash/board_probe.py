"""Checks that a board can run the firmware, and plans the changes that a flash must make to its files."""

import itertools
from dataclasses import dataclass
from hashlib import sha256

import msgspec

from fuzzymote.deploy.build.crosscompile import ARCHITECTURES
from fuzzymote.deploy.build.image import CODE_DIRECTORIES, MAIN_PATH
from fuzzymote.errors import FuzzymoteError
from fuzzymote.hardware.boards import BoardSpec, list_board_names, load_board

MIN_MICROPYTHON_VERSION = (1, 29)
# Version 6.3 of the .mpy format, as in the low bits of sys.implementation._mpy.
_MPY_VERSION = 3 << 8 | 6
_MPY_VERSION_MASK = 0x3FF
_BLOCK_BYTES = 4096


class BoardInfo(msgspec.Struct, frozen=True):
    """The chip, MicroPython version and files that `onboard.probe_board` reports."""

    machine: str
    version: tuple[int, ...]
    mpy: int
    free_bytes: int  # of flash
    root_names: list[str]  # in the root directory
    hashes: dict[str, str]  # by path; empty for a file that does not exist
    installed_main_hash: str  # of the main.py that the last flash installed
    data_directory: str  # of the device that it was last flashed as

    @property
    def arch(self) -> str:
        """The mpy-cross architecture, or an empty string if it is unsupported."""
        return ARCHITECTURES.get(self.mpy >> 10 & 15, "")

    @property
    def is_virtual(self) -> bool:
        """Whether the board is one of `emulate`'s."""
        return self.arch in ("x86", "x64")


@dataclass(frozen=True)
class FileChanges:
    """The files that a flash writes, removes and renames."""

    written: dict[str, bytes]  # main.py is last
    stale: list[str]
    renamed: dict[str, str]  # the user's conflicting files, and their new paths


def format_version(version: tuple[int, ...]) -> str:
    """Join the components of `version` with dots."""
    return ".".join(map(str, version))


def format_micropython_steps(board: BoardSpec, port: str) -> str:
    """Return the instructions for installing MicroPython on a `board` at `port`."""
    return (
        f"download the {format_version(MIN_MICROPYTHON_VERSION)} .bin from https://micropython.org/download/"
        f"{board.download}, then run `pip install esptool`, `esptool --port {port} erase-flash` (this erases "
        f"the board's files), `esptool --port {port} write-flash {board.flash_offset:#x} FILE.bin`, "
        "and flash again"
    )


def check_board(info: BoardInfo, board: BoardSpec, name: str, port: str) -> None:
    """Raise FuzzymoteError unless `info`, read at `port`, is a supported `board` for device `name`."""
    specs = {board_name: load_board(board_name) for board_name in list_board_names()}
    chip = info.machine.rpartition(" with ")[2].replace("-", "")
    detected_name = next((key for key, spec in specs.items() if spec.chip.replace("-", "") == chip), None)
    if detected_name is None:
        chips = ", ".join(spec.chip for spec in specs.values())
        raise FuzzymoteError(f"the board on {port} is a {info.machine!r}; fuzzymote runs on {chips}")
    if specs[detected_name] != board:
        raise FuzzymoteError(
            f"the board on {port} is an {specs[detected_name].chip}, but {name} is an {board.chip}; "
            f'plug in another, or set devices.{name}.board = "{detected_name}" and check its pins'
        )
    if (
        info.version < MIN_MICROPYTHON_VERSION
        or info.mpy & _MPY_VERSION_MASK != _MPY_VERSION
        or not info.arch
    ):
        raise FuzzymoteError(
            f"the board on {port} has MicroPython {format_version(info.version)}, which cannot run "
            f"this firmware; {format_micropython_steps(board, port)}"
        )


def plan_changes(info: BoardInfo, files: dict[str, bytes]) -> FileChanges:
    """Return the changes that install `files` on the board that `info` describes."""
    hashes = {path: digest for path, digest in info.hashes.items() if digest}
    written = {path: data for path, data in files.items() if hashes.get(path) != sha256(data).hexdigest()}
    # Flash installs only compiled modules. A .py of the same name is the user's, and would shadow one.
    extra_paths = [path for path in hashes if path not in files and path.startswith(CODE_DIRECTORIES)]
    stale = [path for path in extra_paths if path.endswith(".mpy")]
    conflicts = [path for path in extra_paths if path.endswith(".py") and f"{path[:-3]}.mpy" in files]
    if MAIN_PATH in written and hashes.get(MAIN_PATH, info.installed_main_hash) != info.installed_main_hash:
        conflicts.append(MAIN_PATH)
    existing_paths = {*info.root_names, *hashes}
    renamed = {path: _choose_backup_path(path, existing_paths) for path in conflicts}
    if written or stale or renamed:
        written.pop(MAIN_PATH, None)
        written[MAIN_PATH] = files[MAIN_PATH]
    return FileChanges(written, stale, renamed)


def check_space(info: BoardInfo, changes: FileChanges, port: str) -> None:
    """Raise FuzzymoteError if `info`, read at `port`, shows too little free flash for `changes`."""
    # The files arrive in one archive, and are extracted beside it.
    required_bytes = sum(2 * len(data) + _BLOCK_BYTES for data in changes.written.values()) + 6 * _BLOCK_BYTES
    if changes.written and required_bytes > info.free_bytes:
        raise FuzzymoteError(
            f"the board on {port} has {info.free_bytes // 1000} kB free, and flashing needs "
            f"{required_bytes // 1000}; list its files with `mpremote connect {port} tree -h` and remove some"
        )


def _choose_backup_path(path: str, existing_paths: set[str]) -> str:
    candidates = (
        f"{path[:-3]}_before_fuzzymote{number if number > 1 else ''}.py" for number in itertools.count(1)
    )
    return next(candidate for candidate in candidates if candidate not in existing_paths)
