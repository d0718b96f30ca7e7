"""The grouped convolution as a matrix product: rows are the table's entries, and columns are (tap, in channel) pairs.

With one pixel in an entry, every input is fetched from L2 nine times. With a run of pixels, the columns hold only the
three taps of one row, and each row that is loaded *slides* past the three rows of the filter, for three outputs.
"""

import triton
import triton.language as tl

from gaitkernels.ops.fpsl.kernels.table import find_segment, load_entries
from gaitkernels.ops.numerics import dot, settled, store_float


@triton.jit
def _below(index, LIMIT: tl.constexpr, BLOCK: tl.constexpr):
    """`index < LIMIT`, as a constant where blocks tile the range exactly."""
    return tl.full(index.shape, True, tl.int1) if LIMIT % BLOCK == 0 else index < LIMIT


@triton.jit
def _zeros(COUNT: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    totals = ()
    for _ in tl.static_range(COUNT):
        totals = totals + (tl.zeros([ROWS, COLUMNS], tl.float32),)
    return totals


@triton.jit
def _gather(plane, pixel, taps, columns, CONV: tl.constexpr, TILE: tl.constexpr):
    """Blocks of the matrix of patches, straight from the plane: one, or for runs one for each row that they read."""
    tap = columns // CONV.ins
    if TILE.run > 1:
        offsets = columns - (CONV.width + 1) * CONV.ins
    else:
        shift = (tap // 3 % 3 - 1) * CONV.width + tap % 3 - 1
        if CONV.form.taps == 27:
            shift += (tap // 9 - 1) * CONV.area
        offsets = shift * CONV.ins + columns % CONV.ins
    tap_bit = tl.where(tap < CONV.form.taps // TILE.slides, 1 << tl.minimum(tap, 31), 0)[None, :]
    pointers, patches = plane + pixel.to(tl.int64)[:, None] * CONV.ins + offsets[None, :], ()
    for j in tl.static_range(TILE.run + TILE.slides - 1):
        readable = taps[:, None] & (tap_bit << 3 * j) != 0
        patches = patches + (tl.load(pointers + j * CONV.width * CONV.ins, readable, 0.0),)
    return patches


@triton.jit
def _add_at(totals, AT: tl.constexpr, patches, other, ADD: tl.constexpr, CONV: tl.constexpr, TILE: tl.constexpr):
    total = ADD(totals[AT], patches, other, CONV, TILE)
    return totals[:AT] + (settled(total) if TILE.settle else total,) + totals[AT + 1 :]


@triton.jit
def _slide(totals, patches, others, ADD: tl.constexpr, CONV: tl.constexpr, TILE: tl.constexpr):
    """Adds the product of `patches[i + k]` and `others[k]` to `totals[i]`, for every i and k."""
    if TILE.wgmma:
        # Only each total's last product may still run while the next blocks are fetched, so those come last.
        for k in tl.static_range(len(others)):
            for i in tl.static_range(len(totals)):
                totals = _add_at(totals, i, patches[i + k], others[k], ADD, CONV, TILE)
    else:
        # mma.sync has its operands in registers, so it finishes with one block of patches before it takes the next.
        for j in tl.static_range(len(patches)):
            for i in tl.static_range(len(totals)):
                if i <= j and j < i + len(others):
                    totals = _add_at(totals, i, patches[j], others[j - i], ADD, CONV, TILE)
    return totals


@triton.jit
def _add_outputs(total, patches, weights, CONV: tl.constexpr, TILE: tl.constexpr):
    # wgmma is 256 wide only in its second operand.
    return dot(weights, patches.T, total, CONV.tf32) if TILE.swap else dot(patches, weights.T, total, CONV.tf32)


@triton.jit
def _add_short_sums(total, patches, weights, CONV: tl.constexpr, TILE: tl.constexpr):
    """GeForce cards multiply twice as fast with float16 sums. Each has only `TILE.depth` terms."""
    return total + tl.dot(patches, weights.T, out_dtype=tl.float16).to(tl.float32)


@triton.jit
def _multiply(plane, matrix, pixel, taps, outs, ADD: tl.constexpr, CONV: tl.constexpr, TILE: tl.constexpr):
    """One plane's results for each pixel of the runs. With `TILE.swap` they are transposed."""
    DEPTH: tl.constexpr = CONV.form.taps // TILE.slides * CONV.ins
    totals = _zeros(TILE.run, TILE.outs, TILE.rows) if TILE.swap else _zeros(TILE.run, TILE.rows, TILE.outs)
    for step in range(tl.cdiv(DEPTH, TILE.depth)):
        columns = step * TILE.depth + tl.arange(0, TILE.depth)
        patches, weights = _gather(plane, pixel, taps, columns, CONV, TILE), ()
        source = matrix + (outs[:, None] * (CONV.form.planes * CONV.form.taps * CONV.ins) + columns[None, :])
        inside = _below(outs, CONV.outs, TILE.outs)[:, None] & _below(columns, DEPTH, TILE.depth)[None, :]
        for slide in tl.static_range(TILE.slides):
            weights = weights + (tl.load(source + slide * DEPTH, inside, 0.0),)
        totals = _slide(totals, patches, weights, ADD, CONV, TILE)
    return totals


@triton.jit
def _any_overflowed(totals):
    """Sums of float16 values cannot overflow float32, so the sum of them all is finite if each is."""
    total = totals[0]
    for i in tl.static_range(1, len(totals)):
        total += totals[i]
    return tl.sum(total) * 0 != 0


@triton.jit(do_not_specialize=["slabs", "planes"])
def convolve(x, matrices, y, table, slabs, planes, CONV: tl.constexpr, TILE: tl.constexpr):
    """y = patches(x) @ matrices.T, for up to `planes` planes. With transposed matrices it is the input gradient."""
    LENGTH: tl.constexpr = CONV.form.taps * CONV.ins
    out_blocks, group = tl.cdiv(CONV.outs, TILE.outs), tl.program_id(1)
    entries, count = find_segment(table, group)
    first_row = tl.program_id(0) // out_blocks * TILE.rows
    if first_row < count:
        pixel, taps, live = load_entries(entries, first_row, count, TILE.rows)
        outs = tl.program_id(0) % out_blocks * TILE.outs + tl.arange(0, TILE.outs)
        matrices += group.to(tl.int64) * (CONV.outs * CONV.form.planes * LENGTH)
        pixels, first_plane = slabs.to(tl.int64) * CONV.area, tl.program_id(2) * (planes if TILE.planes > 1 else 1)
        last_plane = tl.minimum(first_plane + planes, CONV.form.planes) if TILE.planes > 1 else first_plane + 1
        # Flattened, one plane's last loads overlap the next one's first.
        for plane in tl.range(first_plane, last_plane, flatten=TILE.planes > 1):
            source, matrix = x + pixels * plane * CONV.ins, matrices + plane * LENGTH
            if TILE.short_sums:
                totals = _multiply(source, matrix, pixel, taps, outs, _add_short_sums, CONV, TILE)
                # A short sum can overflow where the whole one does not.
                if _any_overflowed(totals):
                    totals = _multiply(source, matrix, pixel, taps, outs, _add_outputs, CONV, TILE)
            else:
                totals = _multiply(source, matrix, pixel, taps, outs, _add_outputs, CONV, TILE)
            target = y + pixels * plane * CONV.outs + (pixel.to(tl.int64)[:, None] * CONV.outs + outs[None, :])
            for i in tl.static_range(TILE.run):
                is_live = (live[:, None] & (1 << i) != 0) & _below(outs, CONV.outs, TILE.outs)[None, :]
                store_float(target + i * CONV.width * CONV.outs, totals[i].T if TILE.swap else totals[i], is_live)


@triton.jit
def _add_weight_grads(total, patches, grads, CONV: tl.constexpr, TILE: tl.constexpr):
    return dot(grads, patches, total, CONV.tf32)


@triton.jit
def _store_sums(target, totals, columns, is_out, DEPTH: tl.constexpr):
    inside = is_out[:, None] & (columns < DEPTH)[None, :]
    for slide in tl.static_range(len(totals)):
        tl.store(target + slide * DEPTH + columns[None, :], totals[slide], mask=inside)


@triton.jit(do_not_specialize=["slabs", "splits"])
def weight_grad(x, dy, partial_sums, table, slabs, splits, CONV: tl.constexpr, TILE: tl.constexpr):
    """dy.T @ patches(x) for one split of a group's rows. Partial sums instead of atomics keep it reproducible.

    A program's columns are a narrow and a wide block, since three or nine taps are not a power of two.
    """
    DEPTH: tl.constexpr = CONV.form.taps // TILE.slides * CONV.ins
    column_blocks, out_blocks = tl.cdiv(DEPTH, TILE.narrow + TILE.wide), tl.cdiv(CONV.outs, TILE.outs)
    # Programs that read the same rows are neighbours, so they share them in L2.
    block, split = tl.program_id(0) % (column_blocks * out_blocks), tl.program_id(0) // (column_blocks * out_blocks)
    group, plane = tl.program_id(1), tl.program_id(2)
    outs = block // column_blocks * TILE.outs + tl.arange(0, TILE.outs)
    is_out = _below(outs, CONV.outs, TILE.outs)
    first_column = block % column_blocks * (TILE.narrow + TILE.wide)
    narrow, narrow_totals = first_column + tl.arange(0, TILE.narrow), _zeros(TILE.slides, TILE.outs, TILE.narrow)
    if TILE.wide > 0:
        wide = first_column + TILE.narrow + tl.arange(0, TILE.wide)
        wide_totals = _zeros(TILE.slides, TILE.outs, TILE.wide)

    entries, count = find_segment(table, group)
    share = tl.cdiv(count, splits * TILE.rows) * TILE.rows
    first_pixel = slabs.to(tl.int64) * CONV.area * plane
    x, dy = x + first_pixel * CONV.ins, dy + first_pixel * CONV.outs
    for first_row in range(split * share, tl.minimum(count, split * share + share), TILE.rows):
        pixel, taps, live = load_entries(entries, first_row, count, TILE.rows)
        # Loaded as it is used: a transpose would keep Triton from copying it asynchronously for mma.sync.
        source, grads = dy + pixel.to(tl.int64)[None, :] * CONV.outs + outs[:, None], ()
        for i in tl.static_range(TILE.run):
            is_live = (live[None, :] & (1 << i) != 0) & is_out[:, None]
            grads = grads + (tl.load(source + i * CONV.width * CONV.outs, is_live, 0.0),)
        patches = _gather(x, pixel, taps, narrow, CONV, TILE)
        narrow_totals = _slide(narrow_totals, patches, grads, _add_weight_grads, CONV, TILE)
        if TILE.wide > 0:
            patches = _gather(x, pixel, taps, wide, CONV, TILE)
            wide_totals = _slide(wide_totals, patches, grads, _add_weight_grads, CONV, TILE)

    matrix = (split * tl.num_programs(1) + group).to(tl.int64) * CONV.outs
    target = partial_sums + ((matrix + outs[:, None]) * CONV.form.planes + plane) * (TILE.slides * DEPTH)
    _store_sums(target, narrow_totals, narrow, is_out, DEPTH)
    if TILE.wide > 0:
        _store_sums(target, wide_totals, wide, is_out, DEPTH)
