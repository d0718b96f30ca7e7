"""The transpose of `finish`. A program takes a block of the convolution's pixels, which read their cells' gradients."""

import triton
import triton.language as tl

from gaitkernels.ops.fpsl.kernels.stem import add_filter_grads, store_filter_grads
from gaitkernels.ops.fpsl.kernels.steps import (
    any_of,
    existing_frames,
    first_code,
    load_corners,
    load_reach,
    locate,
    nonzero_frames,
)
from gaitkernels.ops.fpsl.kernels.timeline import (
    clip_length,
    combine,
    first_out_slab,
    first_slab,
    frame_offsets,
    load_frame_grads,
)
from gaitkernels.ops.numerics import load_float, store_float


@triton.jit
def _cells(pixels, END: tl.constexpr):
    """Each pixel's cell, whether it has one (an odd last row or column does not), and which corner of it it is."""
    if END.pool == 1:
        return pixels, pixels < END.area, tl.zeros_like(pixels)
    else:
        row, column = pixels // END.width, pixels % END.width
        cells = row // END.pool * END.out_width + column // END.pool
        is_cell = (column // END.pool < END.out_width) & (cells < END.out_area)
        return cells, is_cell, row % END.pool * END.pool + column % END.pool


@triton.jit
def _load_slab_grads(sources, plane_stride, wanted, step, tiles, is_channel, END: tl.constexpr, BLOCK: tl.constexpr):
    """The gradients of one step's frames, from those of the next layer's planes."""
    FORM: tl.constexpr = END.target
    SLAB: tl.constexpr = END.out_area * BLOCK.channels
    grads = ()
    for k in tl.static_range(END.step // FORM.tile):
        tile, own = step * (END.step // FORM.tile) + k, (wanted >> (k * FORM.tile)) & ((1 << FORM.tile) - 1)
        slab = tl.cast(tile, tl.int64) * SLAB
        grads = grads + load_frame_grads(sources, slab, plane_stride, SLAB, own, tile, tiles, is_channel, FORM)
    return grads


@triton.jit
def _route(grad, field, corner, slope, END: tl.constexpr):
    """An output frame's gradient, back through LeakyReLU and to the frame of its window that won."""
    grad = tl.where(field & 1 != 0, grad, grad * slope)
    winner, routed = ((field & ((1 << END.field_bits) - 1)) >> 1) - corner * END.window, ()
    for k in tl.static_range(END.window):
        routed = routed + (grad if END.field_bits == 1 else tl.where(winner == k, grad, 0.0),)
    return routed


@triton.jit(do_not_specialize=["frames", "slabs", "out_slabs"])
def finish_backward(
    d_out, d_twin, reach, codes, x, dy, d_bias, spans, frames, slabs, out_slabs, slope,
    END: tl.constexpr, BLOCK: tl.constexpr, HAS_BIAS: tl.constexpr, DENSE: tl.constexpr,
):  # fmt: skip
    """At a fork, `d_twin` is a second gradient of the same planes as `d_out`.

    Only DENSE writes gradients that reach nothing but the background. `d_bias` gets each pixel's sum over time.
    For a stem, `x` is the clips, and `dy` gets partial sums of the weights' gradient in place of planes.
    """
    clip, pixels, channels = locate(END.height, END.width, BLOCK)
    is_pixel, is_channel = pixels < END.area, channels < BLOCK.channels
    cells, is_cell, corner = _cells(pixels, END)
    length = clip_length(spans, clip, frames)
    tiles = tl.cdiv(length, END.source.tile)
    first_pixel = first_slab(spans, clip, tiles) * END.area
    reach += first_pixel
    if END.stem:
        zero = tl.zeros([16, BLOCK.columns], tl.float32)
        x, d_filters = x + clip.to(tl.int64) * frames * END.area, (zero, zero, zero)
    else:
        dy += (first_pixel + pixels) * BLOCK.channels + channels
        plane_stride = slabs.to(tl.int64) * (END.area * BLOCK.channels)
    if codes is not None:
        codes += (first_code(spans, clip, length, END) + cells) * BLOCK.channels + channels
    if END.target is not None:
        out_tiles = tl.cdiv(length // END.window, END.target.tile)
        start = (first_out_slab(spans, clip, out_tiles) * END.out_area + cells) * BLOCK.channels + channels
        sources = (d_out + start,) if d_twin is None else (d_out + start, d_twin + start)
        out_stride = out_slabs.to(tl.int64) * (END.out_area * BLOCK.channels)
    if END.collapse:
        peak_offsets = frame_offsets(clip, 0, 1, cells, channels, END.out_area, BLOCK)
        d_peak = load_float(d_out + peak_offsets, is_cell & is_channel)
        peak_code = tl.load(codes, mask=is_cell & is_channel, other=0)
    bias_total = tl.zeros([BLOCK.rows, BLOCK.columns], tl.float32)

    for step in range(tl.cdiv(tiles, END.slabs_per_step)):
        reached = load_reach(reach, pixels, is_pixel, step, length, END)
        corners = load_corners(reach, cells, is_cell, step, length, END)
        nonzero = nonzero_frames(corners, is_cell, step, length, END, HAS_BIAS)
        wanted = existing_frames(is_cell, step, length, END) if DENSE else nonzero
        if DENSE or tl.max(wanted | reached) != 0:
            if END.target is not None:
                slab_grads = _load_slab_grads(sources, out_stride, wanted, step, out_tiles, is_channel, END, BLOCK)
            # Where no code was stored, all candidates were zero: the first won, and was not positive.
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
                routed = routed + _route(grad, field, corner, slope, END)
            if d_bias is not None:
                for i in tl.static_range(len(routed)):
                    bias_total += routed[i]
            if END.stem:
                d_filters = add_filter_grads(d_filters, x, routed, pixels, step, length, END)
            else:
                for k in tl.static_range(END.slabs_per_step):
                    tile, own = step * END.slabs_per_step + k, routed[k * END.source.tile : (k + 1) * END.source.tile]
                    slab = dy + tl.cast(tile, tl.int64) * (END.area * BLOCK.channels)
                    live = is_pixel & (tile < tiles) if DENSE else any_of(reached, k * END.source.tile, END.source.tile)
                    for plane in tl.static_range(END.source.planes):
                        plane_grad = combine(END.source, "output.T", plane, own)
                        store_float(slab + plane * plane_stride, plane_grad, is_channel & live, END.tf32)

    if END.stem:
        store_filter_grads(dy, d_filters, channels, BLOCK)
    if d_bias is not None:
        at = (clip.to(tl.int64) * END.area + pixels) * BLOCK.channels + channels
        tl.store(d_bias + at, bias_total, mask=is_pixel & is_channel)
