"""Everything after a convolution, in one pass: planes to frames, bias, max-pooling, LeakyReLU, and the next planes.

A program walks one block of pixels through a clip, `END.step` output frames at a time. The output is the next layer's
planes if `END.target` is a form, and otherwise dense frames or, with `END.collapse`, their maximum.

All that the backward pass needs of an output value is a field of `END.field_bits`: which candidate won the pooling,
and in the lowest bit whether it was positive. `codes` packs the fields of one step.
"""

import triton
import triton.language as tl

from gaitkernels.ops.fpsl.kernels.timeline import (
    clip_length,
    clip_start,
    combine,
    first_bits,
    frame_offsets,
    load_frame_grads,
    store_occupancy,
    store_planes,
)
from gaitkernels.ops.numerics import beats, load_float, store_float


@triton.jit
def _locate(AREA: tl.constexpr, BLOCK: tl.constexpr):
    column_blocks, row_blocks = tl.cdiv(BLOCK.channels, BLOCK.columns), tl.cdiv(AREA, BLOCK.rows)
    block = tl.program_id(0) // column_blocks
    pixels = block % row_blocks * BLOCK.rows + tl.arange(0, BLOCK.rows)[:, None]
    channels = tl.program_id(0) % column_blocks * BLOCK.columns + tl.arange(0, BLOCK.columns)[None, :]
    return block // row_blocks, pixels, channels


