"""The imports of a viper kernel, which let one source run on a board, the unix port, CPython and numba.

    from fuzzymote_math.port import const, micropython, ptr16

    @micropython.viper
    def sum_values(values: ptr16, count: int) -> int:
        ...

Annotate every argument as `int`, `ptr8`, `ptr16` or `ptr32`, and return an `int` (viper rejects
`-> None`). A kernel calls no function and reads no global except its module's `const` names. Literals
must be below 2**30, and every intermediate value within 32 signed bits. Write `x ^ -1` for `~x`,
which on Xtensa overwrites any intermediate result of the same expression.

Pass any contiguous buffer for a pointer. `ptr16(words)` casts a pointer to another width, and
`ptr32(int(words) + 4 * index)` advances one: a constant index is the cheapest load on a board.

Stores keep the low bits. `ptr8` and `ptr16` loads are unsigned everywhere. `ptr32` loads are signed,
except on the 64-bit unix port, which zero-extends them. So read a value that may be negative as

    (halves[i] ^ 0x8000) - 0x8000                          # 16 bits
    ((words[i] & 0x3FFFFFFF) ^ 0x20000000) - 0x20000000    # 32 bits, with a magnitude below 2**29
    (words[i] ^ sign) - sign                               # any 32 bits; pass SIGN as `sign: int`

or store it with a bias that makes it non-negative, which costs nothing to read.

On CPython the decorator returns a `fuzzymote_math.cpython.Kernel`.
"""

import sys

TYPE_CHECKING = False
SIGN = 0

if TYPE_CHECKING or sys.implementation.name != "micropython":
    from fuzzymote_math.cpython import *  # noqa: F403
else:
    import micropython

    # The compiler recognises these by name, so their values are unused.
    const = micropython.const
    ptr8 = ptr16 = ptr32 = None
    if sys.maxsize >> 31:
        SIGN = 1 << 31
