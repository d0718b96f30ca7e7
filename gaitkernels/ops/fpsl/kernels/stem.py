"""The *stem*: a first layer with one input channel, whose frames `finish` computes where it needs them.

It has too little arithmetic to be worth a table and a trip through memory. Each frame of the result is three small
products: a block of pixels' nine taps in one frame of the clip, times that frame of the filters.
"""

import triton
import triton.language as tl

from gaitkernels.ops.fpsl.kernels.timeline import locate_slab, reached_frames
from gaitkernels.ops.numerics import dot, load_float, rounded


@triton.jit(do_not_specialize=["frames"])
def stem_reach(x, reach, spans, frames, END: tl.constexpr, RUN: tl.constexpr, BLOCK: tl.constexpr):
    """What the table finds for any other layer. A thread takes a RUN of pixels, one below the other."""
    clip, tile, slab, length, runs = locate_slab(spans, frames, END.source, tl.cdiv(END.height, RUN) * END.width, BLOCK)
    if tile * END.step < length:
        top, column, rows = runs // END.width * RUN, runs % END.width, ()
        first = x + (clip.to(tl.int64) * frames + tile * END.step) * END.area + (top * END.width + column)
        for j in tl.static_range(-1, RUN + 1):
            window = tl.zeros_like(runs)
            for i in tl.static_range(-1, END.step + 1):
                frame, occupied = tile * END.step + i, tl.zeros(runs.shape, tl.int1)
                exists = (frame >= 0) & (frame < length) & (top + j >= 0) & (top + j < END.height)
                for k in tl.static_range(-1, 2):
                    inside = exists & (column + k >= 0) & (column + k < END.width)
                    occupied |= tl.load(first + (i * END.area + j * END.width + k), inside, 0.0) != 0
                window |= occupied.to(tl.int32) << (i + 1)
            rows = rows + (window,)
        for j in tl.static_range(RUN):
            reached = reached_frames(rows[j] | rows[j + 1] | rows[j + 2], END.source).to(tl.int8)
            tl.store(reach + slab * END.area + ((top + j) * END.width + column), reached, top + j < END.height)


@triton.jit
def _operand(values, DTYPE: tl.constexpr, END: tl.constexpr):
    return values if values.dtype == DTYPE and not END.tf32 else rounded(values.to(tl.float32), DTYPE, END.tf32)


@triton.jit
def _load_patches(clip, pixels, step, length, END: tl.constexpr):
    """Pixels by taps, for a step's frames and one more on each side."""
    taps = tl.arange(0, 16)[None, :]
    row, column = pixels // END.width + taps // 3 - 1, pixels % END.width + taps % 3 - 1
    inside = (taps < 9) & (pixels < END.area) & (row >= 0) & (row < END.height) & (column >= 0) & (column < END.width)
    first, patches = clip + tl.cast(step, tl.int64) * (END.step * END.area) + (row * END.width + column), ()
    for i in tl.static_range(-1, END.step + 1):
        frame = step * END.step + i
        values = tl.load(first + i * END.area, inside & (frame >= 0) & (frame < length), 0.0)
        patches = patches + (_operand(values, values.dtype, END),)
    return patches


@triton.jit
def _locate_filters(filters, channels, BLOCK: tl.constexpr):
    """Taps by channels, for the first frame of filters `[Co, 1, 3, 3, 3]`."""
    taps = tl.arange(0, 16)[:, None]
    return filters + (channels * 27 + taps), (taps < 9) & (channels < BLOCK.channels)


@triton.jit
def load_filters(filters, channels, DTYPE: tl.constexpr, END: tl.constexpr, BLOCK: tl.constexpr):
    first, inside = _locate_filters(filters, channels, BLOCK)
    frames = ()
    for t in tl.static_range(3):
        frames = frames + (_operand(load_float(first + 9 * t, inside), DTYPE, END),)
    return frames


@triton.jit
def convolve_frames(clip, filters, pixels, step, length, END: tl.constexpr, BLOCK: tl.constexpr):
    patches, frames = _load_patches(clip, pixels, step, length, END), ()
    for j in tl.static_range(END.step):
        total = tl.zeros([BLOCK.rows, BLOCK.columns], tl.float32)
        for t in tl.static_range(3):
            total = dot(patches[j + t], filters[t], total, END.tf32)
        frames = frames + (total,)
    return frames


@triton.jit
def add_filter_grads(totals, clip, grads, pixels, step, length, END: tl.constexpr):
    """The transpose of `convolve_frames`."""
    patches = _load_patches(clip, pixels, step, length, END)
    for j in tl.static_range(END.step):
        grad, updated = _operand(grads[j], patches[0].dtype, END), ()
        for t in tl.static_range(3):
            updated = updated + (dot(patches[j + t].T, grad, totals[t], END.tf32),)
        totals = updated
    return totals


@triton.jit
def store_filter_grads(partial_sums, totals, channels, BLOCK: tl.constexpr):
    """Each block of pixels has its own sums, which keeps their total reproducible."""
    block = (tl.program_id(0) // tl.cdiv(BLOCK.channels, BLOCK.columns)).to(tl.int64)
    first, inside = _locate_filters(partial_sums + block * (27 * BLOCK.channels), channels, BLOCK)
    for t in tl.static_range(3):
        tl.store(first + 9 * t, totals[t], inside)
