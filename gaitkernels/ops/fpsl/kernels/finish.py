"""Everything after a convolution, in one pass: planes to frames, bias, max-pooling, LeakyReLU, and the next planes.

The output is the next layer's planes if `END.target` is a form, and otherwise dense frames or, with `END.collapse`,
their maximum. `steps.py` explains steps, cells and codes. A program's `place` is its cells, its channels and its
clip's length.
"""

import triton
import triton.language as tl

from gaitkernels.ops.fpsl.kernels.stem import convolve_frames, load_filters
from gaitkernels.ops.fpsl.kernels.steps import any_of, corner_pixels, first_code, load_corners, locate, nonzero_frames
from gaitkernels.ops.fpsl.kernels.timeline import (
    clip_length,
    coefficient,
    combine,
    first_out_slab,
    first_slab,
    frame_offsets,
    store_occupancy,
)
from gaitkernels.ops.numerics import load_float, store_float


@triton.jit
def _load_frames(y, plane_stride, reached, pixels, channels, step, END: tl.constexpr, BLOCK: tl.constexpr):
    """The convolution's frames that one step pools."""
    SLAB: tl.constexpr = END.area * BLOCK.channels
    first, frames = y + tl.cast(step, tl.int64) * (END.slabs_per_step * SLAB) + (pixels * BLOCK.channels + channels), ()
    for k in tl.static_range(END.slabs_per_step):
        live, planes = any_of(reached, k * END.source.tile, END.source.tile) & (channels < BLOCK.channels), ()
        for plane in tl.static_range(END.source.planes):
            planes = planes + (load_float(first + plane * plane_stride + k * SLAB, live),)
        for j in tl.static_range(END.source.tile):
            frames = frames + (combine(END.source, "output", j, planes),)
    return frames


@triton.jit
def _keep_best(best, winner, value, candidate):
    """The first of equal maxima stays, and NaN wins. Comparing bits takes fewer instructions than testing for both."""
    larger = tl.maximum(best, value, propagate_nan=tl.PropagateNan.ALL)
    return larger, tl.where(larger.to(tl.int32, bitcast=True) == best.to(tl.int32, bitcast=True), winner, candidate)


@triton.jit
def _read_reach(reach, bias, place, step, END: tl.constexpr):
    """What a step reads of each corner, and which of its output frames may not be zero."""
    cells, _, length = place
    corners = load_corners(reach, cells, cells < END.out_area, step, length, END)
    return corners, nonzero_frames(corners, cells < END.out_area, step, length, END, bias is not None)


