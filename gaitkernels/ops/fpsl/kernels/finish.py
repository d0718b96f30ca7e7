"""Everything after a convolution, in one pass: planes to frames, bias, max-pooling, LeakyReLU, and the next planes.

The output is the next layer's planes if `END.target` is a form, and otherwise dense frames or, with `END.collapse`,
their maximum. `steps.py` explains steps, cells and codes.
"""

import triton
import triton.language as tl

from gaitkernels.ops.fpsl.kernels.steps import corner_pixels, first_code, load_reach, locate, nonzero_frames
from gaitkernels.ops.fpsl.kernels.timeline import (
    FIRST_OUT_SLAB,
    FIRST_SLAB,
    clip_length,
    clip_start,
    combine,
    frame_offsets,
    store_occupancy,
    store_planes,
)
from gaitkernels.ops.numerics import beats, load_float, store_float


@triton.jit
def _load_frames(source, pixels, is_pixel, channels, step, END: tl.constexpr, BLOCK: tl.constexpr):
    """The convolution's frames that one step pools."""
    y, plane_stride, reach, length = source
    words, frames = load_reach(reach, pixels, is_pixel, step, length, END), ()
    for k in tl.static_range(END.slabs_per_step):
        slab = y + tl.cast(step * END.slabs_per_step + k, tl.int64) * (END.area * BLOCK.channels)
        live, planes = (words[k] != 0) & (channels < BLOCK.channels), ()
        for plane in tl.static_range(END.source.planes):
            planes = planes + (load_float(slab + plane * plane_stride + (pixels * BLOCK.channels + channels), live),)
        for j in tl.static_range(END.source.tile):
            # Winograd leaves rounding noise in place of an exact zero, and LeakyReLU's gradient would take its sign.
            reached = words[k] & (0b111 << j) != 0
            frames = frames + (tl.where(reached, combine(END.source, "output", j, planes), 0.0),)
    return frames


@triton.jit
def _pool_in_time(source, bias, cells, channels, step, CORNER: tl.constexpr, END: tl.constexpr, BLOCK: tl.constexpr):
    """For one corner of each cell, the maximum of each window and which candidate that is."""
    pixels, is_cell = corner_pixels(cells, CORNER, END), cells < END.out_area
    frames = _load_frames(source, pixels, is_cell, channels, step, END, BLOCK)
    maxima, winners = (), ()
    for j in tl.static_range(END.step):
        best, winner = frames[j * END.window], tl.full([BLOCK.rows, BLOCK.columns], CORNER * END.window, tl.int32)
        for k in tl.static_range(1, END.window):
            wins = beats(frames[j * END.window + k], best)
            best = tl.where(wins, frames[j * END.window + k], best)
            winner = tl.where(wins, CORNER * END.window + k, winner)
        if bias is not None:
            row = bias + pixels // END.width * BLOCK.channels
            best += load_float(row + channels, is_cell & (channels < BLOCK.channels))
        maxima, winners = maxima + (best,), winners + (winner,)
    return maxima, winners


@triton.jit
def _pool_and_activate(source, bias, cells, channels, step, slope, END: tl.constexpr, BLOCK: tl.constexpr):
    """One step's output frames and its code. LeakyReLU keeps order, so it can follow the pooling."""
    maxima, winners = _pool_in_time(source, bias, cells, channels, step, 0, END, BLOCK)
    for corner in tl.static_range(1, END.pool * END.pool):
        rivals, places = _pool_in_time(source, bias, cells, channels, step, corner, END, BLOCK)
        new_maxima, new_winners = (), ()
        for j in tl.static_range(END.step):
            wins = beats(rivals[j], maxima[j])
            new_maxima = new_maxima + (tl.where(wins, rivals[j], maxima[j]),)
            new_winners = new_winners + (tl.where(wins, places[j], winners[j]),)
        maxima, winners = new_maxima, new_winners
    out_length = source[3] // END.window
    values, code = (), tl.zeros([BLOCK.rows, BLOCK.columns], tl.int32)
    for j in tl.static_range(END.step):
        positive = maxima[j] > 0
        code |= (2 * winners[j] + positive.to(tl.int32)) << (j * END.field_bits)
        value = tl.where(positive, maxima[j], maxima[j] * slope)
        values = values + (tl.where(step * END.step + j < out_length, value, 0.0),)
    return values, code


