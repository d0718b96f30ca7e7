"""The table of pixels that a product computes, built without synchronising with the host.

An entry stands for a *run* of up to `STRIPS.run` pixels, one below the other within a strip. It has three words:

- the number of the run's top pixel;
- the *taps*, a bit for each pixel that may be read: three for each row, from the one above the run to the one below it.
  The direct form has runs of one pixel, and nine taps for each of three frames;
- a bit for each of the run's pixels that is *live*, which means that it is computed.

Image borders, strip borders, clip borders and the background are all just clear bits. Pixels that share weights form a
group, which has one segment of the table. The order is fixed, so a weight gradient is summed the same way every time.
The table begins with a row for each group, which holds the first row of its segment and the number of its entries.
"""

import triton
import triton.language as tl

from gaitkernels.ops.fpsl.kernels.timeline import load_occupancy, reached_frames
from gaitkernels.ops.fpsl.kernels.weights import transform_weights


@triton.constexpr_function
def _rows_above(strips, index, run):
    """How many rows of runs lie above a strip."""
    return sum(-(-height // int(run)) for height in strips.heights[:index])


@triton.jit
def _group_runs(group, STRIPS: tl.constexpr):
    """A group's first run in one image, and how many it has there."""
    first_row, last_row = 0, _rows_above(STRIPS, STRIPS.count, STRIPS.run)
    if STRIPS.groups > 1:
        for i in tl.static_range(STRIPS.groups):
            first_row = tl.where(group == i, _rows_above(STRIPS, i, STRIPS.run), first_row)
            last_row = tl.where(group == i, _rows_above(STRIPS, i + 1, STRIPS.run), last_row)
    return first_row * STRIPS.width, (last_row - first_row) * STRIPS.width


@triton.jit
def _locate(slab, place, inside, STRIPS: tl.constexpr):
    """A run's top pixel, whether each row that it reads lies in its strip, and the same for columns."""
    run_row, column = place // STRIPS.width, place % STRIPS.width
    row, top, bottom = run_row * STRIPS.run, 0, _rows_above(STRIPS, 1, 1)
    for i in tl.static_range(1, STRIPS.count):
        below = run_row - _rows_above(STRIPS, i, STRIPS.run)
        top = tl.where(below >= 0, _rows_above(STRIPS, i, 1), top)
        bottom = tl.where(below >= 0, _rows_above(STRIPS, i + 1, 1), bottom)
        row = tl.where(below >= 0, top + below * STRIPS.run, row)
    rows = (inside & (row > top),)
    for j in tl.static_range(STRIPS.run + 1):
        rows = rows + (inside & (row + j < bottom),)
    return (slab * STRIPS.height + row) * STRIPS.width + column, rows, (column > 0, True, column < STRIPS.width - 1)


@triton.jit
def _forward_bits(occupancy, rows, columns, STRIPS: tl.constexpr, FORM: tl.constexpr):
    """Occupied pixels are read, and those that they reach are live. Also returns each pixel's reach."""
    taps, live = tl.zeros(occupancy.shape, tl.int32), tl.zeros(occupancy.shape, tl.int32)
    row_windows, reaches = (), ()
    for j in tl.static_range(STRIPS.run + 2):
        row_window = tl.zeros_like(taps)
        for k in tl.static_range(3):
            window = load_occupancy(occupancy + ((j - 1) * STRIPS.width + k - 1), rows[j] & columns[k])[0]
            row_window |= window
            if FORM.taps == 9:
                taps |= (window != 0).to(tl.int32) << (3 * j + k)
            else:
                taps |= ((window & 1) | ((window & 2) << 8) | ((window & 4) << 16)) << (3 * j + k)
        row_windows = row_windows + (row_window,)
    for i in tl.static_range(STRIPS.run):
        reaches = reaches + (reached_frames(row_windows[i] | row_windows[i + 1] | row_windows[i + 2], FORM),)
        live |= (rows[i + 1] & (reaches[i] != 0)).to(tl.int32) << i
    return taps, live, reaches


@triton.jit
def _backward_bits(occupancy, rows, columns, STRIPS: tl.constexpr, FORM: tl.constexpr, DENSE: tl.constexpr):
    """Occupied pixels, or with DENSE all pixels, need a gradient. Each of their neighbours has one to give."""
    taps, live = tl.zeros(occupancy.shape, tl.int32), tl.zeros(occupancy.shape, tl.int32)
    row_taps, neighbours = columns[0].to(tl.int32) | 2 | (columns[2].to(tl.int32) << 2), tl.zeros_like(taps)
    for j in tl.static_range(STRIPS.run + 2):
        neighbours |= tl.where(rows[j], row_taps << (3 * j), 0)
    for i in tl.static_range(STRIPS.run):
        window, has_before, has_after = load_occupancy(occupancy + i * STRIPS.width, rows[i + 1])
        own = neighbours & (0x1FF << (3 * i))
        if FORM.taps == 27:
            own = tl.where(has_before, own, 0) | (own << 9) | tl.where(has_after, own << 18, 0)
        is_live = rows[i + 1] if DENSE else (window if FORM.taps == 9 else window & 0b010) != 0
        taps, live = taps | tl.where(is_live, own, 0), live | (is_live.to(tl.int32) << i)
    return taps, live


@triton.jit
def _list_runs(occupancy, reach, counts, table, slabs, chunks, counting, TABLE: tl.constexpr):
    """One chunk of one group's runs."""
    STRIPS: tl.constexpr = TABLE.strips
    group, chunk = tl.program_id(0) // chunks, tl.program_id(0) % chunks
    origin, runs = _group_runs(group, STRIPS)
    first = STRIPS.groups + slabs * origin
    size = tl.cdiv(slabs * runs, chunks * TABLE.block) * TABLE.block
    earlier = tl.arange(0, TABLE.max_chunks)
    count = tl.sum(tl.load(counts + group * chunks + earlier, mask=(earlier < chunk) & (counting == 0), other=0))
    for start in range(chunk * size, tl.minimum(chunk * size + size, slabs * runs), TABLE.block):
        index = start + tl.arange(0, TABLE.block)
        pixel, rows, columns = _locate(index // runs, origin + index % runs, index < slabs * runs, STRIPS)
        if TABLE.backward:
            taps, live = _backward_bits(occupancy + pixel, rows, columns, STRIPS, TABLE.form, TABLE.dense)
        else:
            taps, live, reaches = _forward_bits(occupancy + pixel, rows, columns, STRIPS, TABLE.form)
        listed = (live != 0).to(tl.int32)
        if counting == 0:
            entry = table + 3 * (first + count + tl.cumsum(listed, 0) - 1).to(tl.int64)
            for word in tl.static_range(3):
                tl.store(entry + word, (pixel, taps, live)[word], mask=live != 0)
            if reach is not None:
                for i in tl.static_range(STRIPS.run):
                    tl.store(reach + pixel + i * STRIPS.width, reaches[i].to(tl.int8), mask=rows[i + 1])
        count += tl.sum(listed)
    if counting != 0:
        tl.store(counts + tl.program_id(0), count)
    elif chunk == chunks - 1:
        tl.store(table + 3 * group, first)
        tl.store(table + 3 * group + 1, count)


@triton.jit(do_not_specialize=["slabs", "chunks", "counting"])
def prepare(
    occupancy, reach, counts, table, filters, matrices, slabs, chunks, counting,
    TABLE: tl.constexpr, WEIGHTS: tl.constexpr,
):  # fmt: skip
    """All that a product needs. The first programs write the table, and any others transform the weights.

    If a group's runs are shared out in several `chunks`, a first launch with `counting` set must find how many each
    chunk will list.
    """
    listing = chunks * TABLE.strips.groups
    if tl.program_id(0) < listing:
        _list_runs(occupancy, reach, counts, table, slabs, chunks, counting, TABLE)
    elif filters is not None:
        transform_weights(filters, matrices, tl.program_id(0) - listing, WEIGHTS)


@triton.jit
def find_segment(table, group):
    """A group's entries, and their number."""
    return table + 3 * tl.load(table + 3 * group).to(tl.int64), tl.load(table + 3 * group + 1)


@triton.jit
def load_entries(entries, first, count, ROWS: tl.constexpr):
    """Pixels, taps and live bits. Rows past `count` have no bits."""
    rows, words = tl.arange(0, ROWS), ()
    for word in tl.static_range(3):
        source = entries + 3 * tl.cast(first, tl.int64) + (3 * rows + word)
        words = words + (tl.load(source, mask=rows < count - first, other=0),)
    return words
