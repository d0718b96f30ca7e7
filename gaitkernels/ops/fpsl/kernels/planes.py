"""Frames to planes, and their gradients back. One program takes a block of pixels of one slab."""

import triton
import triton.language as tl

from gaitkernels.ops.fpsl.kernels.timeline import (
    combine,
    first_bits,
    frame_offsets,
    load_frame_grads,
    locate_slab,
    store_occupancy,
)
from gaitkernels.ops.numerics import load_float, store_float


@triton.jit(do_not_specialize=["frames", "slabs"])
def frames_to_planes(
    x, planes, occupancy, spans, frames, slabs,
    FORM: tl.constexpr, AREA: tl.constexpr, BLOCK: tl.constexpr, TF32: tl.constexpr,
):  # fmt: skip
    clip, tile, slab, length, pixels = locate_slab(spans, frames, FORM, AREA, BLOCK.rows)
    tiles = tl.cdiv(length, FORM.tile)
    if tile < tiles:
        at = slab * AREA + pixels
        plane_stride = slabs.to(tl.int64) * (AREA * BLOCK.channels)
        # A byte for each frame of the window, so that one sum counts the non-zero channels of them all.
        tl.static_assert(BLOCK.columns < 256)
        seen = tl.zeros([BLOCK.rows, BLOCK.columns], tl.int64)
        for first in range(0, BLOCK.channels, BLOCK.columns):
            channels = first + tl.arange(0, BLOCK.columns)[None, :]
            inside = (pixels < AREA) & (channels < BLOCK.channels)
            window = ()
            for i in tl.static_range(FORM.tile + 2):
                frame = tile * FORM.tile + i - 1
                source = x + frame_offsets(clip, frame, frames, pixels, channels, AREA, BLOCK)
                window = window + (load_float(source, inside & (frame >= 0) & (frame < length)),)
                seen |= (window[i] != 0).to(tl.int64) << (8 * i)
            for plane in tl.static_range(FORM.planes):
                target = planes + plane * plane_stride + at * BLOCK.channels + channels
                store_float(target, combine(FORM, "input", plane, window), inside, TF32)
        counts = tl.sum(seen, 1, keep_dims=True)
        bits = tl.zeros([BLOCK.rows, 1], tl.int32)
        for i in tl.static_range(FORM.tile + 2):
            bits |= ((counts >> (8 * i)) & 0xFF != 0).to(tl.int32) << i
        store_occupancy(occupancy + at, bits, tile, tiles, pixels < AREA)


@triton.jit(do_not_specialize=["frames", "slabs"])
def frames_to_planes_backward(
    d_planes, dx, spans, frames, slabs,
    FORM: tl.constexpr, AREA: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    clip, tile, slab, length, pixels = locate_slab(spans, frames, FORM, AREA, BLOCK.rows)
    tiles, wanted = tl.cdiv(length, FORM.tile), first_bits(length - tile * FORM.tile, FORM.tile)
    channels = tl.program_id(1) * BLOCK.columns + tl.arange(0, BLOCK.columns)[None, :]
    inside = (pixels < AREA) & (channels < BLOCK.channels)
    SLAB: tl.constexpr = AREA * BLOCK.channels
    source = d_planes + pixels * BLOCK.channels + channels
    grads = load_frame_grads((source,), slab * SLAB, slabs.to(tl.int64) * SLAB, SLAB, wanted, tile, tiles, inside, FORM)
    for j in tl.static_range(FORM.tile):
        frame = tile * FORM.tile + j
        target = dx + frame_offsets(clip, frame, frames, pixels, channels, AREA, BLOCK)
        store_float(target, grads[j], inside & (frame < frames))
