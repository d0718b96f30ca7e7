"""Sliding maxima over a tensor `[outer, frames, INNER]`. A winner is a frame's place in its window."""

import triton
import triton.language as tl
from torch import Tensor

from gaitkernels.ops.lma.kernels import locate
from gaitkernels.ops.lma.launch import block_size, fold
from gaitkernels.ops.numerics import beats, load_float, store_float
from gaitkernels.ops.tensors import cdiv


@triton.jit(do_not_specialize=["outer", "frames", "windows"])
def sliding_max(
    x, y, winners, outer, frames, windows,
    WINDOW: tl.constexpr, STRIDE: tl.constexpr, PADDING: tl.constexpr, INNER: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    sequence, window, inner, inside = locate(outer, windows, INNER, BLOCK)
    first = window * STRIDE - PADDING
    # If all its values are -inf, a window's first real frame wins.
    best, winner = tl.full([BLOCK], -float("inf"), tl.float32), tl.maximum(-first, 0).to(tl.int32)
    for k in tl.static_range(WINDOW):
        is_real = inside & (first + k >= 0) & (first + k < frames)
        value = load_float(x + (sequence * frames + first + k) * INNER + inner, is_real)
        wins = beats(value, best) & is_real
        best, winner = tl.where(wins, value, best), tl.where(wins, k, winner)
    at = (sequence * windows + window) * INNER + inner
    store_float(y + at, best, inside)
    if winners is not None:
        tl.store(winners + at, winner.to(tl.uint8), mask=inside)


@triton.jit(do_not_specialize=["outer", "frames", "windows"])
def sliding_max_backward(
    dx, dy, winners, outer, frames, windows,
    WINDOW: tl.constexpr, STRIDE: tl.constexpr, PADDING: tl.constexpr, INNER: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Each frame gathers from the windows that hold it, so no sum needs an atomic."""
    sequence, frame, inner, inside = locate(outer, frames, INNER, BLOCK)
    total = tl.zeros([BLOCK], tl.float32)
    for back in tl.static_range((WINDOW + STRIDE - 1) // STRIDE):
        window = (frame + PADDING) // STRIDE - back
        at, exists = (sequence * windows + window) * INNER + inner, inside & (window >= 0) & (window < windows)
        won = tl.load(winners + at, mask=exists, other=0).to(tl.int32) == frame + PADDING - window * STRIDE
        total += tl.where(won, load_float(dy + at, exists), 0.0)
    store_float(dx + (sequence * frames + frame) * INNER + inner, total, inside)


def launch(kernel: triton.JITFunction, clips: Tensor, pooled: Tensor, winners: Tensor | None, *geometry: int) -> None:
    """`clips` and `pooled` are the input and output, or their gradients."""
    (per_clip, inner), block = fold(clips), block_size(clips)
    written = pooled if kernel is sliding_max else clips
    sizes = len(clips) * per_clip, clips.size(2), pooled.size(2)
    kernel[(cdiv(written.numel(), block),)](clips, pooled, winners, *sizes, *map(int, geometry), inner, block)
