"""The maximum over windows of a tensor `[outer, frames, INNER]`, which both layouts are. WINDOW 0 is the whole clip."""

import triton
import triton.language as tl

from gaitkernels.ops.numerics import beats, load_float, store_float


@triton.jit
def locate(outer, windows, INNER: tl.constexpr, BLOCK: tl.constexpr):
    position = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    row = position // INNER
    return row // windows, row % windows, position % INNER, row < outer.to(tl.int64) * windows


@triton.jit(do_not_specialize=["outer", "frames"])
def window_max(
    x, y, winners, lengths, outer, frames,
    WINDOW: tl.constexpr, INNER: tl.constexpr, OUTER_PER_CLIP: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    size = WINDOW if WINDOW else frames
    sequence, window, inner, inside = locate(outer, frames // size, INNER, BLOCK)
    source = x + (sequence * frames + window * size) * INNER + inner
    length = (
        size if lengths is None else tl.load(lengths + sequence // OUTER_PER_CLIP, mask=inside, other=0).to(tl.int32)
    )
    best, winner = load_float(source, inside), tl.zeros([BLOCK], tl.int32)
    for k in range(1, size):
        value = load_float(source + tl.cast(k, tl.int64) * INNER, inside & (k < length))
        wins = beats(value, best) & (k < length)
        best, winner = tl.where(wins, value, best), tl.where(wins, k, winner)
    at = (sequence * (frames // size) + window) * INNER + inner
    store_float(y + at, best, inside)
    if winners is not None:
        tl.store(winners + at, winner.to(winners.dtype.element_ty), mask=inside)


@triton.jit(do_not_specialize=["outer", "frames"])
def window_max_backward(dy, winners, dx, outer, frames, WINDOW: tl.constexpr, INNER: tl.constexpr, BLOCK: tl.constexpr):
    """Also covers a last, partial window, whose frames get zeros."""
    size = WINDOW if WINDOW else frames
    sequence, window, inner, inside = locate(outer, tl.cdiv(frames, size), INNER, BLOCK)
    at, is_whole = (sequence * (frames // size) + window) * INNER + inner, inside & (window < frames // size)
    grad, winner = load_float(dy + at, is_whole), tl.load(winners + at, mask=is_whole, other=0).to(tl.int32)
    for k in range(size):
        frame = window * size + k
        target = dx + (sequence * frames + frame) * INNER + inner
        store_float(target, tl.where(winner == k, grad, 0.0), inside & (frame < frames))
