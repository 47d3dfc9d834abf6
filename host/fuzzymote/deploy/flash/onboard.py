"""Runs on the board, never on the host: `flash` sends this source, followed by one call, through mpremote."""

import gc
import hashlib
import json
import os
import sys
import time

ARCHIVE_PATH = "fuzzymote/pack"
_TEMPORARY_PATH = "fuzzymote/part"
# The first line of a main.py that is an installer; after an interruption, it resumes at the next boot.
INSTALLER_HEADER = "# fuzzymote installer\n"
RESULT_PREFIX = "fuzzymote answer "
_DIRECTORY_BIT = 0x4000


def probe_board(directories: "list[str]", paths: "list[str]") -> None:
    """Print the board's identity, and the SHA-256 of each of `paths` and of each file under `directories`."""
    if _read_file("main.py", len(INSTALLER_HEADER)) == INSTALLER_HEADER.encode():
        try:
            exec(_read_file("main.py"), {"__name__": "probe"})
        except OSError:
            _remove_file("main.py")  # the current flash repairs whatever the installer left incomplete
    _remove_file(ARCHIVE_PATH)
    for directory in directories:
        paths += _list_files(directory)
    try:
        identity = json.loads(_read_file("fuzzymote/identity.json"))
    except ValueError:
        identity = {}
    _, block_bytes, _, _, free_block_count = os.statvfs(".")[:5]
    *_, machine = os.uname()
    info = {
        "machine": machine,
        "version": sys.implementation.version[:3],
        "mpy": getattr(sys.implementation, "_mpy", 0),
        "free_bytes": block_bytes * free_block_count,
        "root_names": os.listdir("."),
        "hashes": {path: _hash_file(path) for path in paths},
        "installed_main_hash": _read_file("fuzzymote/main.sha256").decode(),
        "data_directory": identity.get("data", ""),
    }
    print(RESULT_PREFIX + json.dumps(info))


def start_install(archive_hash: str, renames: "list[tuple[str, str]]") -> None:
    """Verify the archive against `archive_hash`, apply `renames`, and run its installer as main.py.

    Until the last rename, the board still boots its previous firmware.
    """
    if _hash_file(ARCHIVE_PATH) != archive_hash:
        raise OSError(ARCHIVE_PATH + " was damaged in transfer")
    with open(ARCHIVE_PATH, "rb") as archive, open(_TEMPORARY_PATH, "wb") as temporary_file:
        temporary_file.write(archive.read(int(archive.readline())))
    for old_path, new_path in renames:
        os.rename(old_path, new_path)
    os.rename(_TEMPORARY_PATH, "main.py")
    exec(_read_file("main.py"), {"__name__": "flash"})


def extract_archive(files: "list[tuple[str, int]]", stale_paths: "list[str]") -> None:
    """Remove `stale_paths`, and extract `files`, given as path and size.

    It is safe to repeat until main.py, the last file, has been replaced.
    """
    for path in stale_paths:
        _remove_file(path)
    with open(ARCHIVE_PATH, "rb") as archive:
        archive.seek(int(archive.readline()), 1)
        for path, size in files:
            make_parent_directories(path)
            with open(_TEMPORARY_PATH, "wb") as temporary_file:
                for offset in range(0, size, 4096):
                    temporary_file.write(archive.read(min(4096, size - offset)))
            os.rename(_TEMPORARY_PATH, path)
    _remove_file(ARCHIVE_PATH)
    if __name__ == "__main__":
        __import__("machine").reset()


def probe_sensors(indices: "list[int]") -> None:
    """Read the sensors at `indices` in the settings, and print the fault of each, or "" if it has none."""
    gc.collect()
    from fuzzymote_firmware.sensors import open_sensors  # noqa: PLC0415 (absent until installed)

    entries = json.loads(_read_file("fuzzymote/settings.json"))["sensors"]
    sensors = open_sensors({"sensors": [entries[index] for index in indices]}, None)  # type: ignore[arg-type]
    assert sensors
    time.sleep(sensors.start_conversions() / 1000)
    sensors.read(None, [0] * 8)
    faults = [slot.fault and (str(slot.fault) or type(slot.fault).__name__) for slot in sensors.slots]
    print(RESULT_PREFIX + json.dumps([fault or "" for fault in faults]))


def make_parent_directories(path: str) -> None:
    """Create the missing parent directories of `path`."""
    parts = path.split("/")
    for depth in range(1, len(parts)):
        try:  # noqa: SIM105 (MicroPython has no contextlib)
            os.mkdir("/".join(parts[:depth]))
        except OSError:
            pass  # it already exists


def _list_files(directory: str) -> "list[str]":
    paths = []
    for name in os.listdir(directory) if _get_mode(directory) & _DIRECTORY_BIT else ():
        path = directory + "/" + name
        paths += _list_files(path) if _get_mode(path) & _DIRECTORY_BIT else [path]
    return paths


def _get_mode(path: str) -> int:
    try:
        return int(os.stat(path)[0])
    except OSError:
        return 0


def _read_file(path: str, size: int = -1) -> bytes:
    if not _get_mode(path):
        return b""
    with open(path, "rb") as file:
        return file.read(size)


def _hash_file(path: str) -> str:
    if not _get_mode(path):
        return ""
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(1024):
            digest.update(block)
    return digest.digest().hex()


def _remove_file(path: str) -> None:
    if _get_mode(path):
        os.remove(path)
