"""Cached compilation with numba, and viper's pointers as a numba extension type.

A pointer is a raw address whose loads return signed machine words. With numba's own arrays the difference
of two unsigned loads would be unsigned, and each buffer type would recompile the kernel.
"""

# numba's extension interface has no type annotations.
# mypy: allow-untyped-defs, allow-untyped-calls, allow-untyped-decorators, allow-subclassing-any

import importlib
import operator
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.extending import (
    NativeValue,
    intrinsic,
    lower_cast,
    models,
    overload,
    register_model,
    unbox,
)

from fuzzymote_math.cpython_pointers import Pointer, ptr8, ptr16, ptr32

_BLAS_MODULE = "scipy.linalg.cython_blas"
_WORD = ir.IntType(64)
# Field offsets in CPython's Py_buffer, in machine words.
_BUFFER_ADDRESS, _BUFFER_ITEM_SIZE = 0, 3


class PointerType(types.Type):
    """The numba type of a pointer to integers of `bits` bits."""

    def __init__(self, bits: int) -> None:
        self.bits = bits
        super().__init__(name=f"ptr{bits}")

    def can_convert_from(self, typing_context, other):
        """Return a safe conversion if `other` is a C-contiguous integer array of at most 32 bits."""
        is_array = isinstance(other, types.Buffer) and other.layout == "C"
        if is_array and isinstance(other.dtype, types.Integer) and other.dtype.bitwidth <= 32:
            return Conversion.safe
        return None


@register_model(PointerType)
class _PointerModel(models.PrimitiveModel):
    def __init__(self, manager, pointer_type):
        super().__init__(manager, pointer_type, ir.IntType(pointer_type.bits).as_pointer())


@lower_cast(types.Buffer, PointerType)
def _cast_array_to_pointer(context, builder, array_type, pointer_type, value):
    data = context.make_array(array_type)(context, builder, value).data
    return builder.bitcast(data, context.get_value_type(pointer_type))


@unbox(PointerType)
def _unbox_buffer(pointer_type, source, unboxer):
    builder, python = unboxer.builder, unboxer.pyapi
    buffer = python.alloca_buffer()
    address = cgutils.alloca_once_value(builder, cgutils.intp_t(0))
    function_type = ir.FunctionType(cgutils.int32_t, [python.pyobj, buffer.type, cgutils.int32_t])
    get_buffer = cgutils.get_or_insert_function(builder.module, function_type, "PyObject_GetBuffer")
    # Flags of zero request a contiguous buffer.
    status = builder.call(get_buffer, [source, buffer, cgutils.int32_t(0)])
    with builder.if_then(cgutils.is_null(builder, status), likely=True):
        fields = builder.bitcast(buffer, cgutils.intp_t.as_pointer())
        builder.store(builder.load(cgutils.gep(builder, fields, _BUFFER_ADDRESS)), address)
        item_size = builder.load(cgutils.gep(builder, fields, _BUFFER_ITEM_SIZE))
        # The caller's reference keeps the memory alive during the call.
        python.release_buffer(buffer)
        with builder.if_then(builder.icmp_signed(">", item_size, cgutils.intp_t(4)), likely=False):
            message = "a kernel's buffer must have items of at most 4 bytes, not %zd"
            python.err_format("PyExc_TypeError", message, item_size)
    pointer = builder.inttoptr(builder.load(address), unboxer.context.get_value_type(pointer_type))
    return NativeValue(pointer, is_error=python.c_api_error())


@intrinsic
def _load_item(typing_context, pointer, index):
    def generate_code(context, builder, signature, arguments):
        item = builder.load(builder.gep(arguments[0], [arguments[1]]))
        return (builder.sext if pointer.bits == 32 else builder.zext)(item, _WORD)

    return types.int64(pointer, types.int64), generate_code


@intrinsic
def _store_item(typing_context, pointer, index, value):
    def generate_code(context, builder, signature, arguments):
        item = builder.trunc(arguments[2], ir.IntType(pointer.bits))
        builder.store(item, builder.gep(arguments[0], [arguments[1]]))
        return context.get_dummy_value()

    return types.none(pointer, types.int64, types.int64), generate_code


@intrinsic
def _get_address(typing_context, pointer):
    return types.int64(pointer), lambda context, builder, _, values: builder.ptrtoint(values[0], _WORD)


@overload(operator.getitem)
def _overload_getitem(pointer, index):
    return (lambda pointer, index: _load_item(pointer, index)) if isinstance(pointer, PointerType) else None


@overload(operator.setitem)
def _overload_setitem(pointer, index, value):
    if isinstance(pointer, PointerType):
        return lambda pointer, index, value: _store_item(pointer, index, value)
    return None


@overload(int)
def _overload_int(pointer):
    return (lambda pointer: _get_address(pointer)) if isinstance(pointer, PointerType) else None


def _register_cast(cast: type[Pointer]) -> PointerType:
    pointer_type = PointerType(cast.BITS)

    @intrinsic
    def cast_address(typing_context, address):
        def generate_code(context, builder, signature, arguments):
            return builder.inttoptr(arguments[0], context.get_value_type(pointer_type))

        return pointer_type(types.int64), generate_code

    overload(cast)(lambda target: lambda target: cast_address(int(target)))
    return pointer_type


_NUMBA_TYPES: dict[type, Any] = {cast: _register_cast(cast) for cast in (ptr8, ptr16, ptr32)}
_NUMBA_TYPES[int] = types.int64


class _LazyBlasModule(ModuleType):
    """A placeholder in sys.modules that imports the real module when one of its attributes is read."""

    def __getattr__(self, name: str) -> Any:
        self.remove_placeholder()
        return getattr(importlib.import_module(_BLAS_MODULE), name)

    def remove_placeholder(self) -> None:
        """Remove this placeholder from sys.modules, if it is still there."""
        if sys.modules.get(_BLAS_MODULE) is self:
            del sys.modules[_BLAS_MODULE]


@contextmanager
def defer_blas_import() -> Iterator[None]:
    """Make the import of scipy's BLAS lazy in the block, which should contain a process's first numba call.

    That call imports scipy.linalg only to test that it exists, which doubles the time to load cached code.
    """
    placeholder = _LazyBlasModule(_BLAS_MODULE)
    # Another thread could be importing scipy.
    if threading.active_count() == 1:
        sys.modules.setdefault(_BLAS_MODULE, placeholder)
    try:
        yield
    finally:
        placeholder.remove_placeholder()


def cached_njit[**P, R](function: Callable[P, R], **options: object) -> Callable[P, R]:
    """Apply `numba.njit` with `options` to `function`, caching the machine code on disk if possible.

    numba invalidates the cache when the file that defines `function` changes. It uses the first writable
    directory of NUMBA_CACHE_DIR, that file's `__pycache__` and the user's cache directory.
    """
    try:
        dispatcher = njit(cache=True, **options)(function)
    except RuntimeError:
        # No cache directory is writable, so each process compiles.
        dispatcher = njit(**options)(function)
    return dispatcher  # type: ignore[no-any-return]


def compile_kernel(function: Callable[..., int], parameter_types: Sequence[type]) -> Any:
    """Compile the kernel `function` for `parameter_types` only, or load that from numba's cache."""
    dispatcher: Any = cached_njit(function)
    with defer_blas_import():
        dispatcher.compile(types.int64(*(_NUMBA_TYPES[parameter_type] for parameter_type in parameter_types)))
    dispatcher.disable_compile()
    return dispatcher
