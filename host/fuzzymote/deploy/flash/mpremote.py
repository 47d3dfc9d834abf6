"""Runs the mpremote command line; its Python interface is declared unstable."""

import subprocess
import sys
from pathlib import Path

from fuzzymote.errors import FuzzymoteError


class MpremoteError(FuzzymoteError):
    """An mpremote call that failed or timed out."""


def run_mpremote(port: str, *arguments: str | Path, timeout_s: float = 60) -> str:
    """Run mpremote with `arguments` on `port`, and return its output.

    Raise MpremoteError if it fails or exceeds `timeout_s`; its own timeouts never expire on some ports.
    """
    command = [sys.executable, "-P", "-m", "mpremote", "connect", f"port:{port}", *map(str, arguments)]
    try:
        process = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            timeout=timeout_s,
        )
    except subprocess.TimeoutExpired:
        raise MpremoteError(f"timed out after {timeout_s:.0f} s") from None
    if process.returncode:
        # Quoted bytes could be part of a file being copied, and one of those holds a key.
        last_line = process.stdout.strip().rpartition("\n")[2]
        raise MpremoteError(last_line.partition(" b'")[0].partition(' b"')[0].strip()[:160])
    return process.stdout