@triton.jit
def _corner(cells, CORNER: tl.constexpr, END: tl.constexpr):
    """One of the pixels that spatial pooling merges into each cell."""
    if END.pool == 1:
        return cells
    else:
        row, column = cells // END.out_width * END.pool, cells % END.out_width * END.pool
        return (row + CORNER // END.pool) * END.width + column + CORNER % END.pool


@triton.jit
def _load_reach(reach, pixels, is_pixel, step, length, END: tl.constexpr):
    """The reach of each slab that a step reads, and zero past the clip's end."""
    words = ()
    for k in tl.static_range(END.slabs_per_step):
        tile = step * END.slabs_per_step + k
        word = tl.load(reach + tl.cast(tile, tl.int64) * END.area + pixels, is_pixel & (tile * END.source.tile < length), 0)
        words = words + (word.to(tl.int32),)
    return words


@triton.jit
def _nonzero_frames(reach, cells, is_cell, step, length, END: tl.constexpr, HAS_BIAS: tl.constexpr):
    """A bit for each of a step's output frames that exists and may not be zero."""
    exists = tl.where(is_cell, first_bits(length // END.window - step * END.step, END.step), 0)
    if HAS_BIAS:
        return exists
    else:
        nonzero = tl.zeros_like(cells)
        for corner in tl.static_range(END.pool * END.pool):
            words = _load_reach(reach, _corner(cells, corner, END), is_cell, step, length, END)
            for i in tl.static_range(END.step * END.window):
                reached = words[i // END.source.tile] & (7 << (i % END.source.tile)) != 0
                nonzero |= reached.to(tl.int32) << (i // END.window)
        return nonzero & exists


@triton.jit
def _load_frames(y, plane_stride, reach, pixels, channels, is_pixel, step, length, END: tl.constexpr, BLOCK: tl.constexpr):
    """The convolution's frames that one step pools."""
    words, frames = _load_reach(reach, pixels, is_pixel, step, length, END), ()
    for k in tl.static_range(END.slabs_per_step):
        slab = y + tl.cast(step * END.slabs_per_step + k, tl.int64) * (END.area * BLOCK.channels)
        live, planes = (words[k] != 0) & (channels < BLOCK.channels), ()
        for plane in tl.static_range(END.source.planes):
            planes = planes + (load_float(slab + plane * plane_stride + (pixels * BLOCK.channels + channels), live),)
        for j in tl.static_range(END.source.tile):
            # Winograd leaves rounding noise in place of an exact zero, and LeakyReLU's gradient would take its sign.
            frames = frames + (tl.where(words[k] & (7 << j) != 0, combine(END.source, "output", j, planes), 0.0),)
    return frames


@triton.jit
def _pool_and_activate(y, plane_stride, reach, bias, cells, channels, step, length, slope, END: tl.constexpr, BLOCK: tl.constexpr):
    """One step's output frames and their packed fields. LeakyReLU keeps order, so it can follow the pooling."""
    is_cell = cells < END.out_area
    for corner in tl.static_range(END.pool * END.pool):
        pixels = _corner(cells, corner, END)
        frames = _load_frames(y, plane_stride, reach, pixels, channels, is_cell, step, length, END, BLOCK)
        if bias is not None:
            offset = load_float(bias + pixels // END.width * BLOCK.channels + channels, is_cell & (channels < BLOCK.channels))
        updated = ()
        for j in tl.static_range(END.step):
            for k in tl.static_range(END.window):
                value = frames[j * END.window + k] if bias is None else frames[j * END.window + k] + offset
                if corner == 0 and k == 0:
                    best, winner = value, tl.zeros(value.shape, tl.int32)
                else:
                    if k == 0:
                        best, winner = leaders[2 * j], leaders[2 * j + 1]  # noqa: F821 (set by the corner before)
                    wins = beats(value, best)
                    best, winner = tl.where(wins, value, best), tl.where(wins, corner * END.window + k, winner)
            updated = updated + (best, winner)
        leaders = updated
    values, code = (), tl.zeros([BLOCK.rows, BLOCK.columns], tl.int32)
    for j in tl.static_range(END.step):
        best = leaders[2 * j]
        code |= (2 * leaders[2 * j + 1] + (best > 0).to(tl.int32)) << (j * END.field_bits)
        value = tl.where(best > 0, best, best * slope)
        values = values + (tl.where(step * END.step + j < length // END.window, value, 0.0),)
    return values, code


@triton.jit
def _store_slabs(out, plane_stride, occupancy, window, bits, step, tiles, cells, channels, END: tl.constexpr, BLOCK: tl.constexpr):
    """One step's slabs. `window` and `bits` hold its frames and one more on each side."""
    FORM: tl.constexpr = END.target
    for k in tl.static_range(END.step // FORM.tile):
        tile = step * (END.step // FORM.tile) + k
        at, exists = tl.cast(tile, tl.int64) * END.out_area + cells, (cells < END.out_area) & (tile >= 0) & (tile < tiles)
        own_bits = tl.where(exists, (bits >> (k * FORM.tile)) & ((4 << FORM.tile) - 1), 0)
        store_occupancy(occupancy + at, own_bits, tile, tiles, exists & (tl.min(channels) == 0))
        if tl.max(own_bits) != 0:
            own_frames, live = window[k * FORM.tile : (k + 1) * FORM.tile + 2], (own_bits != 0) & (channels < BLOCK.channels)
            store_planes(out + at * BLOCK.channels + channels, plane_stride, own_frames, live, FORM, END.tf32)


@triton.jit(do_not_specialize=["frames", "slabs", "out_slabs"])
def finish(
    y, reach, bias, out, occupancy, codes, spans, frames, slabs, out_slabs, slope,
    END: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    clip, cells, channels = _locate(END.out_area, BLOCK)
    is_cell = cells < END.out_area
    inside = is_cell & (channels < BLOCK.channels)
    length = clip_length(spans, clip, frames)
    out_length = length // END.window
    steps = tl.cdiv(out_length, END.step)
    first_pixel = clip_start(spans, clip, 1, tl.cdiv(length, END.source.tile)) * END.area
    y, reach = y + first_pixel * BLOCK.channels, reach + first_pixel
    plane_stride = slabs.to(tl.int64) * (END.area * BLOCK.channels)
    if codes is not None:
        first_code = clip_start(None, clip, 3, 1) if END.collapse else clip_start(spans, clip, 3, steps)
        codes += (first_code * END.out_area + cells) * BLOCK.channels + channels

    zero = tl.zeros([BLOCK.rows, BLOCK.columns], tl.float32)
    zeros = ()
    for _ in tl.static_range(END.step):
        zeros = zeros + (zero,)
    if END.target is not None:
        out_tiles = tl.cdiv(out_length, END.target.tile)
        first_cell = clip_start(spans, clip, 2, out_tiles) * END.out_area
        out, occupancy = out + first_cell * BLOCK.channels, occupancy + first_cell
        out_stride = out_slabs.to(tl.int64) * (END.out_area * BLOCK.channels)
        # A step's slabs wait for the next step's first frame. These are the waiting frames and the one before them.
        waiting, waiting_bits = (zero,) + zeros, tl.zeros_like(cells)
    if END.collapse:
        peak, peak_code = tl.full(zero.shape, float("-inf"), tl.float32), tl.zeros(zero.shape, tl.int32)

    for step in range(steps):
        nonzero = _nonzero_frames(reach, cells, is_cell, step, length, END, bias is not None)
        values, code = zeros, tl.zeros(zero.shape, tl.int32)
        if tl.max(nonzero) != 0:
            values, code = _pool_and_activate(y, plane_stride, reach, bias, cells, channels, step, length, slope, END, BLOCK)
            if codes is not None and not END.collapse:
                at = codes + tl.cast(step, tl.int64) * (END.out_area * BLOCK.channels)
                tl.store(at, code.to(codes.dtype.element_ty), mask=inside & (nonzero != 0))
        if END.target is not None:
            bits = waiting_bits | (nonzero << (END.step + 1))
            _store_slabs(out, out_stride, occupancy, waiting + (values[0],), bits, step - 1, out_tiles, cells, channels, END, BLOCK)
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
        _store_slabs(out, out_stride, occupancy, waiting + (zero,), waiting_bits, steps - 1, out_tiles, cells, channels, END, BLOCK)
    if END.collapse:
        store_float(out + frame_offsets(clip, 0, 1, cells, channels, END.out_area, BLOCK), peak, inside)
        if codes is not None:
            tl.store(codes, peak_code.to(codes.dtype.element_ty), mask=inside)


@triton.jit
def _load_slab_grads(d_out, plane_stride, wanted, step, tiles, is_channel, END: tl.constexpr, BLOCK: tl.constexpr):
    """The transpose of `_store_slabs`."""
    FORM: tl.constexpr = END.target
    SLAB: tl.constexpr = END.out_area * BLOCK.channels
    grads = ()
    for k in tl.static_range(END.step // FORM.tile):
        tile, own = step * (END.step // FORM.tile) + k, (wanted >> (k * FORM.tile)) & ((1 << FORM.tile) - 1)
        slab = d_out + tl.cast(tile, tl.int64) * SLAB
        grads = grads + load_frame_grads(slab, plane_stride, SLAB, own, tile, tiles, is_channel, FORM)
    return grads


@triton.jit(do_not_specialize=["frames", "slabs", "out_slabs"])
def finish_backward(
    d_out, reach, codes, dy, d_bias, spans, frames, slabs, out_slabs, slope,
    END: tl.constexpr, BLOCK: tl.constexpr, HAS_BIAS: tl.constexpr, DENSE: tl.constexpr,
):  # fmt: skip
    """A program takes a block of the convolution's pixels, each of which reads its cell's gradient.

    Only DENSE writes gradients that reach nothing but the background. `d_bias` gets each pixel's sum over time.
    """
    clip, pixels, channels = _locate(END.area, BLOCK)
    is_pixel, is_channel = pixels < END.area, channels < BLOCK.channels
    if END.pool == 1:
        cells, is_cell, corner = pixels, is_pixel, 0
    else:
        row, column = pixels // END.width, pixels % END.width
        cells, corner = row // END.pool * END.out_width + column // END.pool, row % END.pool * END.pool + column % END.pool
        is_cell = (column // END.pool < END.out_width) & (cells < END.out_area)
    length = clip_length(spans, clip, frames)
    out_length, tiles = length // END.window, tl.cdiv(length, END.source.tile)
    first_pixel = clip_start(spans, clip, 1, tiles) * END.area
    dy, reach = dy + (first_pixel + pixels) * BLOCK.channels + channels, reach + first_pixel
    plane_stride = slabs.to(tl.int64) * (END.area * BLOCK.channels)
    if codes is not None:
        steps = tl.cdiv(out_length, END.step)
        first_code = clip_start(None, clip, 3, 1) if END.collapse else clip_start(spans, clip, 3, steps)
        codes += (first_code * END.out_area + cells) * BLOCK.channels + channels
    if END.target is not None:
        out_tiles = tl.cdiv(out_length, END.target.tile)
        d_out += (clip_start(spans, clip, 2, out_tiles) * END.out_area + cells) * BLOCK.channels + channels
        out_stride = out_slabs.to(tl.int64) * (END.out_area * BLOCK.channels)
    if END.collapse:
        d_peak = load_float(d_out + frame_offsets(clip, 0, 1, cells, channels, END.out_area, BLOCK), is_cell & is_channel)
        peak_code = tl.load(codes, mask=is_cell & is_channel, other=0).to(tl.int32)
    bias_total = tl.zeros([BLOCK.rows, BLOCK.columns], tl.float32)

    for step in range(tl.cdiv(tiles, END.slabs_per_step)):
        words = _load_reach(reach, pixels, is_pixel, step, length, END)
        nonzero = _nonzero_frames(reach, cells, is_cell, step, length, END, HAS_BIAS)
        wanted = _nonzero_frames(reach, cells, is_cell, step, length, END, HAS_BIAS or DENSE)
        work = wanted
        for k in tl.static_range(END.slabs_per_step):
            work |= words[k]
        if DENSE or tl.max(work) != 0:
            if END.target is not None:
                slab_grads = _load_slab_grads(d_out, out_stride, wanted, step, out_tiles, is_channel, END, BLOCK)
            code = tl.zeros([BLOCK.rows, BLOCK.columns], tl.int32)
            if codes is not None and not END.collapse:
                at = codes + tl.cast(step, tl.int64) * (END.out_area * BLOCK.channels)
                code = tl.load(at, mask=is_channel & (nonzero != 0), other=0).to(tl.int32)
            routed = ()
            for j in tl.static_range(END.step):
                frame, is_wanted, field = step * END.step + j, (wanted >> j) & 1 != 0, code >> (j * END.field_bits)
                if END.target is not None:
                    grad = slab_grads[j]
                elif END.collapse:
                    grad, field = tl.where(is_wanted & (peak_code >> END.field_bits == frame), d_peak, 0.0), peak_code
                else:
                    offsets = frame_offsets(clip, frame, frames // END.window, cells, channels, END.out_area, BLOCK)
                    grad = load_float(d_out + offsets, is_wanted & is_channel)
                grad = tl.where(field & 1 != 0, grad, grad * slope)
                winner = ((field & ((1 << END.field_bits) - 1)) >> 1) - corner * END.window
                for k in tl.static_range(END.window):
                    routed = routed + (grad if END.field_bits == 1 else tl.where(winner == k, grad, 0.0),)
                    if d_bias is not None:
                        bias_total += routed[j * END.window + k]
            for k in tl.static_range(END.slabs_per_step):
                tile = step * END.slabs_per_step + k
                slab = dy + tl.cast(tile, tl.int64) * (END.area * BLOCK.channels)
                live = is_channel & (is_pixel & (tile < tiles) if DENSE else words[k] != 0)
                own = routed[k * END.source.tile : (k + 1) * END.source.tile]
                for plane in tl.static_range(END.source.planes):
                    store_float(slab + plane * plane_stride, combine(END.source, "output.T", plane, own), live, END.tf32)

    if d_bias is not None:
        at = (clip.to(tl.int64) * END.area + pixels) * BLOCK.channels + channels
        tl.store(d_bias + at, bias_total, mask=is_pixel & is_channel)
