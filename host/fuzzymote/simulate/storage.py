"""A board's flash, in memory."""

import errno

_BLOCK_BYTES = 4096


class MemoryStorage:
    """The firmware's `Storage`. As on littlefs, writes are atomic and each file takes entire blocks."""

    def __init__(self, capacity_bytes: int = 1_800_000) -> None:
        self.files: dict[str, bytes] = {}
        self._free_block_count = capacity_bytes // _BLOCK_BYTES
        self.write_count = 0

    def list_files(self) -> list[str]:
        """Return the name of every file."""
        return list(self.files)

    def get_file_size(self, name: str) -> int:
        """Return the size in bytes of the file `name`, or 0 if it does not exist."""
        return len(self.files.get(name, b""))

    def read(self, name: str, offset: int = 0, size: int = -1) -> bytes:
        """Read up to `size` bytes (-1: all) from `offset` in the file `name`, which need not exist."""
        return self.files.get(name, b"")[offset : None if size < 0 else offset + size]

    def append_to_file(self, name: str, data: bytes) -> None:
        """Append `data` to the file `name`. Raise OSError if the flash is full."""
        self.replace_file(name, self.files.get(name, b"") + data)

    def replace_file(self, name: str, data: bytes) -> None:
        """Set the content of the file `name` to `data`. Raise OSError if the flash is full."""
        added_block_count = _count_blocks(len(data)) - _count_blocks(self.get_file_size(name))
        if added_block_count > self._free_block_count:
            raise OSError(errno.ENOSPC, f"the flash has no space for {len(data)} bytes", name)
        self._free_block_count -= added_block_count
        self.write_count += 1
        self.files[name] = data

    def rename_file(self, name: str, new_name: str) -> None:
        """Rename the file `name` to `new_name`, replacing any file of that name."""
        self._free_block_count += _count_blocks(self.get_file_size(new_name))
        self.files[new_name] = self.files.pop(name)

    def remove_file(self, name: str) -> None:
        """Remove the file `name`, if it exists."""
        self._free_block_count += _count_blocks(len(self.files.pop(name, b"")))


def _count_blocks(size_bytes: int) -> int:
    return -(-size_bytes // _BLOCK_BYTES)
