"""Filters `[groups, Co, Ci, 3, 3, 3]` to matrices `[groups, Co, plane, 9, Ci]`, and their gradients back.

For the direct form, the three temporal taps take the place of planes. With `WEIGHTS.transposed` the matrices are those
of the input gradient, with channels swapped and taps mirrored.
"""

import triton
import triton.language as tl

from gaitkernels.ops.fpsl.kernels.timeline import combine
from gaitkernels.ops.numerics import load_float, store_float


@triton.jit
def _locate(block, WEIGHTS: tl.constexpr):
    """For a block of channel pairs by spatial taps: offsets of its three frames in the filters, and of its plane 0."""
    INS: tl.constexpr = WEIGHTS.ins
    pair, tap = block.to(tl.int64) * WEIGHTS.block + tl.arange(0, WEIGHTS.block)[:, None], tl.arange(0, 16)[None, :]
    in_matrices = pair // INS * (WEIGHTS.form.planes * WEIGHTS.form.taps * INS) + tap * INS + pair % INS
    inside = (pair < WEIGHTS.pairs) & (tap < 9)
    if WEIGHTS.transposed:
        pair = (pair // (INS * WEIGHTS.outs) * INS + pair % INS) * WEIGHTS.outs + pair // INS % WEIGHTS.outs
        tap = 8 - tap
    in_filters = ()
    for t in tl.static_range(3):
        # Winograd's planes are transposed one by one, which needs no mirror in time.
        in_filters = in_filters + (
            pair * 27 + (2 - t if WEIGHTS.transposed and WEIGHTS.form.taps == 27 else t) * 9 + tap,
        )
    return in_filters, in_matrices, inside


@triton.jit
def transform_weights(filters, matrices, block, WEIGHTS: tl.constexpr):
    in_filters, in_matrices, inside = _locate(block, WEIGHTS)
    taps = ()
    for t in tl.static_range(3):
        taps = taps + (load_float(filters + in_filters[t], inside),)
    for plane in tl.static_range(WEIGHTS.form.tile + 2):
        target = matrices + in_matrices + plane * 9 * WEIGHTS.ins
        store_float(target, combine(WEIGHTS.form, "weight", plane, taps), inside, WEIGHTS.tf32)


@triton.jit
def transform_weights_backward(d_matrices, d_filters, WEIGHTS: tl.constexpr):
    in_filters, in_matrices, inside = _locate(tl.program_id(0), WEIGHTS)
    planes = ()
    for plane in tl.static_range(WEIGHTS.form.tile + 2):
        planes = planes + (load_float(d_matrices + in_matrices + plane * 9 * WEIGHTS.ins, inside),)
    for t in tl.static_range(3):
        store_float(d_filters + in_filters[t], combine(WEIGHTS.form, "weight.T", t, planes), inside)
