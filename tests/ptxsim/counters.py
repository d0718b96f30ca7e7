"""What one launch did, summed from its instructions' tallies."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tests.ptxsim import cubin
from tests.ptxsim.assemble import Program
from tests.ptxsim.cards import Card

SECTOR_BYTES = 32


class Resources(NamedTuple):
    registers: int
    spilled: int
    shared: int
    programs_per_multiprocessor: int
    warps_per_multiprocessor: int


def _counts(kind: str, flops: int, tally: Any) -> dict[str, int]:
    counts = {kind: tally["executed"], "flops": flops * tally["executed"], "wavefronts": tally["wavefronts"]}
    counts["conflicts"] = tally["wavefronts"] - tally["least_wavefronts"]
    counts["instructions"] = 0 if kind == "move" else tally["executed"]
    if tally["requests"]:
        way = "store" if kind == "global store" else "load"
        counts |= {f"{way} {name}": tally[name] for name in ("requests", "bytes", "sectors", "lines")}
        passes_l1 = kind in ("global store", "copy.cg")
        counts[f"{way} L2 bytes"] = SECTOR_BYTES * tally["sectors" if passes_l1 else "program_sectors"]
        counts[f"{way} DRAM bytes"] = SECTOR_BYTES * tally["launch_sectors"]
        counts["copy.cg sectors"] = tally["sectors"] * (kind == "copy.cg")
    return {name: int(count) for name, count in counts.items()}


@dataclass(frozen=True)
class Launch:
    """`compiled` is Triton's kernel. `arguments` are by name, with each tensor replaced by its shape."""

    card: Card
    compiled: Any
    program: Program
    arguments: dict[str, Any]
    grid: tuple[int, int, int]
    tallies: np.ndarray
    idle_programs: int

    def by_source(self) -> dict[str, Counter[str]]:
        """The counters of each `file:line`. README.md lists them."""
        lines: dict[str, Counter[str]] = defaultdict(Counter)
        for statement, instruction, tally in zip(
            self.program.kernel.statements, self.program.instructions, self.tallies
        ):
            lines[statement.source].update(_counts(instruction.kind, instruction.flops, tally))
        return lines

    def counters(self) -> Counter[str]:
        programs = Counter({"programs": int(np.prod(self.grid)), "idle programs": self.idle_programs})
        return sum(self.by_source().values(), programs)

    def sass(self) -> Counter[str]:
        """An estimate of the machine instructions that warps execute, by opcode."""
        lines = (statement.line for statement in self.program.kernel.statements)
        return cubin.estimate_sass(self.compiled.asm["cubin"], dict(zip(lines, self.tallies["executed"].tolist())))

    def resources(self) -> Resources:
        registers, stack = cubin.registers_and_stack(self.compiled.asm["cubin"])
        warps, shared = self.compiled.metadata.num_warps, self.compiled.metadata.shared
        programs = self.card.programs_per_multiprocessor(warps, registers, shared)
        return Resources(registers, stack, shared, programs, programs * warps)
