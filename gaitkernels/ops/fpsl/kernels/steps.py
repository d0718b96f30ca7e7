"""What `finish` and its backward pass share.

A program walks one block of pixels through a clip, `END.step` output frames at a time. A *cell* is an output pixel,
which spatial pooling makes of `END.pool ** 2` corners.

All that the backward pass needs of an output value is a *field* of `END.field_bits`: which candidate won the pooling,
and in the lowest bit whether it was positive. A *code* packs the fields of one step. After a maximum over all frames, a
clip has one code, which is the winning frame's number above its field.
"""

import triton
import triton.language as tl

from gaitkernels.ops.fpsl.kernels.timeline import FIRST_STEP, clip_start, first_bits


@triton.jit
def locate(AREA: tl.constexpr, BLOCK: tl.constexpr):
    """This program's clip, its pixels as a column and its channels as a row."""
    column_blocks, row_blocks = tl.cdiv(BLOCK.channels, BLOCK.columns), tl.cdiv(AREA, BLOCK.rows)
    block = tl.program_id(0) // column_blocks
    pixels = block % row_blocks * BLOCK.rows + tl.arange(0, BLOCK.rows)[:, None]
    channels = tl.program_id(0) % column_blocks * BLOCK.columns + tl.arange(0, BLOCK.columns)[None, :]
    return block // row_blocks, pixels, channels


@triton.jit
def corner_pixels(cells, CORNER: tl.constexpr, END: tl.constexpr):
    if END.pool == 1:
        return cells
    else:
        row, column = cells // END.out_width * END.pool, cells % END.out_width * END.pool
        return (row + CORNER // END.pool) * END.width + column + CORNER % END.pool


@triton.jit
def first_code(spans, clip, length, END: tl.constexpr):
    if END.collapse:
        return clip.to(tl.int64) * END.out_area
    else:
        return clip_start(spans, clip, FIRST_STEP, tl.cdiv(length // END.window, END.step)) * END.out_area


@triton.jit
def load_reach(reach, pixels, is_pixel, step, length, END: tl.constexpr):
    """The reach of each slab that a step reads, and zero past the clip's end."""
    words = ()
    for k in tl.static_range(END.slabs_per_step):
        tile = step * END.slabs_per_step + k
        exists = is_pixel & (tile * END.source.tile < length)
        word = tl.load(reach + tl.cast(tile, tl.int64) * END.area + pixels, mask=exists, other=0)
        words = words + (word.to(tl.int32),)
    return words


@triton.jit
def existing_frames(is_cell, step, length, END: tl.constexpr):
    """A bit for each of a step's output frames that lies within the clip."""
    return tl.where(is_cell, first_bits(length // END.window - step * END.step, END.step), 0)


@triton.jit
def nonzero_frames(reach, cells, is_cell, step, length, END: tl.constexpr, HAS_BIAS: tl.constexpr):
    """Of those, the frames that may not be zero."""
    if HAS_BIAS:
        return existing_frames(is_cell, step, length, END)
    else:
        nonzero = tl.zeros_like(cells)
        for corner in tl.static_range(END.pool * END.pool):
            words = load_reach(reach, corner_pixels(cells, corner, END), is_cell, step, length, END)
            for i in tl.static_range(END.step * END.window):
                reached = words[i // END.source.tile] & (0b111 << (i % END.source.tile)) != 0
                nonzero |= reached.to(tl.int32) << (i // END.window)
        return nonzero & existing_frames(is_cell, step, length, END)
