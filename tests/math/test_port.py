import importlib
import pkgutil
from array import array
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import njit

import fuzzymote_math
from fuzzymote_math.cpython import Kernel
from fuzzymote_math.port import SIGN, use_port_mode
from tests.math import runtimes
from tests.math.runtimes import check_call, check_on_all_runtimes, claim_kernels
from tests.math.sample_kernels import (
    divide_floored,
    load_signed_values,
    multiply_and_shift,
    run_countdown,
    store_half_word,
)
from tools.machine_code.runner import CHIP_RUNNERS, run_kernel


def draw_signed_integers(bit_count):
    return st.integers(-(1 << bit_count - 1), (1 << bit_count - 1) - 1)


def test_every_kernel_is_claimed_by_cross_runtime_test():
    root = Path(__file__).parents[2]
    for path in (root / "tests").rglob("test_*.py"):
        if "@claim_kernels(" in path.read_text():
            importlib.import_module(".".join(path.relative_to(root).with_suffix("").parts))
    modules = pkgutil.walk_packages(fuzzymote_math.__path__, "fuzzymote_math.")
    values = [value for module in modules for value in vars(importlib.import_module(module.name)).values()]
    kernels = {value for value in values if isinstance(value, Kernel)}
    assert kernels
    assert not [f"{kernel.__module__}.{kernel.__name__}" for kernel in kernels - runtimes.CLAIMED_KERNELS]


def test_claim_kernels_fails_when_kernel_is_not_checked():
    with pytest.raises(AssertionError, match="never ran"):
        claim_kernels(divide_floored)(lambda: divide_floored(array("i", [0]), 1, 1))()


@settings(max_examples=5)
@given(
    st.lists(
        st.tuples(draw_signed_integers(30), draw_signed_integers(32), draw_signed_integers(16)), max_size=20
    )
)
def test_documented_signed_loads_are_correct_on_every_runtime(cases):
    with check_on_all_runtimes():
        for small, large, half in [*cases, (-(1 << 29), -(1 << 31), -(1 << 15))]:
            words = array("i", [small, large, 0, 0, 0])
            assert load_signed_values(words, array("h", [half, -1]), SIGN) == half % 65536 - 65535
            assert list(words[2:]) == [small >> 3, large >> 3, half >> 3]


def test_division_floors_on_every_runtime():
    remainder = array("i", [0])
    with check_on_all_runtimes():
        for dividend in (0, 7, -7, 6, -6, 2**30):
            for divisor in (1, -1, 3, -3, 1000):
                assert (divide_floored(remainder, dividend, divisor), remainder[0]) == divmod(
                    dividend, divisor
                )


def test_store_through_offset_pointer_keeps_low_bits():
    data = bytearray(6)
    assert check_call(store_half_word, data, 4, -2) == 0xFE
    assert data == b"\0\0\0\0\xfe\xff"


@pytest.mark.parametrize(
    ("kernel", "arguments", "error"),
    [
        (multiply_and_shift, (1 << 16, 1 << 15, 8), OverflowError),
        (multiply_and_shift, (1 << 31, 0, 0), OverflowError),
        (multiply_and_shift, (1, 1, 32), OverflowError),
        (multiply_and_shift, (1, 1, -1), OverflowError),
        (divide_floored, (bytearray(4), 1, 0), ZeroDivisionError),
        (store_half_word, (bytearray(4), 4, 0), IndexError),
        (store_half_word, (bytearray(4), -2, 0), IndexError),
        (store_half_word, (bytearray(4), 1, 0), IndexError),
        (store_half_word, (bytearray(4), 0, 1 << 16), OverflowError),
    ],
)
def test_checked_mode_raises_when_board_would_fault(kernel, arguments, error):
    with use_port_mode("checked"), pytest.raises(error):
        kernel(*arguments)


def test_check_call_fails_when_runtimes_disagree():
    # The unix port reads the negative word as unsigned, because `sign` is not SIGN.
    with pytest.raises(AssertionError, match="differs on MicroPython"):
        check_call(load_signed_values, array("i", [0, -8, 0, 0, 0]), array("h", [0, 0]), 1)


def test_compiled_kernel_is_callable_from_numba_with_arrays():
    compiled = divide_floored.compiled
    remainders = np.zeros((2, 1), np.int32)
    assert njit(lambda rows: compiled(rows[1], 17, 5))(remainders) == 3
    assert remainders.tolist() == [[0], [2]]


@pytest.mark.parametrize("buffer", [np.zeros(4), np.zeros(8, np.int32)[::2], [0]])
def test_kernel_rejects_unsupported_buffer(buffer):
    with pytest.raises((TypeError, ValueError)):
        divide_floored(buffer, 1, 1)


@pytest.mark.parametrize("arch", CHIP_RUNNERS)
def test_instruction_count_is_linear_in_loop_length(arch):
    results = [run_kernel(arch, run_countdown, step_count) for step_count in (0, 1, 1000)]
    zero_steps, one_step, thousand_steps = (result.instructions for result in results)
    assert 3 <= one_step - zero_steps <= 10
    assert thousand_steps - zero_steps == 1000 * (one_step - zero_steps)
    assert results[0].result == 0x7FFFFFFF
