"""Mistakes that must be flagged."""

import re

import pytest
import torch

from tests.ptxsim import Fault, Unsupported
from tests.ptxsim.assemble import assemble
from tests.ptxsim.launch import execute
from tests.ptxsim.parse import parse
from tests.ptxsim.selftest import faulty, known


def test_false_alignment_hint(launches):
    with pytest.raises(Fault, match=r"misaligned global access.*faulty\.py"):
        faulty.false_hint[(1,)](torch.zeros(2048), torch.zeros(1024), 2)


@pytest.mark.parametrize("short", ["input", "output"])
def test_one_element_out_of_bounds(launches, short):
    x, out = (torch.zeros(256)[: 128 - (name == short)] for name in ("input", "output"))
    with pytest.raises(Fault, match="outside every tensor"):
        known.gather[(1,)](x, out, 1, 128)


@pytest.mark.parametrize("kernel", [faulty.every_program_writes, faulty.reads_its_neighbours_result])
def test_race_between_programs(launches, kernel):
    with pytest.raises(Fault, match="races with another program"):
        kernel[(2,)](torch.zeros(3, dtype=torch.int32))


def test_unknown_instruction(launches):
    with pytest.raises(Unsupported, match=r"sad\.s32"):
        faulty.unknown_instruction[(1,)](torch.zeros(1, dtype=torch.int32))


def test_limits(launches):
    x = torch.zeros(64, 64).half()
    with pytest.raises(Fault, match="too large"):
        known.gather[(1, 65536)](x, x, 1, 128)
    with pytest.raises(Fault, match="bytes of shared memory"):
        known.matmul[(1, 1)](x, x, x, 64, 64, 64, 64, 1, 64, 1, 64, 64, 128, num_stages=9)


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        (r"bar\.sync\s+0;", "", "races with another warp|nothing has written"),
        (r"cp\.async\.wait_group\s+\d", "cp.async.wait_group 9", "before its cp.async has been waited for"),
        (r"cp\.async\.cg\.shared.*;", "", "nothing has written"),
        (r", global_smem;", ", global_smem+4096;", "shared access out of bounds"),
        (r", global_smem;", ", global_smem+8;", "misaligned shared access"),
        (r"wgmma\.wait_group\.sync\.aligned\s+\d", "wgmma.wait_group.sync.aligned 9", "unfinished cp.async or wgmma"),
    ],
)
def test_damaged_pipeline(launches, pattern, replacement, message):
    """Triton does not make these mistakes, so they are edited into its PTX."""
    a, b, c = torch.randn(64, 256).half(), torch.randn(256, 64).half(), torch.empty(64, 64)
    compiled = known.matmul[(1, 1)](a, b, c, 64, 64, 256, 256, 1, 64, 1, 64, 64, 32, num_stages=3)
    ptx, edits = re.subn(pattern, replacement, compiled.asm["ptx"])
    if not edits and "wgmma" in pattern:
        pytest.skip("only Hopper has wgmma")
    with pytest.raises(Fault, match=message):
        execute(assemble(parse(ptx)), (1, 1, 1), compiled.metadata.shared, [a, b, c, 64, 64, 256, 256, 64, 0, 0])
