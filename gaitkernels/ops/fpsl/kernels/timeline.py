"""Device functions for moving between a clip's frames and its slabs.

`spans` has a row for each clip: its length, then its first slab, output slab and step. None means equal lengths.
Named functions stand in for constants, since Triton compares every global that a kernel reads at each launch.
"""

import triton
import triton.language as tl

from gaitkernels.ops.numerics import load_float


@triton.constexpr_function
def coefficient(form, matrix, row, column):
    """One entry of a form's matrix, such as "input", or of its transpose, "input.T"."""
    name, transposed, _ = matrix.partition(".")
    return float(getattr(form, name)[(column, row) if transposed else (row, column)])


@triton.jit
def combine(FORM: tl.constexpr, MATRIX: tl.constexpr, ROW: tl.constexpr, values):
    """One row of a matrix times a tuple of blocks."""
    # Adding to -0.0 is exact, so the compiler drops it. Left to fuse by itself, it would round differently by kernel.
    total = tl.full(values[0].shape, -0.0, tl.float32)
    for column in tl.static_range(len(values)):
        if coefficient(FORM, MATRIX, ROW, column) != 0:
            total = tl.fma(values[column], coefficient(FORM, MATRIX, ROW, column), total)
    return total


@triton.jit
def clip_length(spans, clip, frames):
    if spans is None:
        return frames
    else:
        return tl.load(spans + clip * 4).to(tl.int32)


@triton.jit
def _clip_start(spans, clip, COLUMN: tl.constexpr, each):
    """With no spans, all clips take `each`."""
    if spans is None:
        return clip.to(tl.int64) * each
    else:
        return tl.load(spans + clip * 4 + COLUMN)


@triton.jit
def first_slab(spans, clip, each):
    return _clip_start(spans, clip, 1, each)


@triton.jit
def first_out_slab(spans, clip, each):
    return _clip_start(spans, clip, 2, each)


@triton.jit
def first_step(spans, clip, each):
    return _clip_start(spans, clip, 3, each)


@triton.jit
def locate_slab(spans, frames, FORM: tl.constexpr, AREA: tl.constexpr, ROWS: tl.constexpr):
    """For a program that takes some pixels of one slab: its clip, time tile and slab, the clip's length, the pixels."""
    blocks, tiles = tl.cdiv(AREA, ROWS), tl.cdiv(frames, FORM.tile)
    clip, tile = tl.program_id(0) // blocks // tiles, tl.program_id(0) // blocks % tiles
    length = clip_length(spans, clip, frames)
    slab = first_slab(spans, clip, tiles) + tile
    return clip, tile, slab, length, tl.program_id(0) % blocks * ROWS + tl.arange(0, ROWS)[:, None]


@triton.jit
def frame_offsets(clip, frame, frames, pixels, channels, AREA: tl.constexpr, BLOCK: tl.constexpr):
    """A block of one frame of a dense `[N, C, frames, H, W]` tensor."""
    if BLOCK.channels_last:
        return (clip.to(tl.int64) * frames + frame) * (AREA * BLOCK.channels) + (pixels * BLOCK.channels + channels)
    else:
        return ((clip.to(tl.int64) * BLOCK.channels + channels) * frames + frame) * AREA + pixels


@triton.jit
def store_occupancy(pointers, bits, tile, tiles, mask):
    """The low byte has the window's frames. Above it stands whether the clip goes on before and after the slab."""
    borders = tl.where(tile > 0, 1 << 8, 0) | tl.where(tile + 1 < tiles, 1 << 9, 0)
    tl.store(pointers, (bits | borders).to(tl.int16), mask=mask)


@triton.jit
def load_occupancy(pointers, mask):
    """The window's frames, and whether there is a slab before this one and after it."""
    word = tl.load(pointers, mask=mask, other=0).to(tl.int32)
    return word & 0xFF, word & (1 << 8) != 0, word & (1 << 9) != 0


@triton.jit
def reached_frames(window, FORM: tl.constexpr):
    """A bit for each frame of a slab that is, or lies beside, one of the frames in `window`."""
    return (window | (window >> 1) | (window >> 2)) & ((1 << FORM.tile) - 1)


@triton.jit
def _load_sum(sources, offset, mask):
    total = load_float(sources[0] + offset, mask)
    for i in tl.static_range(1, len(sources)):
        total += load_float(sources[i] + offset, mask)
    return total


@triton.jit
def load_frame_grads(sources, slab, plane_stride, slab_stride, wanted, tile, tiles, mask, FORM: tl.constexpr):
    """From the gradients of one slab's planes to those of its frames, summed over a tuple of `sources`.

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
    return (1 << tl.minimum(tl.maximum(count, 0), MOST).to(tl.int32 if MOST < 31 else tl.int64)) - 1
