"""A parsed kernel to the arrays that `csrc/run.cpp` executes."""

from dataclasses import dataclass

import numpy as np

from tests.ptxsim import native
from tests.ptxsim.decode import Decoder, Instruction
from tests.ptxsim.parse import Kernel


@dataclass(frozen=True)
class Program:
    kernel: Kernel
    instructions: list[Instruction]
    code: np.ndarray
    pool: np.ndarray
    initial_registers: np.ndarray


def assemble(kernel: Kernel) -> Program:
    decoder = Decoder(kernel)
    instructions = [decoder.decode(statement) for statement in kernel.statements]
    addresses = native.handler_addresses(instruction.handler for instruction in instructions)
    code: list[tuple[int, ...]] = []
    pool: list[int] = []
    for statement, each in zip(kernel.statements, instructions):
        guard = -1 if statement.guard is None else decoder.place(statement.guard, 1)
        code.append(
            (addresses[each.handler], each.flow, guard, statement.negated, len(pool), len(pool) + len(each.operands), 0)
        )
        pool += [*each.operands, *each.literals]
    registers = np.frombuffer(decoder.place.initial, np.uint8)
    return Program(kernel, instructions, np.array(code, native.INSTRUCTION), np.array(pool, np.int32), registers)
