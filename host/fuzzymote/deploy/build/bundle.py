"""Writes a device's files as a package for `mpremote mip install`, for flashing from another computer."""

from pathlib import Path

import msgspec

from fuzzymote.deploy.build.image import prepare_board_files
from fuzzymote.errors import FuzzymoteError
from fuzzymote.files import write_atomically
from fuzzymote.site.config import Site
from fuzzymote.site.sensors import load_device_board

MANIFEST_FILE = "package.json"
_GITIGNORE = b"# A fuzzymote bundle. It holds a device's key, so none of it belongs in a repository.\n*\n"


def write_bundle(site: Site, name: str, output_directory: Path, arch: str | None = None) -> dict[str, bytes]:
    """Write the files of device `name` of `site` to `output_directory`, readable only by its owner.

    `arch` defaults to that of the device's board. An earlier bundle is replaced; any other content is an
    error. Return the files by their path on the board.
    """
    if output_directory.exists() and not _is_replaceable(output_directory):
        raise FuzzymoteError(
            f"{output_directory} holds files that are not a bundle's; choose a new or empty directory"
        )
    files = prepare_board_files(site, name, arch or load_device_board(site, name).arch)
    # mip installs under lib, and main.py belongs above it.
    urls = [[path.removeprefix("lib/") if path.startswith("lib/") else f"../{path}", path] for path in files]
    manifest = msgspec.json.format(msgspec.json.encode({"urls": urls, "version": "1"}))
    output_directory.mkdir(parents=True, exist_ok=True)
    output_directory.chmod(0o700)
    # The manifest is deleted first and written last, so that a partial bundle cannot be installed.
    for old_path in sorted(_list_files(output_directory), key=lambda path: path != MANIFEST_FILE):
        (output_directory / old_path).unlink()
    for path, data in {".gitignore": _GITIGNORE, **files, MANIFEST_FILE: manifest}.items():
        with write_atomically(output_directory / path) as temporary_path:
            temporary_path.touch(mode=0o600)
            temporary_path.write_bytes(data)
    return files


def _is_replaceable(output_directory: Path) -> bool:
    if not output_directory.is_dir():
        return False
    try:
        manifest_paths = {
            source
            for _, source in msgspec.json.decode((output_directory / MANIFEST_FILE).read_bytes())["urls"]
        }
        is_bundle = (output_directory / ".gitignore").read_bytes() == _GITIGNORE
    except OSError, ValueError, KeyError, TypeError:
        return not any(output_directory.iterdir())
    return is_bundle and _list_files(output_directory) <= {*manifest_paths, MANIFEST_FILE, ".gitignore"}


def _list_files(output_directory: Path) -> set[str]:
    return {
        path.relative_to(output_directory).as_posix()
        for path in output_directory.rglob("*")
        if not path.is_dir()
    }
