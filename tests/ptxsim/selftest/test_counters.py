"""Counts that can be worked out by hand."""

import pytest
import torch

from tests.ptxsim.assemble import assemble
from tests.ptxsim.cards import CARDS
from tests.ptxsim.launch import execute
from tests.ptxsim.parse import parse
from tests.ptxsim.selftest import known

STRIDED_STORE = """
.entry strided() .reqntid 32
{{
    .reg .b32 %r<3>;
    mov.u32 %r1, %tid.x;
    mad.lo.s32 %r2, %r1, {stride}, global_smem;
    st.shared.{vector}b32 [%r2], {{{values}}};
    ret;
}}
"""


@pytest.mark.parametrize(("stride", "sectors", "lines"), [(1, 16, 4), (2, 32, 8), (32, 128, 128)])
def test_sectors(launches, stride, sectors, lines):
    known.gather[(1,)](torch.zeros(4096), torch.zeros(128), stride, 128)
    counts = launches[0].counters()
    assert [counts[f"load {name}"] for name in ("requests", "bytes", "sectors", "lines")] == [4, 512, sectors, lines]
    assert counts["store DRAM bytes"] == 512


def test_idle_programs(launches):
    known.add[(5,)](*torch.zeros(3, 2048), 2048, 1024)
    assert launches[0].counters()["idle programs"] == 3


def test_matmul(launches):
    """Four programs each read half of both operands."""
    a, b, c = torch.zeros(128, 256).half(), torch.zeros(256, 128).half(), torch.empty(128, 128)
    known.matmul[(2, 2)](a, b, c, 128, 128, 256, 256, 1, 128, 1, 64, 64, 32)
    counts = launches[0].counters()
    assert counts["flops"] == 2 * 128 * 128 * 256
    assert counts["load L2 bytes"] == 2 * counts["load DRAM bytes"] == 2 * (a.nbytes + b.nbytes)


@pytest.mark.parametrize(
    ("stride", "words", "wavefronts"), [(4, 1, 1), (8, 1, 2), (128, 1, 32), (132, 1, 1), (16, 4, 4), (32, 4, 8)]
)
def test_bank_conflicts(stride, words, wavefronts):
    ptx = STRIDED_STORE.format(stride=stride, vector="v4." * (words == 4), values=", ".join(["%r1"] * words))
    tallies, _ = execute(assemble(parse(ptx)), (1, 1, 1), 8192, [])
    assert tallies["wavefronts"].sum() == wavefronts


def test_occupancy():
    fits = CARDS[90].programs_per_multiprocessor
    assert [fits(4, 255, 0), fits(4, 32, 0), fits(1, 32, 0), fits(8, 64, 100 * 1024)] == [2, 16, 32, 2]
