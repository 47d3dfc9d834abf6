"""Viper's pointer types for kernels that CPython interprets."""

import threading
from typing import ClassVar, Literal

# An interpreted kernel's addresses are virtual: the argument's position, then a byte offset of this width.
OFFSET_BITS = 26
# The kernel call in progress on this thread: `buffers`, by argument position, and `is_checked`.
current_call = threading.local()


class Pointer:
    """A pointer to the address `target` in a buffer of the current call, with a board's loads and stores."""

    BITS: ClassVar[int]
    FORMAT: ClassVar[Literal["B", "H", "i"]]

    def __init__(self, target: int | Pointer) -> None:
        self._address = int(target)
        position = (self._address >> OFFSET_BITS - 1) + 1 >> 1
        offset = self._address - (position << OFFSET_BITS)
        memory: memoryview = current_call.buffers[position]
        item_bytes = self.BITS // 8
        self._first_index, misalignment = divmod(offset, item_bytes)
        if misalignment:
            raise IndexError(f"a {type(self).__name__} at byte {offset} is not aligned")
        self._items = memory[: len(memory) - len(memory) % item_bytes].cast(self.FORMAT)

    def __int__(self) -> int:
        return self._address

    def __getitem__(self, index: int) -> int:
        return self._items[self._resolve_index(index)]

    def __setitem__(self, index: int, value: int) -> None:
        sign_bit = 1 << self.BITS - 1
        if current_call.is_checked and not -sign_bit <= value < 2 * sign_bit:
            raise OverflowError(f"{value} does not fit a {type(self).__name__}")
        min_value = -sign_bit if self.FORMAT == "i" else 0
        self._items[self._resolve_index(index)] = (value - min_value) % (2 * sign_bit) + min_value

    def _resolve_index(self, index: int) -> int:
        if not 0 <= self._first_index + index < len(self._items):
            raise IndexError(f"item {self._first_index + index} is outside a buffer of {len(self._items)}")
        return self._first_index + index


class ptr8(Pointer):
    """A pointer to unsigned bytes."""

    BITS, FORMAT = 8, "B"


class ptr16(Pointer):
    """A pointer to unsigned 16-bit integers."""

    BITS, FORMAT = 16, "H"


class ptr32(Pointer):
    """A pointer to signed 32-bit integers."""

    BITS, FORMAT = 32, "i"