@triton.jit
def _store_slabs(target, window, bits, cells, channels, step, END: tl.constexpr, BLOCK: tl.constexpr):
    """One step's slabs. `window` and `bits` hold its frames and one more on each side."""
    FORM: tl.constexpr = END.target
    out, plane_stride, occupancy, tiles = target
    for k in tl.static_range(END.step // FORM.tile):
        tile = step * (END.step // FORM.tile) + k
        at = tl.cast(tile, tl.int64) * END.out_area + cells
        exists = (cells < END.out_area) & (tile >= 0) & (tile < tiles)
        own_bits = tl.where(exists, (bits >> (k * FORM.tile)) & ((4 << FORM.tile) - 1), 0)
        store_occupancy(occupancy + at, own_bits, tile, tiles, exists & (tl.min(channels) == 0))
        if tl.max(own_bits) != 0:
            own_frames = window[k * FORM.tile : (k + 1) * FORM.tile + 2]
            live = (own_bits != 0) & (channels < BLOCK.channels)
            store_planes(out + at * BLOCK.channels + channels, plane_stride, own_frames, live, FORM, END.tf32)


@triton.jit(do_not_specialize=["frames", "slabs", "out_slabs"])
def finish(
    y, reach, bias, out, occupancy, codes, spans, frames, slabs, out_slabs, slope,
    END: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    clip, cells, channels = locate(END.out_area, BLOCK)
    is_cell = cells < END.out_area
    inside = is_cell & (channels < BLOCK.channels)
    length = clip_length(spans, clip, frames)
    out_length = length // END.window
    first_pixel = clip_start(spans, clip, FIRST_SLAB, tl.cdiv(length, END.source.tile)) * END.area
    reach += first_pixel
    source = (y + first_pixel * BLOCK.channels, slabs.to(tl.int64) * (END.area * BLOCK.channels), reach, length)
    if codes is not None:
        codes += (first_code(spans, clip, length, END) + cells) * BLOCK.channels + channels

    zero, zeros = tl.zeros([BLOCK.rows, BLOCK.columns], tl.float32), ()
    for _ in tl.static_range(END.step):
        zeros = zeros + (zero,)
    if END.target is not None:
        out_tiles = tl.cdiv(out_length, END.target.tile)
        first_cell = clip_start(spans, clip, FIRST_OUT_SLAB, out_tiles) * END.out_area
        out_stride = out_slabs.to(tl.int64) * (END.out_area * BLOCK.channels)
        target = (out + first_cell * BLOCK.channels, out_stride, occupancy + first_cell, out_tiles)
        # A step's slabs wait for the next step's first frame. These are the waiting frames and the one before them.
        waiting, waiting_bits = (zero,) + zeros, tl.zeros_like(cells)
    if END.collapse:
        peak, peak_code = tl.full(zero.shape, float("-inf"), tl.float32), tl.zeros(zero.shape, tl.int32)

    steps = tl.cdiv(out_length, END.step)
    for step in range(steps):
        nonzero = nonzero_frames(reach, cells, is_cell, step, length, END, bias is not None)
        values, code = zeros, tl.zeros(zero.shape, tl.int32)
        if tl.max(nonzero) != 0:
            values, code = _pool_and_activate(source, bias, cells, channels, step, slope, END, BLOCK)
            if codes is not None and not END.collapse:
                at = codes + tl.cast(step, tl.int64) * (END.out_area * BLOCK.channels)
                tl.store(at, code.to(codes.dtype.element_ty), mask=inside & (nonzero != 0))
        if END.target is not None:
            bits = waiting_bits | (nonzero << (END.step + 1))
            _store_slabs(target, waiting + (values[0],), bits, cells, channels, step - 1, END, BLOCK)
            waiting, waiting_bits = (waiting[END.step],) + values, bits >> END.step
        else:
            for j in tl.static_range(END.step):
                frame = step * END.step + j
                if END.collapse:
                    field = (code >> (j * END.field_bits)) & ((1 << END.field_bits) - 1)
                    wins = beats(values[j], peak) & (frame < out_length)
                    peak = tl.where(wins, values[j], peak)
                    peak_code = tl.where(wins, (frame << END.field_bits) | field, peak_code)
                else:
                    offsets = frame_offsets(clip, frame, frames // END.window, cells, channels, END.out_area, BLOCK)
                    store_float(out + offsets, values[j], inside & (frame < out_length))

    if END.target is not None:
        _store_slabs(target, waiting + (zero,), waiting_bits, cells, channels, steps - 1, END, BLOCK)
    if END.collapse:
        store_float(out + frame_offsets(clip, 0, 1, cells, channels, END.out_area, BLOCK), peak, inside)
        if codes is not None:
            tl.store(codes, peak_code, mask=inside)
