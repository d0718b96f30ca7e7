"""WGeM, and with no weight GeM. One program takes one row `[W, C]`, `ROW.columns` columns at a time.

With `r = clamp(x, eps) / peak`, where `peak` is the channel's largest value in the row,

    y = peak * 2 ** ((log_sum - log_norm - log2(W)) / p),
    log_sum = log2(sum_w 2 ** (logit + p * log2(r))),    log_norm = log2(sum_w 2 ** logit).

No power of x is ever formed, so nothing overflows. The backward pass gets `peak`, `log_sum` and `log_norm`.
"""

import triton
import triton.language as tl

from gaitkernels.ops.numerics import load_float, log2, store_float

LOG2_E = tl.constexpr(1.4426950408889634)
# The smallest normal float32: its logarithm and its reciprocal are both finite.
TINY = tl.constexpr(2.0**-126)
LOWEST = tl.constexpr(-3.0e38)


@triton.jit
def _locate(ROW: tl.constexpr):
    """The row's number, its channels, their offsets in x, and their offsets in y."""
    row, channels = tl.program_id(0).to(tl.int64), tl.arange(0, ROW.padded_channels)[None, :]
    pooled = (row // ROW.height * ROW.channels + channels) * ROW.height + row % ROW.height
    return (
        row,
        channels,
        row * (ROW.width * ROW.channels) + channels if ROW.channels_last else pooled * ROW.width,
        pooled,
    )


@triton.jit
def _columns(first, channels, ROW: tl.constexpr):
    """A block's offsets from its row, which of its columns exist, and which of its values do."""
    columns = first + tl.arange(0, ROW.columns)[:, None]
    offsets = columns * ROW.channels if ROW.channels_last else columns
    return offsets, columns < ROW.width, (columns < ROW.width) & (channels < ROW.channels)


@triton.jit
def _logits(values, attention, is_column):
    """In base 2, and -inf past the row's end."""
    logits = 0.0 if attention is None else tl.sum(values * attention, 1, keep_dims=True) * LOG2_E
    return tl.where(is_column, logits, float("-inf"))


@triton.jit
def _log_ratios(values, eps, inverse_peak, ROW: tl.constexpr):
    """The clamped values, and log2 of their ratio to the peak. NaN passes through."""
    clamped = tl.maximum(values, eps, propagate_nan=tl.PropagateNan.ALL)
    return clamped, log2(tl.maximum(clamped * inverse_peak, TINY, propagate_nan=tl.PropagateNan.ALL), ROW.half)


@triton.jit
def _add_exponentials(top, total, terms):
    """One step of a running `2 ** top * total` over columns."""
    new_top = tl.maximum(top, tl.max(terms, 0, keep_dims=True))
    return new_top, total * tl.exp2(top - new_top) + tl.sum(tl.exp2(terms - new_top), 0, keep_dims=True)


@triton.jit
def wgem(x, weight, power, y, peaks, log_sums, log_norms, eps, ROW: tl.constexpr):
    row, channels, start, pooled = _locate(ROW)
    is_channel, p = channels < ROW.channels, tl.load(power).to(tl.float32)
    attention = None if weight is None else load_float(weight + channels, is_channel)

    # The second loop finds the row in cache.
    largest = tl.full([ROW.columns, ROW.padded_channels], eps, tl.float32)
    for first in range(0, ROW.width, ROW.columns):
        offsets, _, inside = _columns(first, channels, ROW)
        largest = tl.maximum(largest, load_float(x + start + offsets, inside))
    peak = tl.minimum(tl.max(largest, 0, keep_dims=True), 1 / TINY)

    top, total = tl.full(peak.shape, LOWEST, tl.float32), tl.zeros(peak.shape, tl.float32)
    norm_top, norm_total = tl.full([1, 1], LOWEST, tl.float32), tl.zeros([1, 1], tl.float32)
    for first in range(0, ROW.width, ROW.columns):
        offsets, is_column, inside = _columns(first, channels, ROW)
        values = load_float(x + start + offsets, inside)
        logits = _logits(values, attention, is_column)
        top, total = _add_exponentials(top, total, logits + p * _log_ratios(values, eps, 1 / peak, ROW)[1])
        norm_top, norm_total = _add_exponentials(norm_top, norm_total, logits)

    log_sum = top + tl.log2(total)
    log_norm = tl.zeros([1, 1], tl.float32) if weight is None else norm_top + tl.log2(norm_total)
    tl.store(y + pooled, peak * tl.exp2((log_sum - log_norm - ROW.log2_width) / p), mask=is_channel)
    if peaks is not None:
        tl.store(peaks + row * ROW.channels + channels, peak, mask=is_channel)
        tl.store(log_sums + row * ROW.channels + channels, log_sum, mask=is_channel)
        tl.store(log_norms + row + tl.zeros([1, 1], tl.int32), log_norm)


@triton.jit
def wgem_backward(dy, x, weight, power, peaks, log_sums, log_norms, dx, row_sums, eps, ROW: tl.constexpr):
    """`row_sums` is `[rows, C + 1]`: each row's part of the gradients of the weight and of p."""
    row, channels, start, pooled = _locate(ROW)
    is_channel, p = channels < ROW.channels, tl.load(power).to(tl.float32)
    attention = None if weight is None else load_float(weight + channels, is_channel)
    peak = tl.load(peaks + row * ROW.channels + channels, mask=is_channel, other=1.0)
    log_sum = tl.load(log_sums + row * ROW.channels + channels, mask=is_channel, other=float("inf"))
    log_norm = tl.load(log_norms + row)
    log_y_over_peak = tl.where(is_channel, (log_sum - log_norm - ROW.log2_width) / p, 0.0)
    d_log_y = load_float(dy + pooled, is_channel) * (peak * tl.exp2(log_y_over_peak))
    d_log_y_total = tl.sum(d_log_y)

    d_weight, d_power = tl.zeros(peak.shape, tl.float32), tl.zeros([ROW.columns, 1], tl.float32)
    for first in range(0, ROW.width, ROW.columns):
        offsets, is_column, inside = _columns(first, channels, ROW)
        values = load_float(x + start + offsets, inside)
        logits = _logits(values, attention, is_column)
        clamped, log_ratios = _log_ratios(values, eps, 1 / peak, ROW)
        # Each value's share of its channel's sum, times that channel's gradient.
        shares = d_log_y * tl.exp2(logits + p * log_ratios - log_sum)
        grad = tl.where(values < eps, 0.0, shares / clamped)
        d_power += tl.sum(shares * (log_ratios - log_y_over_peak), 1, keep_dims=True)
        if weight is not None:
            d_logits = (tl.sum(shares, 1, keep_dims=True) - tl.exp2(logits - log_norm) * d_log_y_total) / p
            grad += d_logits * attention
            d_weight += tl.sum(d_logits * values, 0, keep_dims=True)
        if dx is not None:
            store_float(dx + start + offsets, grad, inside)

    tl.store(row_sums + row * (ROW.channels + 1) + channels, d_weight, mask=is_channel)
    tl.store(row_sums + row * (ROW.channels + 1) + ROW.channels, tl.sum(d_power) / (p * LOG2_E))
