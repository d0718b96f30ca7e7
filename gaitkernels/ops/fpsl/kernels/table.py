"""The table of pixels that a convolution computes, built without synchronising with the host.

An entry stands for a *run* of up to `STRIPS.run` pixels, one below the other within a strip. It is `pixel << 32 | bits`
for the run's top pixel. The low bits are taps: three for each row from the one above the run to the one below it, and
for the direct form nine for each frame. Image borders, strip borders, clip borders and the background are all just
clear bits. From the bit LIVE on, there is a bit for each of the run's pixels that is to be computed.

Pixels that share weights form a group, which has one segment of the table. `survey` finds every run's bits and counts
the runs that have any; `compact` lists those in order. The order is fixed, so the weight gradient is summed the same
way every time.
"""

import triton
import triton.language as tl

from gaitkernels.ops.fpsl.kernels.timeline import HAS_AFTER, HAS_BEFORE, WINDOW_BITS

MAX_CHUNKS = tl.constexpr(1024)
LIVE = tl.constexpr(1 << 27)


@triton.constexpr_function
def _rows_above(strips, index, run):
    """The rows of runs above a strip."""
    return sum(-(-height // int(run)) for height in strips.heights[:index])


@triton.jit
def _chunk(slabs, STRIPS: tl.constexpr, BLOCK: tl.constexpr):
    """This program's group, as its first run and its number of runs in one image, and its range of the group's runs."""
    first_row, last_row = 0, _rows_above(STRIPS, STRIPS.count, STRIPS.run)
    if STRIPS.groups > 1:
        for i in tl.static_range(STRIPS.groups):
            first_row = tl.where(tl.program_id(1) == i, _rows_above(STRIPS, i, STRIPS.run), first_row)
            last_row = tl.where(tl.program_id(1) == i, _rows_above(STRIPS, i + 1, STRIPS.run), last_row)
    runs = (last_row - first_row) * STRIPS.width
    size = tl.cdiv(slabs * runs, tl.num_programs(0) * BLOCK) * BLOCK
    first = tl.program_id(0) * size
    return first_row * STRIPS.width, runs, first, tl.minimum(first + size, slabs * runs)


@triton.jit
def _locate(index, origin, runs, STRIPS: tl.constexpr):
    """A run's top pixel, whether each row that it reads lies in its strip, and the same for columns."""
    place = origin + index % runs
    run_row, column = place // STRIPS.width, place % STRIPS.width
    row, top, bottom = run_row * STRIPS.run, 0, _rows_above(STRIPS, 1, 1)
    for i in tl.static_range(1, STRIPS.count):
        below = run_row - _rows_above(STRIPS, i, STRIPS.run)
        top = tl.where(below >= 0, _rows_above(STRIPS, i, 1), top)
        bottom = tl.where(below >= 0, _rows_above(STRIPS, i + 1, 1), bottom)
        row = tl.where(below >= 0, top + below * STRIPS.run, row)
    rows = (row > top,)
    for j in tl.static_range(STRIPS.run + 1):
        rows = rows + (row + j < bottom,)
    pixel = (index // runs * STRIPS.height + row) * STRIPS.width + column
    return pixel, rows, (column > 0, True, column < STRIPS.width - 1)


@triton.jit
def _forward_bits(occupancy, reach, pixel, rows, columns, inside, STRIPS: tl.constexpr, FORM: tl.constexpr):
    """Occupied pixels are read, and the pixels that they reach are computed."""
    bits, row_windows = tl.zeros_like(pixel), ()
    for j in tl.static_range(STRIPS.run + 2):
        row_window = tl.zeros_like(pixel)
        for k in tl.static_range(3):
            neighbour = pixel + (j - 1) * STRIPS.width + k - 1
            window = tl.load(occupancy + neighbour, mask=inside & rows[j] & columns[k], other=0).to(tl.int32)
            window &= WINDOW_BITS
            row_window |= window
            if FORM.taps == 9:
                bits |= (window != 0).to(tl.int32) << (3 * j + k)
            else:
                bits |= ((window & 1) | ((window & 2) << 8) | ((window & 4) << 16)) << (3 * j + k)
        row_windows = row_windows + (row_window,)
    for i in tl.static_range(STRIPS.run):
        reached = row_windows[i] | row_windows[i + 1] | row_windows[i + 2]
        bits |= tl.where(rows[i + 1] & (reached != 0), LIVE << i, 0)
        if reach is not None:
            tl.store(reach + pixel + i * STRIPS.width, reached.to(tl.int8), mask=inside & rows[i + 1])
    return bits


@triton.jit
def _backward_bits(
    occupancy, pixel, rows, columns, inside, STRIPS: tl.constexpr, FORM: tl.constexpr, DENSE: tl.constexpr
):
    """Occupied pixels, or with DENSE all pixels, need a gradient. Each of their neighbours has one to give."""
    neighbours = tl.zeros_like(pixel)
    for tap in tl.static_range(3 * STRIPS.run + 6):
        neighbours |= (rows[tap // 3] & columns[tap % 3]).to(tl.int32) << tap
    bits = tl.zeros_like(pixel)
    for i in tl.static_range(STRIPS.run):
        exists = inside & rows[i + 1]
        word = tl.load(occupancy + pixel + i * STRIPS.width, mask=exists, other=0).to(tl.int32)
        taps = neighbours & (0x1FF << (3 * i))
        if FORM.taps == 27:
            before, after = word & HAS_BEFORE != 0, word & HAS_AFTER != 0
            taps = tl.where(before, taps, 0) | (taps << 9) | tl.where(after, taps << 18, 0)
        listed = exists if DENSE else word & (WINDOW_BITS if FORM.taps == 9 else 0b010) != 0
        bits |= tl.where(listed, taps | (LIVE << i), 0)
    return bits


@triton.jit(do_not_specialize=["slabs"])
def survey(
    occupancy, reach, all_bits, counts, slabs,
    STRIPS: tl.constexpr, FORM: tl.constexpr, BACKWARD: tl.constexpr, DENSE: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """BACKWARD is for the input gradient. The forward pass also writes `reach`."""
    tl.static_assert(STRIPS.run <= (4 if FORM.taps == 9 else 1))
    origin, runs, first, last = _chunk(slabs, STRIPS, BLOCK)
    listed = tl.zeros([BLOCK], tl.int32)
    for start in range(first, last, BLOCK):
        index = start + tl.arange(0, BLOCK)
        pixel, rows, columns = _locate(index, origin, runs, STRIPS)
        if BACKWARD:
            bits = _backward_bits(occupancy, pixel, rows, columns, index < last, STRIPS, FORM, DENSE)
        else:
            bits = _forward_bits(occupancy, reach, pixel, rows, columns, index < last, STRIPS, FORM)
        tl.store(all_bits + slabs * origin + index, bits, mask=index < last)
        listed += (bits != 0).to(tl.int32)
    tl.store(counts + tl.program_id(1) * MAX_CHUNKS + tl.program_id(0), tl.sum(listed))


@triton.jit(do_not_specialize=["slabs"])
def compact(all_bits, counts, table, segments, slabs, STRIPS: tl.constexpr, BLOCK: tl.constexpr):
    """Writes `table`, and each group's first entry and number of entries to `segments`."""
    origin, runs, first, last = _chunk(slabs, STRIPS, BLOCK)
    group, chunks = tl.program_id(1), tl.arange(0, MAX_CHUNKS)
    count = tl.sum(tl.load(counts + group * MAX_CHUNKS + chunks, mask=chunks < tl.program_id(0), other=0))
    for start in range(first, last, BLOCK):
        index = start + tl.arange(0, BLOCK)
        bits = tl.load(all_bits + slabs * origin + index, mask=index < last, other=0)
        listed, pixel = (bits != 0).to(tl.int32), _locate(index, origin, runs, STRIPS)[0]
        slot = slabs * origin + count + tl.cumsum(listed, 0) - 1
        tl.store(table + slot, (pixel.to(tl.int64) << 32) | bits, mask=bits != 0)
        count += tl.sum(listed)
    if tl.program_id(0) == tl.num_programs(0) - 1:
        tl.store(segments + 2 * group, slabs * origin)
        tl.store(segments + 2 * group + 1, count)
