"""Runs mpy-cross builds on this computer's MicroPython."""

import inspect
import json
import os
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import fuzzymote_math
from fuzzymote.deploy.build.crosscompile import compile_module, get_host_arch
from fuzzymote.deploy.build.interpreter import find_micropython
from tools.machine_code.calls import Call, CallResult

_REPLAY = """
import json, micropython, sys
from fuzzymote_math.port import SIGN

for line in sys.stdin:
    module, name, arguments, buffers = json.loads(line)
    buffers = [bytearray.fromhex(text) for text in buffers]
    scope = {"kernel": getattr(__import__(module), name), "b": buffers, "SIGN": SIGN}
    exec("def call(): return kernel(%s)" % ", ".join(arguments), scope)
    call = scope["call"]
    result = None
    micropython.heap_lock()
    result = call()
    micropython.heap_unlock()
    print(json.dumps([result, [buffer.hex() for buffer in buffers]]))
"""


def run_script(script: str, modules: Iterable[Path] = (), stdin: str = "", heap_size: str = "32M") -> str:
    """Run `script` with `stdin` and `heap_size`, and return its output.

    It can import the shared math, and each of `modules` by its stem.
    """
    package = Path(fuzzymote_math.__file__).parent
    targets = {Path(source.name): source for source in modules} | {
        source.relative_to(package.parent): source
        for source in package.rglob("*.py")
        if not source.stem.startswith("cpython")
    }
    with tempfile.TemporaryDirectory() as temporary_directory:
        for target, source in targets.items():
            path = Path(temporary_directory, target).with_suffix(".mpy")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(compile_module(source, get_host_arch()))
        command = [str(find_micropython()), "-X", f"heapsize={heap_size}", "-c", script]
        environment = {**os.environ, "MICROPYPATH": temporary_directory}
        process = subprocess.run(command, input=stdin, capture_output=True, text=True, env=environment)
    if process.returncode:
        raise RuntimeError(f"MicroPython stopped with status {process.returncode}: {process.stderr}")
    return process.stdout


def run_calls(calls: Sequence[Call]) -> list[CallResult]:
    """Run `calls` with the heap locked. An argument named `sign` receives this port's SIGN."""
    sources = {call.kernel: Path(inspect.getfile(call.kernel.function)) for call in calls}
    lines = []
    for call in calls:
        names = inspect.signature(call.kernel.function).parameters
        values = call.bind_buffers([f"b[{index}]" for index in range(len(call.buffers))])
        arguments = [
            "SIGN" if (name, value) == ("sign", 0) else str(value)
            for name, value in zip(names, values, strict=True)
        ]
        buffers = [buffer.hex() for buffer in call.buffers]
        lines.append(
            json.dumps([sources[call.kernel].stem, call.kernel.function.__name__, arguments, buffers])
        )
    output = run_script(_REPLAY, set(sources.values()), "\n".join(lines))
    results = map(json.loads, output.splitlines())
    return [CallResult(result, tuple(map(bytes.fromhex, buffers))) for result, buffers in results]
