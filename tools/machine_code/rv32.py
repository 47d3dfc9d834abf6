"""Runs calls as ESP32-C3 and ESP32-C6 code under unicorn."""

import struct
from collections import Counter
from collections.abc import Sequence

import unicorn
from unicorn import riscv_const

from tools.machine_code.calls import Call, CallResult
from tools.machine_code.image import BASE_ADDRESS, ENTRY, PAGE_BYTES, MemoryImage

_STACK_BYTES = 16 * 1024
_ZERO, _A0, _A1, _A2 = 0, 10, 11, 12
_RETURN = 0x8067
_ADD, _SUB, _XOR, _DIV, _REM = 0x33, 0x40000033, 0x4033, 0x2004033, 0x2006033
_ADDI, _BEQ, _BGE = 0x13, 0x63, 0x5063


def _encode_operation(operation: int, target: int, left: int, right: int) -> int:
    return operation | target << 7 | left << 15 | (right & 0xFFF) << 20


def _encode_branch(condition: int, register: int, instruction_offset: int) -> int:
    return _encode_operation(condition, 4 * instruction_offset, register, _ZERO)


def _pack_instructions(*instructions: int) -> bytes:
    return struct.pack(f"<{len(instructions)}I", *instructions)


# These follow py/smallint.c.
_DIVIDE = _pack_instructions(
    _encode_operation(_XOR, _A2, _A0, _A1),
    _encode_branch(_BGE, _A2, 5),
    _encode_operation(_SUB, _A0, _A0, _A1),
    _encode_operation(_ADDI, _A0, _A0, 1),
    _encode_branch(_BGE, _A1, 2),
    _encode_operation(_ADDI, _A0, _A0, -2),
    _encode_operation(_DIV, _A0, _A0, _A1),
    _RETURN,
)
_MODULO = _pack_instructions(
    _encode_operation(_REM, _A0, _A0, _A1),
    _encode_branch(_BEQ, _A0, 4),
    _encode_operation(_XOR, _A2, _A0, _A1),
    _encode_branch(_BGE, _A2, 2),
    _encode_operation(_ADD, _A0, _A0, _A1),
    _RETURN,
)


def run_calls(calls: Sequence[Call], with_instruction_count: bool) -> list[CallResult]:
    """Run `calls`, and count their instructions if `with_instruction_count` is set."""
    image = MemoryImage(calls, "rv32imc", _pack_instructions(_RETURN), _DIVIDE, _MODULO)
    return_address = image.append_bytes(_pack_instructions(_RETURN))
    size = (len(image.memory) // PAGE_BYTES + 1) * PAGE_BYTES + _STACK_BYTES
    chip = unicorn.Uc(unicorn.UC_ARCH_RISCV, unicorn.UC_MODE_RISCV32)
    chip.mem_map(BASE_ADDRESS, size)
    chip.mem_write(BASE_ADDRESS, bytes(image.memory))
    blocks: list[tuple[int, int]] = []
    if with_instruction_count:
        chip.hook_add(unicorn.UC_HOOK_BLOCK, lambda _, address, length, __: blocks.append((address, length)))
    instructions = []
    for index in range(len(calls)):
        entry = image.entries_address + index * ENTRY.size
        code, *arguments, _ = ENTRY.unpack_from(image.memory, entry - BASE_ADDRESS)
        for register, value in enumerate(arguments, riscv_const.UC_RISCV_REG_A0):
            chip.reg_write(register, value)
        chip.reg_write(riscv_const.UC_RISCV_REG_SP, BASE_ADDRESS + size)
        chip.reg_write(riscv_const.UC_RISCV_REG_RA, return_address)
        chip.emu_start(code, return_address)
        result = chip.reg_read(riscv_const.UC_RISCV_REG_A0)
        chip.mem_write(entry + ENTRY.size - 4, struct.pack("<I", result))
        instructions.append(
            sum(
                execution_count * _count_block_instructions(image, *block)
                for block, execution_count in Counter(blocks).items()
            )
        )
        blocks.clear()
    return image.read_results(bytes(chip.mem_read(BASE_ADDRESS, len(image.memory))), instructions)


def _count_block_instructions(image: MemoryImage, address: int, size: int) -> int:
    """Count the instructions in the `size` bytes at `address`; a compressed one takes two bytes."""
    instructions = offset = 0
    while offset < size:
        offset += 4 if image.memory[address - BASE_ADDRESS + offset] & 3 == 3 else 2
        instructions += 1
    return instructions
