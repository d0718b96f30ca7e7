"""WGeM on a CPU: the kernels' formulas, in place and in natural logarithms, on as many samples as fit in cache.

Pieces are viewed as `[N, H, W, C]` or `[N, C, H, W]`, as they are stored, so that reductions run along memory.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from gaitkernels.ops.tensors import is_channels_last

_VALUES_PER_PIECE = 2**20
_TINY = torch.finfo(torch.float32).tiny
# Smaller exponentials count for nothing, and would be denormal, which is slow.
_MIN_EXPONENT = -80.0


def _axes(x: Tensor) -> tuple[int, int]:
    """Where channels and columns stand in a piece."""
    return (3, 2) if is_channels_last(x) else (1, 3)


def _pieces(x: Tensor, *others: Tensor) -> Iterator[Sequence[Tensor]]:
    """Matching pieces of tensors `[N, C, H, W or 1]`."""
    tensors = [tensor.movedim(1, 3) for tensor in (x, *others)] if is_channels_last(x) else [x, *others]
    step = max(1, _VALUES_PER_PIECE * len(x) // x.numel())
    return zip(*(tensor.split(step) for tensor in tensors)) if step < len(x) else iter([tensors])


def _by_channel(statistics: Sequence[Tensor]) -> list[Tensor]:
    """The peaks and log-sums, from `[N, H, C]` to `[N, C, H, 1]`. This path normalises its logits at once."""
    return [statistic.mT.unsqueeze(3) for statistic in statistics[:2] if statistic.numel()]


def _along(weight: Tensor | None, channel: int) -> Tensor | None:
    return None if weight is None else weight.float().view(-1, *[1] * (3 - channel))


def _log_sum_exp(terms: Tensor, axis: int, in_range: bool) -> Tensor:
    """Overwrites `terms`. If `in_range`, each row's largest is known to be near enough to 0, and need not be found."""
    if in_range:
        return terms.clamp_(min=_MIN_EXPONENT).exp_().sum(axis, keepdim=True).log_()
    top = terms.amax(axis, keepdim=True)
    return _log_sum_exp(terms.sub_(top), axis, True).add_(top)


def forward(x: Tensor, weight: Tensor | None, p: Tensor, eps: float, y: Tensor, statistics: Sequence[Tensor]) -> None:
    (channel, column), power = _axes(x), p.item()
    weight = _along(weight, channel)
    statistics[2].zero_()
    for piece, pooled, *kept in _pieces(x, y.unsqueeze(3), *_by_channel(statistics)):
        values = piece.float()
        terms = values.clamp(min=eps)
        peak = terms.amax(column, keepdim=True)
        terms.div_(peak).clamp_(min=_TINY).log_()
        if weight is None:
            terms *= power
            log_sum = _log_sum_exp(terms, column, power > 0)
        else:
            log_attention = (values * weight).sum(channel, keepdim=True).log_softmax(column)
            torch.add(log_attention, terms, alpha=power, out=terms)
            log_sum = _log_sum_exp(terms, column, power > 0 and log_attention.min().item() > _MIN_EXPONENT / 2)
        torch.mul(peak, (log_sum - math.log(x.size(3))).div_(power).exp_(), out=pooled)
        for target, statistic in zip(kept, (peak, log_sum)):
            target.copy_(statistic)


def backward(
    dy: Tensor,
    x: Tensor,
    weight: Tensor | None,
    p: Tensor,
    eps: float,
    statistics: Sequence[Tensor],
    dx: Tensor | None,
    sums: Tensor,
) -> None:
    (channel, column), power = _axes(x), p.item()
    weight, (d_weight, d_power) = _along(weight, channel), sums.zero_().split([x.size(1), 1])
    # A value equal to eps still passes its gradient, as in `clamp`.
    just_below_eps = float(np.nextafter(np.float32(eps), 0))
    for piece, d_pooled, peak, log_sum, *target in _pieces(
        x, dy.unsqueeze(3), *_by_channel(statistics), *([] if dx is None else [dx])
    ):
        values, peak, log_sum = piece.float(), peak.contiguous(), log_sum.contiguous()
        log_y_over_peak = (log_sum - math.log(x.size(3))).div_(power)
        d_log_y = log_y_over_peak.exp().mul_(peak).mul_(d_pooled)
        clamped = values.clamp(min=eps)
        log_ratios = (clamped / peak).clamp_(min=_TINY).log_()
        shares = (log_ratios * power).sub_(log_sum)
        if weight is not None:
            log_attention = (values * weight).sum(channel, keepdim=True).log_softmax(column)
            shares += log_attention
        shares.clamp_(min=_MIN_EXPONENT).exp_().mul_(d_log_y)
        d_power += log_ratios.sub_(log_y_over_peak).mul_(shares).sum(column).sum(dtype=torch.float64) / power
        if weight is not None:
            d_logits = shares.sum(channel, keepdim=True)
            d_logits.addcmul_(log_attention.exp_(), d_log_y.sum(channel, keepdim=True), value=-1).div_(power)
            d_weight += torch.mul(values, d_logits, out=log_ratios).sum([axis for axis in range(4) if axis != channel])
        if target:
            grad = torch.ops.aten.threshold_backward(shares.div_(clamped), values, just_below_eps)
            target[0].copy_(grad if weight is None else grad.addcmul_(d_logits, weight))
