"""The table of pixels that a convolution computes, built without synchronising with the host.

An entry is `pixel << 32 | taps`, with one bit for each tap that may be read. Image borders, strip borders, clip borders
and the background are all just clear bits. Pixels that share weights form a group, which has one segment of the table.

`survey` finds every pixel's taps and counts the pixels that have any; `compact` lists those in order. The order is
fixed, so the weight gradient is summed the same way in every run.
"""

import triton
import triton.language as tl

from gaitkernels.ops.fpsl.kernels.timeline import HAS_AFTER, HAS_BEFORE, WINDOW_BITS

MAX_CHUNKS = tl.constexpr(1024)


@triton.constexpr_function
def _top(strips, index):
    return sum(strips.heights[:index])


@triton.jit
def _chunk(slabs, STRIPS: tl.constexpr, BLOCK: tl.constexpr):
    """This program's group, as its first pixel and its area in one image, and its range of the group's pixels."""
    group = tl.program_id(1)
    top, bottom = 0, STRIPS.height
    if STRIPS.groups > 1:
        for i in tl.static_range(STRIPS.groups):
            top = tl.where(group == i, _top(STRIPS, i), top)
            bottom = tl.where(group == i, _top(STRIPS, i + 1), bottom)
    area = (bottom - top) * STRIPS.width
    size = tl.cdiv(slabs * area, tl.num_programs(0) * BLOCK) * BLOCK
    first = tl.program_id(0) * size
    return top * STRIPS.width, area, first, tl.minimum(first + size, slabs * area)


@triton.jit
def _neighbours(pixel, STRIPS: tl.constexpr):
    """Whether the rows above, at and below a pixel are in its strip, and the same for columns."""
    row, column = pixel // STRIPS.width % STRIPS.height, pixel % STRIPS.width
    above, below = row > 0, row < STRIPS.height - 1
    for i in tl.static_range(1, STRIPS.count):
        above, below = above & (row != _top(STRIPS, i)), below & (row != _top(STRIPS, i) - 1)
    return (above, True, below), (column > 0, True, column < STRIPS.width - 1)


@triton.jit
def _forward_taps(occupancy, pixel, inside, STRIPS: tl.constexpr, FORM: tl.constexpr):
    """Read occupied neighbours. Also returns the reach."""
    rows, columns = _neighbours(pixel, STRIPS)
    taps, reach = tl.zeros_like(pixel), tl.zeros_like(pixel)
    for tap in tl.static_range(9):
        neighbour = pixel + (tap // 3 - 1) * STRIPS.width + tap % 3 - 1
        word = tl.load(occupancy + neighbour, mask=inside & rows[tap // 3] & columns[tap % 3], other=0)
        window = word.to(tl.int32) & WINDOW_BITS
        reach |= window
        if FORM.taps == 9:
            taps |= (window != 0).to(tl.int32) << tap
        else:
            taps |= ((window & 1) | ((window & 2) << 8) | ((window & 4) << 16)) << tap
    return taps, reach


@triton.jit
def _backward_taps(occupancy, pixel, inside, STRIPS: tl.constexpr, FORM: tl.constexpr, DENSE: tl.constexpr):
    """Occupied pixels, or with DENSE all pixels, need a gradient. Each of their neighbours has one to give."""
    rows, columns = _neighbours(pixel, STRIPS)
    word = tl.load(occupancy + pixel, mask=inside, other=0).to(tl.int32)
    listed = inside if DENSE else word & (WINDOW_BITS if FORM.taps == 9 else 0b010) != 0
    taps = tl.zeros_like(pixel)
    for tap in tl.static_range(9):
        taps |= (listed & rows[tap // 3] & columns[tap % 3]).to(tl.int32) << tap
    if FORM.taps == 27:
        taps = tl.where(word & HAS_BEFORE != 0, taps, 0) | (taps << 9) | tl.where(word & HAS_AFTER != 0, taps << 18, 0)
    return taps


@triton.jit(do_not_specialize=["slabs"])
def survey(
    occupancy, reach, all_taps, counts, slabs,
    STRIPS: tl.constexpr, FORM: tl.constexpr, DENSE: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """For the forward pass if `reach` is given, and for the input gradient if it is None."""
    origin, area, first, last = _chunk(slabs, STRIPS, BLOCK)
    listed = tl.zeros([BLOCK], tl.int32)
    for start in range(first, last, BLOCK):
        index = start + tl.arange(0, BLOCK)
        pixel, inside = index // area * (STRIPS.height * STRIPS.width) + origin + index % area, index < last
        if reach is None:
            taps = _backward_taps(occupancy, pixel, inside, STRIPS, FORM, DENSE)
        else:
            taps, reached = _forward_taps(occupancy, pixel, inside, STRIPS, FORM)
            tl.store(reach + pixel, reached.to(tl.int8), mask=inside)
        tl.store(all_taps + pixel, taps, mask=inside)
        listed += (taps != 0).to(tl.int32)
    tl.store(counts + tl.program_id(1) * MAX_CHUNKS + tl.program_id(0), tl.sum(listed))


@triton.jit(do_not_specialize=["slabs"])
def compact(all_taps, counts, table, segments, slabs, STRIPS: tl.constexpr, BLOCK: tl.constexpr):
    """Writes `table`, and each group's first entry and number of entries to `segments`."""
    origin, area, first, last = _chunk(slabs, STRIPS, BLOCK)
    group, chunks = tl.program_id(1), tl.arange(0, MAX_CHUNKS)
    count = tl.sum(tl.load(counts + group * MAX_CHUNKS + chunks, mask=chunks < tl.program_id(0), other=0))
    for start in range(first, last, BLOCK):
        index = start + tl.arange(0, BLOCK)
        pixel = index // area * (STRIPS.height * STRIPS.width) + origin + index % area
        taps = tl.load(all_taps + pixel, mask=index < last, other=0)
        listed = (taps != 0).to(tl.int32)
        slot = slabs * origin + count + tl.cumsum(listed, 0) - 1
        tl.store(table + slot, (pixel.to(tl.int64) << 32) | taps, mask=taps != 0)
        count += tl.sum(listed)
    if tl.program_id(0) == tl.num_programs(0) - 1:
        tl.store(segments + 2 * group, slabs * origin)
        tl.store(segments + 2 * group + 1, count)
