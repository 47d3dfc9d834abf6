"""The memory that a batch of calls runs in, with as much of MicroPython as a kernel touches.

A kernel is called as f(function, n_args, n_kw, args), and finds its helpers through
function[1][3][...]. Objects are bare values here, so the helpers that convert them just return.
"""

import inspect
import struct
from collections.abc import Sequence
from pathlib import Path

from tools.machine_code import mpy_file
from tools.machine_code.calls import Call, CallResult

BASE_ADDRESS = 0x400000
PAGE_BYTES = 0x1000
# A call's entry: its code, the four arguments above, then the result. Zero ends the list.
ENTRY = struct.Struct("<5Ii")
_CONVERT_IN, _CONVERT_OUT, _DIVIDE, _MODULO, _HELPER_COUNT = 3, 4, 46, 47, 50


class MemoryImage:
    """The code, helper table, buffers and entry list of a batch of calls, at BASE_ADDRESS."""

    def __init__(self, calls: Sequence[Call], arch: str, identity: bytes, divide: bytes, modulo: bytes):
        self.memory = bytearray()
        # A kernel that calls any other helper jumps to address zero and stops the run.
        table = [0] * _HELPER_COUNT
        table[_CONVERT_IN] = table[_CONVERT_OUT] = self.append_bytes(identity)
        table[_DIVIDE], table[_MODULO] = self.append_bytes(divide), self.append_bytes(modulo)
        helpers = self.append_words(table)
        functions = {}
        for kernel in dict.fromkeys(call.kernel for call in calls):
            module = mpy_file.load_native_module(Path(inspect.getfile(kernel.function)), arch)
            constants = self.append_words(
                [helpers if constant is None else constant for constant in module.constants]
            )
            function = self.append_words([0, self.append_words([0, 0, 0, constants])])
            functions[kernel] = self.append_bytes(module.code[kernel.function.__name__]), function
        # Emulators are slow to write to a page that holds code.
        self.append_bytes(bytes(PAGE_BYTES))
        self._calls = calls
        self._buffers = [[self.append_bytes(buffer) for buffer in call.buffers] for call in calls]
        entries_address = [
            ENTRY.pack(
                *functions[call.kernel],
                len(call.arguments),
                0,
                self.append_words(call.bind_buffers(addresses)),
                0,
            )
            for call, addresses in zip(calls, self._buffers, strict=True)
        ]
        self.entries_address = self.append_bytes(b"".join(entries_address) + bytes(PAGE_BYTES))

    def append_bytes(self, content: bytes) -> int:
        """Append `content`, padded to a word boundary, and return its address."""
        address = BASE_ADDRESS + len(self.memory)
        self.memory += content + bytes(-len(content) % 4)
        return address

    def append_words(self, words: Sequence[int]) -> int:
        """Append `words` as 32-bit integers, and return their address."""
        return self.append_bytes(struct.pack(f"<{len(words)}I", *(word & 0xFFFFFFFF for word in words)))

    def read_results(self, memory: bytes, instructions: Sequence[int]) -> list[CallResult]:
        """Return the result of each call from the final `memory`, with its count from `instructions`."""
        results = []
        for index, (call, addresses) in enumerate(zip(self._calls, self._buffers, strict=True)):
            result = ENTRY.unpack_from(memory, self.entries_address - BASE_ADDRESS + index * ENTRY.size)[-1]
            pairs = zip(addresses, call.buffers, strict=True)
            buffers = tuple(
                memory[address - BASE_ADDRESS : address - BASE_ADDRESS + len(initial)]
                for address, initial in pairs
            )
            results.append(CallResult(result, buffers, instructions[index]))
        return results
