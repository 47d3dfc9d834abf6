"""Viper kernels on CPython: interpreted, checked against a board's limits, or compiled by numba."""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, update_wrapper
from typing import Any, Literal, get_args
lazy import inspect

from fuzzymote_math.cpython_pointers import OFFSET_BITS, current_call, ptr8, ptr16, ptr32
lazy from fuzzymote_math.cpython_checked import add_overflow_checks
lazy from fuzzymote_math.cpython_numba import compile_kernel

__all__ = ["const", "micropython", "ptr8", "ptr16", "ptr32", "use_port_mode"]

Mode = Literal["plain", "checked", "numba"]
_mode: Mode = "numba"


@contextmanager
def use_port_mode(mode: Mode) -> Iterator[None]:
    """Run every kernel of this process in `mode` until the block exits."""
    global _mode
    if mode not in get_args(Mode):
        raise ValueError(f"mode must be one of {', '.join(get_args(Mode))}, not {mode!r}")
    previous_mode, _mode = _mode, mode
    try:
        yield
    finally:
        _mode = previous_mode


def const[T](value: T) -> T:
    """Return `value`. MicroPython's compiler inlines a constant that is declared with this name."""
    return value


class Kernel:
    """The viper `function`, callable in the mode set by `use_port_mode`. The default mode is numba."""

    def __init__(self, function: Callable[..., int]) -> None:
        self.function = function
        update_wrapper(self, function)

    def __call__(self, *arguments: object) -> int:
        if _mode == "numba":
            return self._entry_point(*arguments)
        return self._interpret_call(
            self._checked_function if _mode == "checked" else self.function, arguments
        )

    @cached_property
    def parameter_types(self) -> list[type]:
        """`int` or a pointer class for each argument."""
        parameters = inspect.signature(self.function).parameters.values()
        for parameter in parameters:
            if parameter.annotation not in (int, ptr8, ptr16, ptr32):
                raise TypeError(f"annotate {parameter.name} of {self.function.__name__} as int or a pointer")
        return [parameter.annotation for parameter in parameters]

    @cached_property
    def compiled(self) -> Any:
        """The numba function, which other njit code can call with C-contiguous arrays."""
        return compile_kernel(self.function, self.parameter_types)

    @cached_property
    def _entry_point(self) -> Callable[..., int]:
        # There is one signature, so numba's dispatch on argument types is bypassed.
        entry_point: Callable[..., int] = self.compiled.get_overload(self.compiled.signatures[0])
        return entry_point

    @cached_property
    def _checked_function(self) -> Callable[..., int]:
        return add_overflow_checks(self.function)

    def _interpret_call(self, function: Callable[..., int], arguments: tuple[Any, ...]) -> int:
        current_call.is_checked = _mode == "checked"
        current_call.buffers = buffers = {}
        values = []
        typed_arguments = zip(self.parameter_types, arguments, strict=True)
        for position, (parameter_type, argument) in enumerate(typed_arguments, 1):
            if parameter_type is int:
                values.append(operator.index(argument))
            else:
                view = memoryview(argument)
                buffers[position] = view.cast("B") if view.nbytes else memoryview(b"")
                values.append(parameter_type(position << OFFSET_BITS))
        try:
            return function(*values)
        finally:
            buffers.clear()


class micropython:
    """The decorators of MicroPython's module of this name."""

    viper = Kernel
    native = staticmethod(const)
