"""Atomic writing of output files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fuzzymote.errors import FuzzymoteError

_SITE_FILES = ("site.toml", "secrets.toml", "site.db", "site.db-wal", "site.db-shm")


def reject_site_file(path: Path) -> None:
    """Raise FuzzymoteError if writing to `path` would replace a site's settings, keys or data."""
    target = path.resolve()
    is_reserved = target.name in _SITE_FILES or (target.name == "recording.parquet" and target.exists())
    if is_reserved and target.with_name("site.toml").exists():
        raise FuzzymoteError(f"{path} is one of a site's own files; choose another name")


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` if the block succeeds."""
    if path.exists() and not path.is_file():
        # Renaming over /dev/stdout or a pipe would replace it; a directory fails when it is opened.
        yield path
        return
    reject_site_file(path)
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = target.with_name(f".{os.getpid()}.{target.name}")
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(target)
    except OSError as error:
        if str(error.filename) == str(temporary_path):
            error.filename = str(path)
        raise
    finally:
        with suppress(OSError):
            temporary_path.unlink()
