"""Kernels with known answers, against torch."""

import pytest
import torch
from triton import cdiv

from tests.ptxsim import simulate
from tests.ptxsim.selftest import known

dtypes = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)


@dtypes
def test_add_is_exact(launches, dtype):
    x, y, out = torch.randn(3, 5008).to(dtype)
    known.add[(5,)](x, y, out, len(x), 1024)
    assert torch.equal(out, x + y)


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16], ids=str)
def test_conversions_are_exact(launches, half):
    x = torch.randn(1024) * 2.0 ** torch.randint(-30, 20, (1024,))
    x[:3] = torch.tensor([float("inf"), float("nan"), 1 + torch.finfo(half).eps / 2])
    narrow, wide = torch.empty(1024, dtype=half), torch.empty(1024)
    known.gather[(1,)](x, narrow, 1, 1024)
    known.gather[(1,)](narrow, wide, 1, 1024)
    torch.testing.assert_close(wide, x.to(half).float(), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_integers_are_exact(launches, dtype):
    """A 64-bit division branches on each lane's operands, so lanes diverge."""
    a = torch.randint(torch.iinfo(dtype).min, torch.iinfo(dtype).max, (256,), dtype=dtype) >> torch.randint(50, (256,))
    a, b, out = a.to(dtype), 2 * torch.randint(-99, 99, (256,), dtype=dtype) + 1, torch.empty(8, 256, dtype=dtype)
    known.integers[(1,)](a, b, out, 256)
    quotients = a.div(b, rounding_mode="trunc"), a.fmod(b), a.div(7, rounding_mode="trunc")
    others = a >> (b & 7), a << (b & 7), a * b, a.cumsum(0, dtype=dtype), a.minimum(b) ^ a.max()
    assert torch.equal(out, torch.stack([*quotients, *others]))


@pytest.mark.parametrize(
    ("ptx", "expected"),
    [
        ("add.s16x2 $0, $1, $2;", lambda a, b, c: (a.view(torch.int16) + b.view(torch.int16)).view(torch.int32)),
        ("lop3.b32 $0, $1, $2, $3, 0xCA;", lambda a, b, c: (a & b) | (~a & c)),
        ("bfe.s32 $0, $1, 5, 9;", lambda a, b, c: a << 18 >> 23),
        ("bfi.b32 $0, $1, $2, 8, 4;", lambda a, b, c: (b & ~0xF00) | (a << 8 & 0xF00)),
        ("prmt.b32 $0, $1, $2, 0xB541;", lambda a, b, c: (a >> 8 & 255) | (b << 8 & 0xFFFF00) | (a >> 31 << 24)),
        ("shf.l.wrap.b32 $0, $1, $2, 35;", lambda a, b, c: (b << 3) | (a >> 29 & 7)),
        ("mul.hi.s32 $0, $1, $2;", lambda a, b, c: (a.long() * b >> 32).int()),
    ],
)
def test_bit_instructions(ptx, expected):
    x, out = torch.randint(-(2**31), 2**31, (3, 128), dtype=torch.int32), torch.empty(128, dtype=torch.int32)
    with simulate(90):
        known.one_instruction[(1,)](x, out, ptx)
    assert torch.equal(out, expected(*x))


def test_blackwells_pairs_and_maxima_of_three():
    x, y, out = torch.randn(3, 4, 1024)
    with simulate(120):
        known.add[(4,)](x, y, out, x.numel(), 1024)
        assert torch.equal(out, x + y)
        known.softmax[(4,)](100 * x, out, 1024, 1024)
    torch.testing.assert_close(out, (100 * x).softmax(1))


def test_atomic_sum(launches):
    x, total = torch.randn(5, 128), torch.zeros(1, dtype=torch.int32)
    known.count_positive[(5,)](x, total)
    assert total == (x > 0).sum()


def test_softmax(launches):
    x, out = torch.randn(2, 7, 781)
    known.softmax[(7,)](x, out, 781, 1024)
    torch.testing.assert_close(out, x.softmax(1), rtol=2e-6, atol=0)


@dtypes
@pytest.mark.parametrize(
    ("tile", "warps", "transposed"),
    [((128, 128, 64), 8, "b"), ((64, 32, 32), 4, "a"), ((64, 64, 16), 4, ""), ((64, 16, 16), 4, "ab")],
)
def test_matmul(launches, dtype, tile, warps, transposed):
    """The tiles' sizes and orientations give wgmma different swizzles."""
    a, b, c = torch.randn(144, 208).to(dtype), torch.randn(208, 160).to(dtype), torch.empty(144, 160)
    a, b = (x.T.contiguous().T if name in transposed else x for name, x in (("a", a), ("b", b)))
    grid, stages = (cdiv(144, tile[0]), cdiv(160, tile[1])), 2 if dtype == torch.float32 else 3
    known.matmul[grid](a, b, c, 144, 160, 208, *a.stride(), *b.stride(), *tile, num_warps=warps, num_stages=stages)
    if dtype == torch.float32:
        a, b = ((x.view(torch.int32) & -(2**13)).view(dtype) for x in (a, b))
    torch.testing.assert_close(c.double(), a.double() @ b.double(), rtol=0, atol=3e-5)
    assert ("wgmma" if launches[0].card.architecture == 90 else "mma.sync") in launches[0].compiled.asm["ptx"]


def test_chained_products(launches):
    a, b, c = torch.randint(-2, 3, (3, 64, 64)).half()
    known.chained_products[(1,)](a, b, c, 64)
    assert torch.equal(c, (a.float() @ b.float() @ b.float()).half())


def test_float16_sums_round_and_overflow_after_every_16_terms():
    a, b, c = torch.randn(3, 32, 32).half()
    a[0], b[:16, 0], b[16:, 0] = 8192, 1, -1
    with simulate(86):
        known.product_in_halves[(1,)](a, b, c, 32)
    first = (a[:, :16].double() @ b[:16].double()).half()
    torch.testing.assert_close(c, (first + a[:, 16:].double() @ b[16:].double()).half(), rtol=1e-3, atol=0)
    assert c[0, 0] == torch.inf
