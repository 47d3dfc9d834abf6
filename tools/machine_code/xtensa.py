"""Runs calls as ESP32 and ESP32-S3 code under qemu-user, inside a minimal ELF file."""

import shutil
import struct
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from tools.machine_code.calls import Call, CallResult
from tools.machine_code.image import BASE_ADDRESS, ENTRY, PAGE_BYTES, MemoryImage

_ENTRY, _RETW, _SYSCALL = 0x004136, 0x000090, 0x005000
_XOR, _ADD, _SUB, _QUOS, _REMS = 0x30, 0x80, 0xC0, 0xD2, 0xF2
_L32I, _S32I, _MOVI, _ADDI = 0x2, 0x6, 0xA, 0xC
_BEQZ, _BNEZ, _BGEZ = 0x16, 0x56, 0xD6
_WRITE, _EXIT = 13, 118


def _encode_register_operation(operation: int, target: int, left: int, right: int) -> int:
    return operation << 16 | target << 12 | left << 8 | right << 4


def _encode_immediate_operation(operation: int, target: int, source: int, value: int) -> int:
    return (value & 0xFF) << 16 | operation << 12 | source << 8 | target << 4 | 2


def _encode_branch(condition: int, register: int, instruction_offset: int) -> int:
    return (3 * instruction_offset - 4 & 0xFFF) << 12 | register << 8 | condition


def _pack_instructions(*instructions: int) -> bytes:
    return b"".join(instruction.to_bytes(3, "little") for instruction in instructions)


# These follow py/smallint.c.
_DIVIDE = _pack_instructions(
    _ENTRY,
    _encode_register_operation(_XOR, 4, 2, 3),
    _encode_branch(_BGEZ, 4, 5),
    _encode_register_operation(_SUB, 2, 2, 3),
    _encode_immediate_operation(_ADDI, 2, 2, 1),
    _encode_branch(_BGEZ, 3, 2),
    _encode_immediate_operation(_ADDI, 2, 2, -2),
    _encode_register_operation(_QUOS, 2, 2, 3),
    _RETW,
)
_MODULO = _pack_instructions(
    _ENTRY,
    _encode_register_operation(_REMS, 2, 2, 3),
    _encode_branch(_BEQZ, 2, 4),
    _encode_register_operation(_XOR, 4, 2, 3),
    _encode_branch(_BGEZ, 4, 2),
    _encode_register_operation(_ADD, 2, 2, 3),
    _RETW,
)


def _build_main_program() -> bytes:
    """Build the code that makes each call and then writes the memory to standard output.

    Three words precede it: the address of the entries, BASE_ADDRESS and the memory size.
    """

    def encode_load_word(register: int, word: int, position: int) -> int:
        return (word - 3 - (3 * position + 3) // 4 & 0xFFFF) << 8 | register << 4 | 1

    return _pack_instructions(
        encode_load_word(7, 0, 0),
        encode_load_word(3, 1, 1),
        encode_load_word(4, 2, 2),
        _encode_immediate_operation(_L32I, 8, 7, 0),
        *(_encode_immediate_operation(_L32I, 9 + word, 7, word) for word in range(1, 5)),
        0x0008E0,  # callx8 a8
        _encode_immediate_operation(_S32I, 10, 7, 5),
        _encode_immediate_operation(_ADDI, 7, 7, ENTRY.size),
        _encode_immediate_operation(_L32I, 8, 7, 0),
        _encode_branch(_BNEZ, 8, -8),
        _encode_immediate_operation(_MOVI, 2, 0, _WRITE),
        _encode_immediate_operation(_MOVI, 6, 0, 1),
        _SYSCALL,
        _encode_immediate_operation(_MOVI, 2, 0, _EXIT),
        _encode_immediate_operation(_MOVI, 6, 0, 0),
        _SYSCALL,
    )


_RETURN_OFFSET = 9 * 3


def _build_elf(memory: bytes, start: int) -> bytes:
    header = struct.pack("<16s2H5I6H", b"\x7fELF\1\1\1", 2, 94, 1, start, 52, 0, 0x300, 52, 32, 1, 0, 0, 0)
    segment = struct.pack(
        "<8I", 1, PAGE_BYTES, BASE_ADDRESS, BASE_ADDRESS, len(memory), len(memory), 7, PAGE_BYTES
    )
    return (header + segment).ljust(PAGE_BYTES, b"\0") + memory


def run_calls(calls: Sequence[Call], with_instruction_count: bool) -> list[CallResult]:
    """Run `calls`, and count their instructions if `with_instruction_count` is set."""
    if not shutil.which("qemu-xtensa"):
        raise RuntimeError("qemu-xtensa is not on PATH; install Debian's qemu-user")
    image = MemoryImage(calls, "xtensawin", _pack_instructions(_ENTRY, _RETW), _DIVIDE, _MODULO)
    image.append_words([image.entries_address, BASE_ADDRESS, len(image.memory)])
    start = image.append_bytes(_build_main_program())
    with tempfile.TemporaryDirectory() as temporary_directory:
        program, dump = Path(temporary_directory) / "calls.elf", Path(temporary_directory) / "memory"
        program.write_bytes(_build_elf(bytes(image.memory), start))
        program.chmod(0o700)
        command = [
            "qemu-xtensa",
            "-cpu",
            "dc233c",
            *(["-d", "in_asm,exec,nochain"] if with_instruction_count else []),
        ]
        with (
            dump.open("wb") as output,
            subprocess.Popen(
                [*command, program], stdout=output, stderr=subprocess.PIPE, cwd=temporary_directory
            ) as qemu,
        ):
            instructions = _count_instructions_by_call(qemu.stderr or (), start)
        if qemu.returncode:
            raise RuntimeError(f"a kernel crashed on Xtensa (status {qemu.returncode})")
        return image.read_results(
            dump.read_bytes(), instructions if with_instruction_count else [0] * len(calls)
        )


def _count_instructions_by_call(log: Iterable[bytes], main_address: int) -> list[int]:
    """Parse qemu's `log`, which lists a block's instructions once, just before its first execution."""
    block_sizes: dict[bytes, int] = {}
    counts = []
    block_instruction_count = call_instruction_count = 0
    for line in log:
        if line in block_sizes:
            call_instruction_count += block_sizes[line]
        elif line.startswith(b"0x"):
            block_instruction_count += 1
        elif line.startswith(b"Trace"):
            address = int(line.split(b"/")[1], 16)
            if address < main_address:
                block_sizes[line] = block_instruction_count
                call_instruction_count += block_instruction_count
            elif address == main_address + _RETURN_OFFSET:
                counts.append(call_instruction_count)
                call_instruction_count = 0
            block_instruction_count = 0
    return counts
