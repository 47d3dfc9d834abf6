"""The device's data directory. On littlefs a file changes only when it is closed, and a rename is atomic."""

import os

from fuzzymote_firmware.storage.file_names import TEMPORARY_FILE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# The index of the size in the result of `os.stat`.
_STAT_SIZE = 6


class FlashStorage:
    """The `Storage` in `directory`, which is created if necessary.

    Each read calls `feed_watchdog`, because reading a full spool takes longer than the watchdog's timeout.
    """

    def __init__(self, directory: str, feed_watchdog: "Callable[[], object]" = int) -> None:
        self._feed_watchdog = feed_watchdog
        self._prefix = directory + "/"
        try:
            os.mkdir(directory)
        except OSError:
            pass  # it already exists

    def list_files(self) -> "list[str]":
        """Return the names of all files."""
        return os.listdir(self._prefix[:-1])

    def get_file_size(self, name: str) -> int:
        """Return the size of the file `name` in bytes, or 0 if it does not exist."""
        try:
            return int(os.stat(self._prefix + name)[_STAT_SIZE])
        except OSError:
            return 0

    def read(self, name: str, offset: int = 0, size: int = -1) -> bytes:
        """Return at most `size` bytes (all, if negative) from `offset`; none if `name` does not exist."""
        # MicroPython allocates the requested size, however short the file is.
        remaining_bytes = self.get_file_size(name) - offset
        if remaining_bytes <= 0:
            return b""
        self._feed_watchdog()
        with open(self._prefix + name, "rb") as file:
            file.seek(offset)
            return file.read(remaining_bytes if size < 0 else min(remaining_bytes, size))

    def append_to_file(self, name: str, data: bytes) -> None:
        """Append `data` to the file `name`, creating it if necessary."""
        with open(self._prefix + name, "ab") as file:
            file.write(data)

    def replace_file(self, name: str, data: bytes) -> None:
        """Set the contents of the file `name` to `data`, atomically."""
        with open(self._prefix + TEMPORARY_FILE, "wb") as file:
            file.write(data)
        self.rename_file(TEMPORARY_FILE, name)

    def rename_file(self, name: str, new_name: str) -> None:
        """Rename the file `name` to `new_name`, replacing any file of that name."""
        os.rename(self._prefix + name, self._prefix + new_name)

    def remove_file(self, name: str) -> None:
        """Remove the file `name` if it exists."""
        try:
            os.remove(self._prefix + name)
        except OSError:
            pass
