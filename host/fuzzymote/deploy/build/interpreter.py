"""The MicroPython interpreter that virtual boards run on, which is installed on first use."""

import shutil
import subprocess
from functools import cache
from pathlib import Path
lazy import asyncio

from filelock import FileLock
from platformdirs import user_cache_path
lazy import rattler

from fuzzymote.errors import FuzzymoteError

MICROPYTHON_VERSION = "1.29"
_VERSION_CHECK_TIMEOUT_S = 30


@cache
def find_micropython() -> Path:
    """Return the unix port on PATH if it has the required version, or else a cached copy from conda-forge."""
    system_executable = shutil.which("micropython")
    if system_executable and _has_required_version(Path(system_executable)):
        return Path(system_executable)
    prefix = user_cache_path("fuzzymote", ensure_exists=True) / f"micropython-{MICROPYTHON_VERSION}"
    cached_executable = prefix / "bin" / "micropython"
    with FileLock(f"{prefix}.lock"):
        if not _has_required_version(cached_executable):
            _install_micropython(prefix)
    return cached_executable


def _has_required_version(executable: Path) -> bool:
    script = "import sys; print('%d.%d' % sys.implementation.version[:2])"
    try:
        result = subprocess.run(
            [executable, "-c", script], capture_output=True, text=True, timeout=_VERSION_CHECK_TIMEOUT_S
        )
    except OSError, subprocess.TimeoutExpired:
        return False
    return result.stdout.strip() == MICROPYTHON_VERSION


def _install_micropython(prefix: Path) -> None:
    # The files of an interrupted installation would make rattler skip the package.
    shutil.rmtree(prefix, ignore_errors=True)
    try:
        asyncio.run(_install_conda_package(f"micropython {MICROPYTHON_VERSION}.*", prefix))
    except Exception as error:  # rattler's errors share no narrower base class.
        cause, _, _ = str(error).partition("\n")
        raise FuzzymoteError(
            f"could not install MicroPython {MICROPYTHON_VERSION} from conda-forge ({cause}); "
            "check the network, or put that version's `micropython` on PATH"
        ) from error


async def _install_conda_package(package_spec: str, prefix: Path) -> None:
    virtual_packages = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], [package_spec], virtual_packages=virtual_packages)
    await rattler.install(records, prefix, show_progress=False)
