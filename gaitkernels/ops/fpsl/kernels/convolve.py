"""The grouped convolution as a matrix product: rows are the table's entries, and columns are (tap, in channel) pairs.

Loads from L2 bound these products. So where an entry is a run of several pixels, the columns hold only the three taps
of one row, and each row of pixels that is loaded serves the three output rows around it.
"""

import triton
import triton.language as tl

from gaitkernels.ops.fpsl.kernels.table import LIVE
from gaitkernels.ops.numerics import dot, settle, store_float


@triton.jit
def _load_entries(table, first, count, ROWS: tl.constexpr):
    """Pixels and their bits, as columns. Entries past `count` have no bits."""
    rows = first + tl.arange(0, ROWS)
    entry = tl.load(table + rows, mask=rows < count, other=0)
    return (entry >> 32).to(tl.int32)[:, None], entry.to(tl.int32)[:, None]


@triton.jit
def _below(index, LIMIT: tl.constexpr, BLOCK: tl.constexpr):
    """`index < LIMIT`, as a constant where blocks tile the range exactly."""
    return tl.full(index.shape, True, tl.int1) if LIMIT % BLOCK == 0 else index < LIMIT


@triton.jit
def _zeros(COUNT: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, SWAP: tl.constexpr):
    totals = ()
    for _ in tl.static_range(COUNT):
        totals = totals + (tl.zeros([COLUMNS, ROWS] if SWAP else [ROWS, COLUMNS], tl.float32),)
    return totals


@triton.jit
def _multiply(a, b, total, SWAP: tl.constexpr, TF32: tl.constexpr):
    """`total + a @ b.T`. With SWAP the total is held transposed, since wgmma is 256 wide only in its second operand."""
    return dot(b, a.T, total, TF32) if SWAP else dot(a, b.T, total, TF32)


