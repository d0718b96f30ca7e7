"""Device functions for moving between a clip's frames and its slabs."""

import triton
import triton.language as tl

from gaitkernels.ops.numerics import load_float, store_float

# The occupancy word: the window's frames, and whether the clip goes on before and after the slab.
WINDOW_BITS = tl.constexpr(0xFF)
HAS_BEFORE = tl.constexpr(1 << 8)
HAS_AFTER = tl.constexpr(1 << 9)
# `spans` has a row for each clip: its length, then where it starts in three packed tensors. None means equal lengths.
FIRST_SLAB, FIRST_OUT_SLAB, FIRST_STEP = tl.constexpr(1), tl.constexpr(2), tl.constexpr(3)


@triton.constexpr_function
def coefficient(form, matrix, row, column):
    """One entry of a form's matrix, such as "input", or of its transpose, "input.T"."""
    name, transposed, _ = matrix.partition(".")
    return float(getattr(form, name)[(column, row) if transposed else (row, column)])


@triton.jit
def combine(FORM: tl.constexpr, MATRIX: tl.constexpr, ROW: tl.constexpr, values):
    """One row of a matrix times a tuple of blocks."""
    # Adding to -0.0 is exact, so the compiler drops it.
    total = tl.full(values[0].shape, -0.0, tl.float32)
    for column in tl.static_range(len(values)):
        if coefficient(FORM, MATRIX, ROW, column) != 0:
            total += coefficient(FORM, MATRIX, ROW, column) * values[column]
    return total


@triton.jit
def clip_length(spans, clip, frames):
    if spans is None:
        return frames
    else:
        return tl.load(spans + clip * 4).to(tl.int32)


@triton.jit
def clip_start(spans, clip, COLUMN: tl.constexpr, each):
    """With no spans, all clips take `each`."""
    if spans is None:
        return clip.to(tl.int64) * each
    else:
        return tl.load(spans + clip * 4 + COLUMN)


@triton.jit
def frame_offsets(clip, frame, frames, pixels, channels, AREA: tl.constexpr, BLOCK: tl.constexpr):
    """A block of one frame of a dense `[N, C, frames, H, W]` tensor."""
    if BLOCK.channels_last:
        return (clip.to(tl.int64) * frames + frame) * (AREA * BLOCK.channels) + (pixels * BLOCK.channels + channels)
    else:
        return ((clip.to(tl.int64) * BLOCK.channels + channels) * frames + frame) * AREA + pixels


@triton.jit
def store_planes(pointers, plane_stride, window, mask, FORM: tl.constexpr, TF32: tl.constexpr):
    for plane in tl.static_range(FORM.planes):
        store_float(pointers + plane * plane_stride, combine(FORM, "input", plane, window), mask, TF32)


@triton.jit
def store_occupancy(pointers, bits, tile, tiles, mask):
    borders = tl.where(tile > 0, HAS_BEFORE, 0) | tl.where(tile + 1 < tiles, HAS_AFTER, 0)
    tl.store(pointers, (bits | borders).to(tl.int16), mask=mask)


@triton.jit
def _load_sum(sources, offset, mask):
    total = load_float(sources[0] + offset, mask)
    for i in tl.static_range(1, len(sources)):
        total += load_float(sources[i] + offset, mask)
    return total


@triton.jit
def load_frame_grads(sources, slab, plane_stride, slab_stride, wanted, tile, tiles, mask, FORM: tl.constexpr):
    """The transpose of `store_planes`: gradients of one slab's frames, summed over a tuple of `sources`.

    Frames without a bit in `wanted` get zero.
    """
    planes, grads = (), ()
    for plane in tl.static_range(FORM.planes):
        planes = planes + (_load_sum(sources, slab + plane * plane_stride, mask & (wanted != 0)),)
    for j in tl.static_range(FORM.tile):
        grad, is_wanted = combine(FORM, "input.T", j + 1, planes), (wanted >> j) & 1 != 0
        # A tile's first and last frames also lie in the windows of the tiles beside it.
        if FORM.planes > 1 and j == 0:
            before = slab + (FORM.planes - 1) * plane_stride - slab_stride
            grad += coefficient(FORM, "input", -1, -1) * _load_sum(sources, before, mask & is_wanted & (tile > 0))
        if FORM.planes > 1 and j == FORM.tile - 1:
            after = slab + slab_stride
            grad += coefficient(FORM, "input", 0, 0) * _load_sum(sources, after, mask & is_wanted & (tile + 1 < tiles))
        grads = grads + (tl.where(is_wanted, grad, 0.0),)
    return grads


@triton.jit
def first_bits(count, MOST: tl.constexpr):
    """A word with its lowest `count` bits set, for a count clamped to 0 to MOST."""
    return (1 << tl.minimum(tl.maximum(count, 0), MOST)) - 1
