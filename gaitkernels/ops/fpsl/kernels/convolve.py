"""The grouped convolution as a matrix product: rows are the table's pixels, and columns are (tap, in channel) pairs."""

import triton
import triton.language as tl

from gaitkernels.ops.numerics import dot, store_float


@triton.jit
def _load_rows(table, first, count, ROWS: tl.constexpr):
    """Pixels and their taps, as columns. Rows past `count` have no taps."""
    rows = first + tl.arange(0, ROWS)
    entry = tl.load(table + rows, mask=rows < count, other=0)
    return (entry >> 32).to(tl.int32)[:, None], entry.to(tl.int32)[:, None]


@triton.jit
def _below(index, LIMIT: tl.constexpr, BLOCK: tl.constexpr):
    """`index < LIMIT`, as a constant where blocks tile the range exactly."""
    return tl.full(index.shape, True, tl.int1) if LIMIT % BLOCK == 0 else index < LIMIT


@triton.jit
def _gather(plane, pixel, taps, columns, CONV: tl.constexpr):
    """A block of the matrix of patches, straight from the plane."""
    tap = columns // CONV.ins
    shift = (tap // 3 % 3 - 1) * CONV.width + tap % 3 - 1
    if CONV.form.taps == 27:
        shift += (tap // 9 - 1) * CONV.area
    # Columns past the last tap meet a clear bit.
    readable = (taps >> tl.minimum(tap, 31)[None, :]) & 1 != 0
    offsets = (shift * CONV.ins + columns % CONV.ins)[None, :]
    return tl.load(plane + pixel.to(tl.int64) * CONV.ins + offsets, mask=readable, other=0.0)


@triton.jit(do_not_specialize=["slabs", "planes"])
def convolve(x, matrices, y, table, segments, slabs, planes, CONV: tl.constexpr, TILE: tl.constexpr):
    """y = patches(x) @ matrices.T, for up to `planes` planes. With transposed matrices it is the input gradient."""
    DEPTH: tl.constexpr = CONV.form.taps * CONV.ins
    out_blocks, group = tl.cdiv(CONV.outs, TILE.outs), tl.program_id(1)
    first_row, count = tl.program_id(0) // out_blocks * TILE.rows, tl.load(segments + 2 * group + 1)
    if first_row < count:
        pixel, taps = _load_rows(table + tl.load(segments + 2 * group), first_row, count, TILE.rows)
        outs = tl.program_id(0) % out_blocks * TILE.outs + tl.arange(0, TILE.outs)
        is_out = _below(outs, CONV.outs, TILE.outs)
        matrix = matrices + group.to(tl.int64) * (CONV.outs * CONV.form.planes * DEPTH)
        pixels, first_plane = slabs.to(tl.int64) * CONV.area, tl.program_id(2) * (planes if TILE.planes > 1 else 1)
        last_plane = tl.minimum(first_plane + planes, CONV.form.planes) if TILE.planes > 1 else first_plane + 1
        # Flattened, one plane's last loads overlap the next one's first.
        for plane in tl.range(first_plane, last_plane, flatten=TILE.planes > 1):
            total = tl.zeros([TILE.outs, TILE.rows] if TILE.swap else [TILE.rows, TILE.outs], tl.float32)
            for step in range(tl.cdiv(DEPTH, TILE.depth)):
                columns = step * TILE.depth + tl.arange(0, TILE.depth)
                patches = _gather(x + pixels * plane * CONV.ins, pixel, taps, columns, CONV)
                weights = tl.load(
                    matrix + plane * DEPTH + (outs[:, None] * (CONV.form.planes * DEPTH) + columns[None, :]),
                    mask=is_out[:, None] & _below(columns, DEPTH, TILE.depth)[None, :],
                    other=0.0,
                )
                # wgmma is 256 wide only in its second operand.
                total = (
                    dot(weights, patches.T, total, CONV.tf32)
                    if TILE.swap
                    else dot(patches, weights.T, total, CONV.tf32)
                )
            target = y + pixels * plane * CONV.outs + (pixel.to(tl.int64) * CONV.outs + outs[None, :])
            store_float(target, total.T if TILE.swap else total, (taps != 0) & is_out[None, :])


@triton.jit(do_not_specialize=["slabs", "splits"])
def weight_grad(x, dy, partial_sums, table, segments, slabs, splits, CONV: tl.constexpr, TILE: tl.constexpr):
    """dy.T @ patches(x) for one split of a group's rows. Partial sums instead of atomics keep it reproducible.

    A program's columns are a narrow and a wide block, since nine taps are not a power of two.
    """
    DEPTH: tl.constexpr = CONV.form.taps * CONV.ins
    column_blocks, out_blocks = tl.cdiv(DEPTH, TILE.narrow + TILE.wide), tl.cdiv(CONV.outs, TILE.outs)
    # Programs that read the same rows are neighbours, so they share them in L2.
    block, split = tl.program_id(0) % (column_blocks * out_blocks), tl.program_id(0) // (column_blocks * out_blocks)
    group, plane = tl.program_id(1), tl.program_id(2)
    outs = block // column_blocks * TILE.outs + tl.arange(0, TILE.outs)
    is_out = _below(outs, CONV.outs, TILE.outs)
    first_column = block % column_blocks * (TILE.narrow + TILE.wide)
    narrow, narrow_total = first_column + tl.arange(0, TILE.narrow), tl.zeros([TILE.outs, TILE.narrow], tl.float32)
    if TILE.wide > 0:
        wide = first_column + TILE.narrow + tl.arange(0, TILE.wide)
        wide_total = tl.zeros([TILE.outs, TILE.wide], tl.float32)

    table, count = table + tl.load(segments + 2 * group), tl.load(segments + 2 * group + 1)
    share = tl.cdiv(count, splits * TILE.rows) * TILE.rows
    first_pixel = slabs.to(tl.int64) * CONV.area * plane
    x, dy = x + first_pixel * CONV.ins, dy + first_pixel * CONV.outs
    for first_row in range(split * share, tl.minimum(count, split * share + share), TILE.rows):
        pixel, taps = _load_rows(table, first_row, count, TILE.rows)
        source = dy + pixel.to(tl.int64) * CONV.outs + outs[None, :]
        grads = tl.load(source, mask=(taps != 0) & is_out[None, :], other=0.0).T
        narrow_total = dot(grads, _gather(x, pixel, taps, narrow, CONV), narrow_total, CONV.tf32)
        if TILE.wide > 0:
            wide_total = dot(grads, _gather(x, pixel, taps, wide, CONV), wide_total, CONV.tf32)

    matrix = (split * tl.num_programs(1) + group).to(tl.int64) * CONV.outs
    target = partial_sums + ((matrix + outs[:, None]) * CONV.form.planes + plane) * DEPTH
    tl.store(target + narrow[None, :], narrow_total, mask=is_out[:, None] & (narrow < DEPTH)[None, :])
    if TILE.wide > 0:
        tl.store(target + wide[None, :], wide_total, mask=is_out[:, None] & (wide < DEPTH)[None, :])
