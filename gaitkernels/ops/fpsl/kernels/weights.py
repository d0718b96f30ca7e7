"""Filters `[groups, Co, Ci, 3, 3, 3]` to matrices `[groups, Co, plane, 9, Ci]`, and their gradients back.

For the direct form, the three temporal taps take the place of planes.
"""

import triton
import triton.language as tl

from gaitkernels.ops.fpsl.kernels.timeline import combine
from gaitkernels.ops.numerics import load_float, store_float


@triton.jit
def _locate(pairs, FORM: tl.constexpr, INS: tl.constexpr, BLOCK: tl.constexpr):
    """A block of (out, in) channel pairs by spatial taps, and where its first plane stands in the matrices."""
    pair, tap = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[:, None], tl.arange(0, 16)[None, :]
    offsets = pair // INS * (FORM.planes * FORM.taps * INS) + tap * INS + pair % INS
    return pair, tap, offsets, (pair < pairs) & (tap < 9)


@triton.jit
def transform_weights(
    filters, matrices, pairs,
    FORM: tl.constexpr, INS: tl.constexpr, OUTS: tl.constexpr, TRANSPOSE: tl.constexpr, TF32: tl.constexpr,
    BLOCK: tl.constexpr,
):  # fmt: skip
    """TRANSPOSE gives the input gradient's matrices, with channels swapped and taps mirrored."""
    pair, tap, offsets, inside = _locate(pairs, FORM, INS, BLOCK)
    if TRANSPOSE:
        pair, tap = (pair // (INS * OUTS) * INS + pair % INS) * OUTS + pair // INS % OUTS, 8 - tap
    taps = ()
    for t in tl.static_range(3):
        # Winograd's planes are transposed one by one, which needs no mirror in time.
        source = filters + pair * 27 + (2 - t if TRANSPOSE and FORM.taps == 27 else t) * 9 + tap
        taps = taps + (load_float(source, inside),)
    for plane in tl.static_range(FORM.tile + 2):
        store_float(matrices + offsets + plane * 9 * INS, combine(FORM, "weight", plane, taps), inside, TF32)


@triton.jit
def transform_weights_backward(
    d_matrices, d_filters, pairs, FORM: tl.constexpr, INS: tl.constexpr, BLOCK: tl.constexpr
):
    pair, tap, offsets, inside = _locate(pairs, FORM, INS, BLOCK)
    planes = ()
    for plane in tl.static_range(FORM.tile + 2):
        planes = planes + (load_float(d_matrices + offsets + plane * 9 * INS, inside),)
    for t in tl.static_range(3):
        store_float(d_filters + pair * 27 + t * 9 + tap, combine(FORM, "weight.T", t, planes), inside)
