"""Checks kernel calls bit for bit on every runtime.

    @claim_kernels(distance_kernel)     # outermost; every kernel needs one such test
    @given(...)
    def test_distances(values):
        with check_on_all_runtimes():   # every kernel call made from Python in the block
            classifier.classify(values)
        assert check_call(distance_kernel, values, 4) == 25     # or a single call

The calls run as usual, and are then repeated from the same inputs as plain, checked and numba
CPython, on MicroPython with the heap locked, and as Xtensa and RV32 machine code. Each block
starts two processes, so put many calls in one.
"""

import os
import subprocess
from contextlib import contextmanager
from functools import wraps
from pathlib import Path

import fuzzymote_math
from fuzzymote.deploy.build.crosscompile import compile_module, get_host_arch
from fuzzymote.deploy.build.interpreter import find_micropython
from fuzzymote_math.port import use_port_mode
from tools.machine_code import unix_port
from tools.machine_code.calls import CallResult, record_calls
from tools.machine_code.runner import CHIP_RUNNERS, run_calls

CLAIMED_KERNELS = set()
_checked_kernels = set()


def _run_on_cpython(mode, call):
    buffers = [bytearray(buffer) for buffer in call.buffers]
    with use_port_mode(mode):
        result = call.kernel(*call.bind_buffers(buffers))
    return CallResult(result, tuple(map(bytes, buffers)))


@contextmanager
def check_on_all_runtimes():
    """Repeat the block's kernel calls on every runtime, and assert identical results and buffers."""
    with record_calls() as calls:
        yield
    # Checked mode goes first, because its traceback identifies the faulty line.
    expected_results = [_run_on_cpython("checked", call) for call in calls]
    results_by_runtime = {
        mode: [_run_on_cpython(mode, call) for call in calls] for mode in ("plain", "numba")
    }
    results_by_runtime["MicroPython"] = unix_port.run_calls(calls)
    results_by_runtime |= {arch: run_calls(arch, calls) for arch in CHIP_RUNNERS}
    for runtime, results in results_by_runtime.items():
        for call, expected, actual in zip(calls, expected_results, results, strict=True):
            assert actual == expected, (
                f"{call.kernel.__name__}{call.arguments} differs on {runtime}: it returned {actual.result} "
                f"for {expected.result}; (buffer, byte) changed: {_find_differences(actual, expected)[:8]}"
            )
    _checked_kernels.update(call.kernel for call in calls)


def _find_differences(actual, expected):
    return [
        (index, offset)
        for index, (buffer, expected_buffer) in enumerate(zip(actual.buffers, expected.buffers, strict=True))
        for offset in range(len(expected_buffer))
        if buffer[offset] != expected_buffer[offset]
    ]


def check_call(kernel, *arguments):
    """Call `kernel` with `arguments`, check it on every runtime, and return its result."""
    with check_on_all_runtimes():
        return kernel(*arguments)


def claim_kernels(*kernels):
    """Mark a test as checking `kernels` on all runtimes, and fail it if it does not."""
    CLAIMED_KERNELS.update(kernels)

    def decorate_test(test):
        @wraps(test)
        def run_test(*arguments, **keywords):
            _checked_kernels.clear()
            test(*arguments, **keywords)
            unchecked_names = [kernel.__name__ for kernel in kernels if kernel not in _checked_kernels]
            assert not unchecked_names, f"this test never ran {unchecked_names} on all runtimes"

        return run_test

    return decorate_test


def run_micropython(directory, module_names, *arguments):
    """Run MicroPython with `arguments` in `directory`, with only `module_names` of the shared math installed.

    Return the lines of its output.
    """
    package_directory = directory / "fuzzymote_math"
    package_directory.mkdir()
    for name in ("__init__", *module_names):
        source_path = Path(fuzzymote_math.__file__).with_name(f"{name}.py")
        (package_directory / f"{name}.mpy").write_bytes(compile_module(source_path, get_host_arch()))
    environment = {**os.environ, "MICROPYPATH": str(directory)}
    command = [find_micropython(), *arguments]
    return subprocess.check_output(
        command, env=environment, cwd=directory, timeout=600, text=True
    ).splitlines()
