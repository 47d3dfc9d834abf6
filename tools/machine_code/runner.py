"""Runs kernel calls on an emulated chip.

    run_kernel("xtensawin", kernel, buffer, 3).instructions
    count_instructions("rv32imc", lambda: classifier.classify(counts))

Counts cover a kernel's own code and its divisions. They leave out the bytecode that calls it and the
real cost of unboxing its arguments, and an instruction is not a clock cycle.
"""

from collections.abc import Callable, Sequence

from fuzzymote_math.cpython import Kernel
from tools.machine_code import rv32, xtensa
from tools.machine_code.calls import Call, CallResult, capture_call, record_calls

CHIP_RUNNERS = {"xtensawin": xtensa.run_calls, "rv32imc": rv32.run_calls}


def run_calls(arch: str, calls: Sequence[Call], with_instruction_count: bool = False) -> list[CallResult]:
    """Run `calls` as `arch` code. Instructions are counted only if `with_instruction_count` is set."""
    return CHIP_RUNNERS[arch](calls, with_instruction_count) if calls else []


def run_kernel(arch: str, kernel: Kernel, *arguments: object) -> CallResult:
    """Run `kernel` once as `arch` code on a copy of `arguments`, and count its instructions."""
    return run_calls(arch, [capture_call(kernel, *arguments)], with_instruction_count=True)[0]


def count_instructions(arch: str, job: Callable[[], object]) -> int:
    """Count the `arch` instructions of all kernel calls that `job` makes."""
    with record_calls() as calls:
        job()
    return sum(result.instructions for result in run_calls(arch, calls, with_instruction_count=True))
