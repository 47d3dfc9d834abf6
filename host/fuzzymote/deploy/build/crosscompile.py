"""Builds .mpy files with mpy-cross."""

import hashlib
import subprocess
import tempfile
from functools import cache
from importlib.metadata import version
from pathlib import Path

import mpy_cross
from platformdirs import user_cache_path

from fuzzymote.deploy.build.interpreter import find_micropython
from fuzzymote.errors import FuzzymoteError
from fuzzymote.files import write_atomically

# Keyed by bits 10 to 13 of a device's sys.implementation._mpy.
ARCHITECTURES = {1: "x86", 2: "x64", 10: "xtensawin", 11: "rv32imc"}


@cache
def get_host_arch() -> str:
    """Return the mpy-cross architecture of this computer's MicroPython."""
    script = "import sys; print(sys.implementation._mpy >> 10 & 15)"
    arch_code = int(subprocess.check_output([find_micropython(), "-c", script]))
    if arch_code not in ARCHITECTURES:
        raise FuzzymoteError(
            "MicroPython cannot run viper code on this computer's processor "
            f"(architecture code {arch_code}); "
            "use an x86-64 computer, or `fuzzymote simulate`"
        )
    return ARCHITECTURES[arch_code]


def compile_module(source: Path, arch: str) -> bytes:
    """Compile `source` for `arch`, and return the .mpy bytes. Tracebacks give the file name only."""
    cache_key = f"{_get_compiler_version()} {arch} {source.name}\n".encode() + source.read_bytes()
    cache_path = user_cache_path("fuzzymote") / "mpy" / f"{hashlib.sha256(cache_key).hexdigest()}.mpy"
    if not cache_path.exists():
        with tempfile.TemporaryDirectory() as temporary_directory:
            output_path = Path(temporary_directory) / "module.mpy"
            options = [f"-march={arch}", "-s", source.name, "-o", str(output_path), str(source.resolve())]
            compiler = mpy_cross.run(*options, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
            error_message = " ".join(compiler.communicate()[0].split()).rpartition("last): ")[2]
            if compiler.returncode:
                raise FuzzymoteError(f"MicroPython cannot compile {source}: {error_message}")
            with write_atomically(cache_path) as temporary_path:
                temporary_path.write_bytes(output_path.read_bytes())
    return cache_path.read_bytes()


@cache
def _get_compiler_version() -> str:
    return version("mpy-cross")