@triton.jit
def _pool(source, bias, corners, place, step, END: tl.constexpr, BLOCK: tl.constexpr):
    """One step's output frames before the activation, and which candidate each is."""
    cells, channels, length = place
    maxima, winners = (), ()
    for corner in tl.static_range(len(corners)):
        pixels = corner_pixels(cells, corner, END)
        if END.stem:
            frames = convolve_frames(source[0], source[1], pixels, step, length, END, BLOCK)
        else:
            frames = _load_frames(source[0], source[1], corners[corner], pixels, channels, step, END, BLOCK)
        if bias is not None:
            row = bias + pixels // END.width * BLOCK.channels
            shift = load_float(row + channels, (cells < END.out_area) & (channels < BLOCK.channels))
        new_maxima, new_winners = (), ()
        for j in tl.static_range(END.step):
            for k in tl.static_range(END.window):
                # Winograd leaves rounding noise in place of a zero, and LeakyReLU's gradient would take its sign.
                value = tl.where(any_of(corners[corner], j * END.window + k, 1), frames[j * END.window + k], 0.0)
                if k == 0:
                    best, winner = value, tl.full(value.shape, corner * END.window, tl.int32)
                else:
                    best, winner = _keep_best(best, winner, value, corner * END.window + k)
            if bias is not None:
                best = tl.where(step * END.step + j < length // END.window, best + shift, 0.0)
            if corner > 0:
                best, winner = _keep_best(maxima[j], winners[j], best, winner)
            new_maxima, new_winners = new_maxima + (best,), new_winners + (winner,)
        maxima, winners = new_maxima, new_winners
    return maxima, winners


@triton.jit
def _activate(value, winner, slope):
    """LeakyReLU, and the result's field. It keeps order, so it can follow the pooling."""
    positive = value > 0
    return tl.where(positive, value, value * slope), 2 * winner | positive.to(tl.int32)


@triton.jit
def _activate_step(maxima, winners, codes, mask, step, slope, END: tl.constexpr, BLOCK: tl.constexpr):
    """One step's output frames. Stores its code."""
    values, code = (), tl.zeros([BLOCK.rows, BLOCK.columns], tl.int32)
    for j in tl.static_range(END.step):
        value, field = _activate(maxima[j], winners[j], slope)
        values, code = values + (value,), code | (field << (j * END.field_bits))
    if codes is not None:
        target = codes + tl.cast(step, tl.int64) * (END.out_area * BLOCK.channels)
        tl.store(target, code.to(codes.dtype.element_ty), mask=mask)
    return values


@triton.jit
def _store_slab(slab, plane_stride, window, unfinished, bits, tile, is_channel, END: tl.constexpr, BLOCK: tl.constexpr):
    """One slab of Winograd planes. `window` has the frame before it and its own, and `bits` is its occupancy.

    Only the last plane needs the frame after the slab. Where that is not zero, the plane is returned unfinished, and
    the next slab's call stores it.
    """
    FORM: tl.constexpr = END.target
    last = slab + (FORM.planes - 1) * plane_stride
    finished, waited = unfinished + coefficient(FORM, "input", -1, -1) * window[1], any_of(bits, 1, 1) & (tile > 0)
    store_float(last - END.out_area * BLOCK.channels, finished, is_channel & waited, END.tf32)
    live = is_channel & any_of(bits, 0, FORM.planes)
    for plane in tl.static_range(FORM.planes - 1):
        store_float(slab + plane * plane_stride, combine(FORM, "input", plane, window), live, END.tf32)
    unfinished = combine(FORM, "input", FORM.planes - 1, window)
    store_float(last, unfinished, live & ~any_of(bits, FORM.planes - 1, 1), END.tf32)
    return unfinished


@triton.jit
def _to_planes(source, reach, bias, target, codes, place, slope, END: tl.constexpr, BLOCK: tl.constexpr):
    SLAB: tl.constexpr = END.out_area * BLOCK.channels
    cells, channels, length = place
    out, plane_stride, occupancy, tiles = target
    is_channel, before_bit = channels < BLOCK.channels, tl.zeros_like(cells)
    before = tl.zeros([BLOCK.rows, BLOCK.columns], tl.float32)
    unfinished = before
    nonzero = _read_reach(reach, bias, place, 0, END)[1]
    for step in range(tl.cdiv(length // END.window, END.step)):
        # A slab's occupancy covers the next step's first frame.
        next_nonzero = _read_reach(reach, bias, place, step + 1, END)[1]
        bits = before_bit | (nonzero << 1) | ((next_nonzero & 1) << (END.step + 1))
        before_bit, first_tile = (bits >> END.step) & 1, step * (END.step // END.target.tile)
        for k in tl.static_range(END.step // END.target.tile):
            own, tile = (bits >> k) & ((4 << END.target.tile) - 1), first_tile + k
            mask = (cells < END.out_area) & (tile < tiles) & (tl.min(channels) == 0)
            store_occupancy(occupancy + tl.cast(tile, tl.int64) * END.out_area, own, tile, tiles, mask)
        if tl.max(bits) != 0:
            corners = _read_reach(reach, bias, place, step, END)[0]
            maxima, winners = _pool(source, bias, corners, place, step, END, BLOCK)
            values = _activate_step(maxima, winners, codes, is_channel & (nonzero != 0), step, slope, END, BLOCK)
            slab = out + tl.cast(first_tile, tl.int64) * SLAB
            if END.target.planes == 1:
                for j in tl.static_range(END.step):
                    store_float(slab + j * SLAB, values[j], is_channel & any_of(nonzero, j, 1), END.tf32)
            else:
                window = (before,) + values
                unfinished = _store_slab(slab, plane_stride, window, unfinished, bits, step, is_channel, END, BLOCK)
                before = values[END.step - 1]
        nonzero = next_nonzero


@triton.jit
def _to_maximum(source, reach, bias, out, codes, clip, place, slope, END: tl.constexpr, BLOCK: tl.constexpr):
    """Only the winner is activated."""
    cells, channels, length = place
    zero = tl.zeros([BLOCK.rows, BLOCK.columns], tl.float32)
    peak, winner = zero - float("inf"), tl.zeros(zero.shape, tl.int32)
    corners, nonzero = _read_reach(reach, bias, place, 0, END)
    for step in range(tl.cdiv(length // END.window, END.step)):
        # Reading ahead spares the planes' loads a wait.
        next_corners, next_nonzero = _read_reach(reach, bias, place, step + 1, END)
        if tl.max(nonzero) != 0:
            maxima, winners = _pool(source, bias, corners, place, step, END, BLOCK)
            for j in tl.static_range(END.step):
                frame = step * END.step + j
                if frame < length // END.window:
                    peak, winner = _keep_best(peak, winner, maxima[j], (frame << (END.field_bits - 1)) | winners[j])
        else:
            peak, winner = _keep_best(peak, winner, zero, (step * END.step) << (END.field_bits - 1))
        corners, nonzero = next_corners, next_nonzero
    peak, code = _activate(peak, winner, slope)
    inside = (cells < END.out_area) & (channels < BLOCK.channels)
    store_float(out + frame_offsets(clip, 0, 1, cells, channels, END.out_area, BLOCK), peak, inside)
    if codes is not None:
        tl.store(codes, code, mask=inside)


@triton.jit
def _to_frames(source, reach, bias, out, codes, clip, frames, place, slope, END: tl.constexpr, BLOCK: tl.constexpr):
    cells, channels, length = place
    inside = (cells < END.out_area) & (channels < BLOCK.channels)
    for step in range(tl.cdiv(length // END.window, END.step)):
        corners, nonzero = _read_reach(reach, bias, place, step, END)
        maxima, winners = _pool(source, bias, corners, place, step, END, BLOCK)
        values = _activate_step(maxima, winners, codes, inside & (nonzero != 0), step, slope, END, BLOCK)
        for j in tl.static_range(END.step):
            frame = step * END.step + j
            offsets = frame_offsets(clip, frame, frames // END.window, cells, channels, END.out_area, BLOCK)
            store_float(out + offsets, values[j], inside & (frame < length // END.window))


@triton.jit(do_not_specialize=["frames", "slabs", "out_slabs"])
def finish(
    y, filters, reach, bias, out, occupancy, codes, spans, frames, slabs, out_slabs, slope,
    END: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """For a stem, `y` is the clips and `filters` its weights."""
    clip, cells, channels = locate(END.out_height, END.out_width, BLOCK)
    length = clip_length(spans, clip, frames)
    first_pixel = first_slab(spans, clip, tl.cdiv(length, END.source.tile)) * END.area
    place, reach = (cells, channels, length), reach + first_pixel
    if END.stem:
        weights = load_filters(filters, channels, y.dtype.element_ty, END, BLOCK)
        source = y + clip.to(tl.int64) * frames * END.area, weights
    else:
        source = y + first_pixel * BLOCK.channels, slabs.to(tl.int64) * (END.area * BLOCK.channels)
    if codes is not None:
        codes += (first_code(spans, clip, length, END) + cells) * BLOCK.channels + channels

    if END.target is not None:
        tiles = tl.cdiv(length // END.window, END.target.tile)
        first_cell = first_out_slab(spans, clip, tiles) * END.out_area + cells
        plane_stride = out_slabs.to(tl.int64) * (END.out_area * BLOCK.channels)
        target = out + first_cell * BLOCK.channels + channels, plane_stride, occupancy + first_cell, tiles
        _to_planes(source, reach, bias, target, codes, place, slope, END, BLOCK)
    elif END.collapse:
        _to_maximum(source, reach, bias, out, codes, clip, place, slope, END, BLOCK)
    else:
        _to_frames(source, reach, bias, out, codes, clip, frames, place, slope, END, BLOCK)
