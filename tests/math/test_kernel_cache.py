"""Compiled kernels in numba's on-disk cache, observed from fresh processes."""

import os
import subprocess
import sys

KERNEL_SOURCE = """
from fuzzymote_math.port import const, micropython, ptr8

_BIAS = const({bias})

@micropython.viper
def add_bias(values: ptr8) -> int:
    return values[0] + _BIAS
"""
SCRIPT = (
    "from biased import add_bias; print(add_bias(b'\\1'), sum(add_bias.compiled.stats.cache_hits.values()))"
)


def write_kernel(directory, bias):
    (directory / "biased.py").write_text(KERNEL_SOURCE.format(bias=bias))


def run_script(directory, script):
    """Return the output of `script`, run in `directory` with `directory`/home as the user's home."""
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("NUMBA_", "XDG_"))
    }
    environment["HOME"] = str(directory / "home")
    return subprocess.check_output([sys.executable, "-c", script], cwd=directory, env=environment, text=True)


def run_kernel(directory):
    """Return the kernel's result and cache hit count in a new process."""
    return tuple(map(int, run_script(directory, SCRIPT).split()))


def block_directory(path):
    """Create a file at `path`, so that not even root can create a directory there."""
    path.touch()


def test_cached_kernel_is_reused_until_source_changes(tmp_path):
    write_kernel(tmp_path, 10)
    assert [run_kernel(tmp_path), run_kernel(tmp_path)] == [(11, 0), (11, 1)]
    write_kernel(tmp_path, 200)
    assert run_kernel(tmp_path) == (201, 0)


def test_kernel_is_cached_in_home_when_installation_is_read_only(tmp_path):
    write_kernel(tmp_path, 10)
    block_directory(tmp_path / "__pycache__")
    assert [run_kernel(tmp_path), run_kernel(tmp_path)] == [(11, 0), (11, 1)]


def test_kernel_runs_when_no_cache_directory_is_writable(tmp_path):
    write_kernel(tmp_path, 10)
    block_directory(tmp_path / "__pycache__")
    block_directory(tmp_path / "home")
    assert run_kernel(tmp_path) == (11, 0)


def test_kernel_call_defers_scipy_linalg_without_breaking_it(tmp_path):
    write_kernel(tmp_path, 10)
    script = """
import sys, numba, numpy as np
from biased import add_bias
from fuzzymote_math.cpython_numba import defer_blas_import

add_bias(b"\\1")
assert not [name for name in sys.modules if name.startswith("scipy.linalg")]
with defer_blas_import():
    assert numba.njit(lambda vector: vector @ vector)(np.ones(3)) == 3
assert sys.modules["scipy.linalg.cython_blas"].__file__
"""
    run_kernel(tmp_path)
    run_script(tmp_path, script)
