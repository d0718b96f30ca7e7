"""Runs an assembled program over a grid, on CPU tensors, and raises what went wrong."""

import ctypes
import struct
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import torch

from tests.ptxsim import native
from tests.ptxsim.assemble import Program
from tests.ptxsim.decode import PARAMETER_BYTES
from tests.ptxsim.errors import Fault, Unsupported
from tests.ptxsim.parse import width_of
from tests.ptxsim.registers import LANES

Argument: TypeAlias = torch.Tensor | int | float
HAZARDS = (
    "reads shared memory that nothing has written",
    "reads shared memory before its cp.async has been waited for",
    "races with another warp for shared memory, with no barrier between them",
    "overwrites shared memory that an unfinished cp.async or wgmma uses",
    "races with another program for global memory",
)
_GRID_LIMITS = (2**31 - 1, 65535, 65535)


def _pack(argument: Argument, kind: str) -> bytes:
    if isinstance(argument, torch.Tensor):
        argument = argument.data_ptr()
    if isinstance(argument, float):
        return struct.pack({4: "f", 8: "d"}[width_of(kind)], argument).ljust(PARAMETER_BYTES, b"\0")
    return struct.pack("Q", argument % 2**64)


def _spans(tensors: Sequence[torch.Tensor], records: dict[int, np.ndarray]) -> np.ndarray:
    """From each tensor's first element to its last. `records` gets the memory that follows each storage's sectors."""
    spans = []
    for tensor in tensors:
        if not tensor.is_cpu:
            raise Unsupported(f"a tensor on {tensor.device}")
        storage, last = tensor.untyped_storage(), sum((n - 1) * s for n, s in zip(tensor.shape, tensor.stride()))
        if (origin := storage.data_ptr()) not in records:
            records[origin] = np.zeros((storage.nbytes() // 32 + 1, native.SECTOR_RECORD_BYTES), np.uint8)
        size = (last + 1) * tensor.element_size() if tensor.numel() else 0
        spans.append((tensor.data_ptr(), tensor.data_ptr() + size, origin, records[origin].ctypes.data))
    return np.array(spans, native.SPAN)


def execute(
    program: Program, grid: Sequence[int], shared: int, arguments: Sequence[Argument]
) -> tuple[np.ndarray, int]:
    """Each instruction's tally, and how many programs wrote nothing."""
    kernel = program.kernel
    if kernel.threads > 1024 or any(size > limit for size, limit in zip(grid, _GRID_LIMITS)):
        raise Fault(f"{kernel.name}: a grid of {tuple(grid)} with {kernel.threads} threads is too large")
    records: dict[int, np.ndarray] = {}
    spans = _spans([each for each in arguments if isinstance(each, torch.Tensor)], records)
    packed = b"".join(_pack(*pair) for pair in zip(arguments, kernel.parameters.values(), strict=True))
    tallies: np.ndarray = np.zeros(len(program.code), native.TALLY)
    arrays = (program.code, program.pool, program.initial_registers, np.frombuffer(packed, np.uint8), spans, tallies)
    sizes = (len(program.initial_registers), len(spans), shared, kernel.threads // LANES, tuple(grid))
    job = native.Job(*(array.ctypes.data for array in arrays), *sizes)

    def place(pc: int) -> str:
        return f"`{kernel.statements[pc].text[:120]}` at {kernel.statements[pc].source}"

    if not native.runtime().run(ctypes.byref(job)):
        raise Fault(
            f"{kernel.name}, program {tuple(job.program)}, warp {job.warp}: {job.message.decode()}: {place(job.pc)}"
        )
    hazards = [
        f"{place(found[0])} {hazard}" + f" (and {len(found) - 1} more instructions)" * (len(found) > 1)
        for bit, hazard in enumerate(HAZARDS)
        if len(found := np.flatnonzero(tallies["hazards"] >> bit & 1).tolist())
    ]
    if hazards:
        raise Fault(f"{kernel.name}: " + "; ".join(hazards))
    return tallies, job.idle_programs
