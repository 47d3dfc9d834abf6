"""The start-up time of `--help` and `status`, beside a bare interpreter, and the time of `demo`."""

import subprocess
import sys
import tempfile
import time

from tools.bench.timing import measure_command_s


def measure_metrics() -> dict[str, float]:
    """Time each command as a new process."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        start_time = time.perf_counter()
        measure_command_s("demo", "--out", temporary_directory, repeat_count=1)
        demo_s, start_time = time.perf_counter() - start_time, time.perf_counter()
        subprocess.run([sys.executable, "-c", "pass"], check=True)
        return {
            "python_start_s": time.perf_counter() - start_time,
            "help_command_s": measure_command_s("--help", repeat_count=3),
            "status_command_s": measure_command_s("status", temporary_directory, repeat_count=3),
            "demo_command_wall_s": demo_s,
        }
