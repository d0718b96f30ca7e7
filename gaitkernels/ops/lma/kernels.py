"""The maximum over windows of a tensor `[outer, frames, POOL.inner]`, which both layouts are.

A window of 0 is the whole clip. A winner is a frame's place in its window.
"""

import triton
import triton.language as tl

from gaitkernels.ops.numerics import beats, load_float, store_float


@triton.jit
def _locate(outer, count, POOL: tl.constexpr):
    """This program's block of `[outer, count, POOL.inner]`, by axis, and which of it exists."""
    position = tl.program_id(0).to(tl.int64) * POOL.block + tl.arange(0, POOL.block)
    row = position // POOL.inner
    return row // count, (row % count).to(tl.int32), position % POOL.inner, row < outer.to(tl.int64) * count


@triton.jit(do_not_specialize=["outer", "frames", "windows"])
def window_max(x, y, winners, lengths, outer, frames, windows, POOL: tl.constexpr):
    sequence, window, inner, inside = _locate(outer, windows, POOL)
    first = window * POOL.stride - POOL.padding
    length = frames if lengths is None else tl.load(lengths + sequence // POOL.per_clip, mask=inside, other=0)
    # If all its values are -inf, a window's first real frame wins.
    best, winner = tl.full([POOL.block], float("-inf"), tl.float32), tl.maximum(-first, 0)
    for k in range(POOL.window if POOL.window else frames):
        is_real = inside & (first + k >= 0) & (first + k < length)
        value = load_float(x + (sequence * frames + first + k) * POOL.inner + inner, is_real)
        wins = beats(value, best) & is_real
        best, winner = tl.where(wins, value, best), tl.where(wins, k, winner)
    at = (sequence * windows + window) * POOL.inner + inner
    store_float(y + at, best, inside)
    if winners is not None:
        tl.store(winners + at, winner.to(winners.dtype.element_ty), mask=inside)


@triton.jit(do_not_specialize=["outer", "frames", "windows", "strides"])
def window_max_backward(dy, winners, dx, outer, frames, windows, strides, POOL: tl.constexpr):
    """The frames of one stride gather from the windows that hold them, so no sum needs an atomic."""
    sequence, last_window, inner, inside = _locate(outer, strides, POOL)
    grads, places = (), ()
    for back in tl.static_range(POOL.overlap):
        window = last_window - back
        at, exists = (sequence * windows + window) * POOL.inner + inner, inside & (window >= 0) & (window < windows)
        grads = grads + (load_float(dy + at, exists),)
        places = places + (tl.load(winners + at, mask=exists, other=0).to(tl.int32) - back * POOL.stride,)
    for k in range(POOL.stride if POOL.window else frames):
        frame, total = last_window * POOL.stride - POOL.padding + k, tl.where(places[0] == k, grads[0], 0.0)
        for back in tl.static_range(1, POOL.overlap):
            total += tl.where(places[back] == k, grads[back], 0.0)
        target = dx + (sequence * frames + frame) * POOL.inner + inner
        store_float(target, total, inside & (frame >= 0) & (frame < frames))
