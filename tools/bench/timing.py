"""Timing by processor time, which other work on the machine disturbs least."""

import resource
import subprocess
import sys
import time
from collections.abc import Callable


def measure_call_s(job: Callable[[], object], repeat_count: int = 5, call_count: int = 1) -> float:
    """Return the minimum time of one call of `job`, over `repeat_count` runs of `call_count` calls.

    One untimed call warms up first.
    """
    job()
    durations_s = []
    for _ in range(repeat_count):
        start = time.process_time()
        for _ in range(call_count):
            job()
        durations_s.append((time.process_time() - start) / call_count)
    return min(durations_s)


def measure_command_s(*arguments: object, repeat_count: int = 2) -> float:
    """Return the minimum time of a command with `arguments`, start-up included, in `repeat_count` runs."""
    durations_s = []
    for _ in range(repeat_count):
        start = _get_child_cpu_time_s()
        subprocess.run(
            [sys.executable, "-m", "fuzzymote", *map(str, arguments)], check=True, capture_output=True
        )
        durations_s.append(_get_child_cpu_time_s() - start)
    return min(durations_s)


def _get_child_cpu_time_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
