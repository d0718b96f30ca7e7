"""What `finish` and its backward pass share.

A program walks one block of pixels through a clip, `END.step` output frames at a time. A *cell* is an output pixel,
which spatial pooling makes of `END.pool ** 2` corners.

All that the backward pass needs of an output value is a *field* of `END.field_bits`: which candidate won the pooling,
and in the lowest bit whether it was positive. A *code* packs the fields of one step. After a maximum over all frames, a
clip has one code, which is the winning frame's number above its field.
"""

import triton
import triton.language as tl

from gaitkernels.ops.fpsl.kernels.timeline import first_bits, first_step


@triton.jit
def locate(HEIGHT: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    """This program's clip, its pixels as a column and its channels as a row. Spare pixels lie past the image's end."""
    column_blocks, within = tl.cdiv(BLOCK.channels, BLOCK.columns), tl.arange(0, BLOCK.rows)[:, None]
    block = tl.program_id(0) // column_blocks
    channels = tl.program_id(0) % column_blocks * BLOCK.columns + tl.arange(0, BLOCK.columns)[None, :]
    if BLOCK.tall == 1:
        blocks = tl.cdiv(HEIGHT * WIDTH, BLOCK.rows)
        return block // blocks, block % blocks * BLOCK.rows + within, channels
    else:
        across, down = tl.cdiv(WIDTH, BLOCK.wide), tl.cdiv(HEIGHT, BLOCK.tall)
        row = block // across % down * BLOCK.tall + within // BLOCK.wide
        column = block % across * BLOCK.wide + within % BLOCK.wide
        return block // (across * down), tl.where(column < WIDTH, row * WIDTH + column, HEIGHT * WIDTH), channels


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
        return first_step(spans, clip, tl.cdiv(length // END.window, END.step)) * END.out_area


@triton.jit
def load_reach(reach, pixels, is_pixel, step, length, END: tl.constexpr):
    """The reach of all the slabs that a step reads, in one word with a bit for each frame."""
    reached = tl.zeros(pixels.shape, tl.int32 if END.step * END.window < 31 else tl.int64)
    for k in tl.static_range(END.slabs_per_step):
        tile = step * END.slabs_per_step + k
        exists = is_pixel & (tile * END.source.tile < length)
        word = tl.load(reach + tl.cast(tile, tl.int64) * END.area + pixels, mask=exists, other=0)
        reached |= word.to(reached.dtype) << (k * END.source.tile)
    return reached


@triton.jit
def any_of(word, FIRST: tl.constexpr, COUNT: tl.constexpr):
    """Whether any of COUNT bits, from the bit FIRST on, is set."""
    return word & (((1 << COUNT) - 1) << FIRST) != 0


@triton.jit
def load_corners(reach, cells, is_cell, step, length, END: tl.constexpr):
    """For each corner, the reach of the frames that a step pools. Those that fill no whole window are left out."""
    pooled, corners = first_bits((length // END.window - step * END.step) * END.window, END.step * END.window), ()
    for corner in tl.static_range(END.pool * END.pool):
        corners = corners + (load_reach(reach, corner_pixels(cells, corner, END), is_cell, step, length, END) & pooled,)
    return corners


@triton.jit
def existing_frames(is_cell, step, length, END: tl.constexpr):
    """A bit for each of a step's output frames that lies within the clip."""
    return tl.where(is_cell, first_bits(length // END.window - step * END.step, END.step), 0)


@triton.jit
def nonzero_frames(corners, is_cell, step, length, END: tl.constexpr, HAS_BIAS: tl.constexpr):
    """Of those, the frames that may not be zero."""
    reached = corners[0]
    for corner in tl.static_range(1, len(corners)):
        reached |= corners[corner]
    if HAS_BIAS:
        return existing_frames(is_cell, step, length, END)
    elif END.window == 1:
        return reached
    else:
        nonzero = tl.zeros(reached.shape, tl.int32)
        for j in tl.static_range(END.step):
            nonzero |= any_of(reached, j * END.window, END.window).to(tl.int32) << j
        return nonzero
