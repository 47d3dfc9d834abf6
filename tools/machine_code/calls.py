"""Kernel calls captured as data, so that any runtime can replay them."""

import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

from fuzzymote_math.cpython import Kernel


@dataclass(frozen=True)
class Call:
    """One kernel call. `arguments` holds each int, and for each pointer an index into `buffers`."""

    kernel: Kernel
    arguments: tuple[int, ...]
    buffers: tuple[bytes, ...]

    def bind_buffers(self, buffers: Sequence[Any]) -> list[Any]:
        """Return the arguments, with each buffer index replaced by that item of `buffers`."""
        pairs = zip(self.kernel.parameter_types, self.arguments, strict=True)
        return [value if parameter_type is int else buffers[value] for parameter_type, value in pairs]


@dataclass(frozen=True)
class CallResult:
    """A call's return value, its buffers afterwards, and the instructions that it executed."""

    result: int
    buffers: tuple[bytes, ...]
    instructions: int = field(default=0, compare=False)


def capture_call(kernel: Kernel, *arguments: Any) -> Call:
    """Copy the `arguments` of a call of `kernel`. Pointers to one object share one buffer."""
    values = []
    buffers: dict[int, bytes] = {}
    for parameter_type, argument in zip(kernel.parameter_types, arguments, strict=True):
        if parameter_type is int:
            values.append(operator.index(argument))
        else:
            buffers[id(argument)] = bytes(memoryview(argument))
            values.append(list(buffers).index(id(argument)))
    return Call(kernel, tuple(values), tuple(buffers.values()))


@contextmanager
def record_calls() -> Iterator[list[Call]]:
    """Yield a list that collects the kernel calls made in the block, which still run normally."""
    calls: list[Call] = []
    original_call = Kernel.__call__

    def record_call(kernel: Kernel, *arguments: object) -> int:
        calls.append(capture_call(kernel, *arguments))
        return original_call(kernel, *arguments)

    with patch.object(Kernel, "__call__", record_call):
        yield calls