@triton.jit
def _gather(plane, pixel, bits, columns, CONV: tl.constexpr, TILE: tl.constexpr):
    """Blocks of the matrix of patches, straight from the plane: one, or for runs one for each row that they read."""
    tap, pointers = columns // CONV.ins, plane + pixel.to(tl.int64) * CONV.ins
    tap_bit = tl.where(tap < CONV.form.taps // TILE.slides, 1 << tl.minimum(tap, 31), 0)
    if TILE.run > 1:
        offsets = columns - (CONV.width + 1) * CONV.ins
    else:
        shift = (tap // 3 % 3 - 1) * CONV.width + tap % 3 - 1
        if CONV.form.taps == 27:
            shift += (tap // 9 - 1) * CONV.area
        offsets = shift * CONV.ins + columns % CONV.ins
    patches = ()
    for j in tl.static_range(TILE.run + TILE.slides - 1):
        readable = bits & (tap_bit << (3 * j))[None, :] != 0
        patches = patches + (tl.load(pointers + offsets[None, :] + j * CONV.width * CONV.ins, readable, 0.0),)
    return patches


@triton.jit(do_not_specialize=["slabs", "planes"])
def convolve(x, matrices, y, table, segments, slabs, planes, CONV: tl.constexpr, TILE: tl.constexpr):
    """y = patches(x) @ matrices.T, for up to `planes` planes. With transposed matrices it is the input gradient."""
    DEPTH: tl.constexpr = CONV.form.taps // TILE.slides * CONV.ins
    LENGTH: tl.constexpr = CONV.form.planes * TILE.slides * DEPTH
    out_blocks, group = tl.cdiv(CONV.outs, TILE.outs), tl.program_id(1)
    first_row, count = tl.program_id(0) // out_blocks * TILE.rows, tl.load(segments + 2 * group + 1)
    if first_row < count:
        pixel, bits = _load_entries(table + tl.load(segments + 2 * group), first_row, count, TILE.rows)
        outs = tl.program_id(0) % out_blocks * TILE.outs + tl.arange(0, TILE.outs)
        is_out = _below(outs, CONV.outs, TILE.outs)
        matrix = matrices + group.to(tl.int64) * (CONV.outs * LENGTH)
        pixels, first_plane = slabs.to(tl.int64) * CONV.area, tl.program_id(2) * (planes if TILE.planes > 1 else 1)
        last_plane = tl.minimum(first_plane + planes, CONV.form.planes) if TILE.planes > 1 else first_plane + 1
        # Flattened, one plane's last loads overlap the next one's first.
        for plane in tl.range(first_plane, last_plane, flatten=TILE.planes > 1):
            totals = _zeros(TILE.run, TILE.rows, TILE.outs, TILE.swap)
            for step in range(tl.cdiv(DEPTH, TILE.depth)):
                columns = step * TILE.depth + tl.arange(0, TILE.depth)
                patches = _gather(x + pixels * plane * CONV.ins, pixel, bits, columns, CONV, TILE)
                for slide in tl.static_range(TILE.slides):
                    weights = tl.load(
                        matrix + (plane * TILE.slides + slide) * DEPTH + (outs[:, None] * LENGTH + columns[None, :]),
                        mask=is_out[:, None] & _below(columns, DEPTH, TILE.depth)[None, :],
                        other=0.0,
                    )
                    updated = ()
                    for i in tl.static_range(TILE.run):
                        total = _multiply(patches[i + slide], weights, totals[i], TILE.swap, CONV.tf32)
                        updated = updated + (settle(total) if TILE.run > 1 else total,)
                    totals = updated
            target = y + pixels * plane * CONV.outs + (pixel.to(tl.int64) * CONV.outs + outs[None, :])
            for i in tl.static_range(TILE.run):
                is_live = (bits & (LIVE << i) != 0) & is_out[None, :]
                store_float(target + i * CONV.width * CONV.outs, totals[i].T if TILE.swap else totals[i], is_live)


@triton.jit
def _add_products(totals, grads, patches, CONV: tl.constexpr, TILE: tl.constexpr):
    for i in tl.static_range(TILE.run):
        updated = ()
        for slide in tl.static_range(TILE.slides):
            total = _multiply(grads[i].T, patches[i + slide].T, totals[slide], TILE.swap, CONV.tf32)
            updated = updated + (settle(total) if TILE.run > 1 else total,)
        totals = updated
    return totals


@triton.jit
def _store_sums(target, totals, columns, is_out, DEPTH: tl.constexpr, TILE: tl.constexpr):
    for slide in tl.static_range(TILE.slides):
        total = totals[slide].T if TILE.swap else totals[slide]
        tl.store(target + slide * DEPTH + columns[None, :], total, mask=is_out[:, None] & (columns < DEPTH)[None, :])


@triton.jit(do_not_specialize=["slabs", "splits"])
def weight_grad(x, dy, partial_sums, table, segments, slabs, splits, CONV: tl.constexpr, TILE: tl.constexpr):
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
    narrow = first_column + tl.arange(0, TILE.narrow)
    narrow_totals = _zeros(TILE.slides, TILE.outs, TILE.narrow, TILE.swap)
    if TILE.wide > 0:
        wide = first_column + TILE.narrow + tl.arange(0, TILE.wide)
        wide_totals = _zeros(TILE.slides, TILE.outs, TILE.wide, TILE.swap)

    table, count = table + tl.load(segments + 2 * group), tl.load(segments + 2 * group + 1)
    share = tl.cdiv(count, splits * TILE.rows) * TILE.rows
    first_pixel = slabs.to(tl.int64) * CONV.area * plane
    x, dy = x + first_pixel * CONV.ins, dy + first_pixel * CONV.outs
    if TILE.ahead:
        pixel, bits = _load_entries(table, split * share, count, TILE.rows)
    for first_row in range(split * share, tl.minimum(count, split * share + share), TILE.rows):
        if not TILE.ahead:
            pixel, bits = _load_entries(table, first_row, count, TILE.rows)
        source, grads = dy + pixel.to(tl.int64) * CONV.outs + outs[None, :], ()
        for i in tl.static_range(TILE.run):
            is_live = (bits & (LIVE << i) != 0) & is_out[None, :]
            grads = grads + (tl.load(source + i * CONV.width * CONV.outs, is_live, 0.0),)
        narrow_totals = _add_products(narrow_totals, grads, _gather(x, pixel, bits, narrow, CONV, TILE), CONV, TILE)
        if TILE.wide > 0:
            wide_totals = _add_products(wide_totals, grads, _gather(x, pixel, bits, wide, CONV, TILE), CONV, TILE)
        if TILE.ahead:
            pixel, bits = _load_entries(table, first_row + TILE.rows, count, TILE.rows)

    matrix = (split * tl.num_programs(1) + group).to(tl.int64) * CONV.outs
    target = partial_sums + ((matrix + outs[:, None]) * CONV.form.planes + plane) * (TILE.slides * DEPTH)
    _store_sums(target, narrow_totals, narrow, is_out, DEPTH, TILE)
    if TILE.wide > 0:
        _store_sums(target, wide_totals, wide, is_out, DEPTH, TILE)
