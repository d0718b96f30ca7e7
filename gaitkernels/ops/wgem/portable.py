"""WGeM on a CPU: the kernels' formulas, in place and in natural logarithms, on as many samples as fit in cache."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

_VALUES_PER_PIECE = 2**20
_TINY = torch.finfo(torch.float32).tiny
# Smaller exponentials count for nothing, and would be denormal, which is slow.
_MIN_EXPONENT = -80.0


def _pieces(x: Tensor) -> Iterator[slice]:
    step = max(1, _VALUES_PER_PIECE // x[0].numel())
    return (slice(first, first + step) for first in range(0, len(x), step))


def _by_channel(statistic: Tensor) -> Tensor:
    """`[N, H, C]` viewed as `[N, C, H, 1]`."""
    return statistic.transpose(1, 2)[..., None]


def _logits(values: Tensor, weight: Tensor) -> Tensor:
    return (values * weight.float()[:, None, None]).sum(1, keepdim=True)


def forward(x: Tensor, weight: Tensor | None, p: Tensor, eps: float, y: Tensor, statistics: Sequence[Tensor]) -> None:
    power = p.float()
    for piece in _pieces(x):
        values = x[piece].float()
        terms = values.clamp(min=eps)
        peak = terms.amax(3, keepdim=True)
        terms.div_(peak).clamp_(min=_TINY).log_().mul_(power)
        if weight is not None:
            terms += _logits(values, weight).log_softmax(3)
        top = terms.amax(3, keepdim=True)
        log_sum = terms.sub_(top).clamp_(min=_MIN_EXPONENT).exp_().sum(3, keepdim=True).log_().add_(top)
        y[piece, ..., None] = peak * ((log_sum - math.log(x.size(3))) / power).exp_()
        if statistics[0].numel():
            _by_channel(statistics[0])[piece], _by_channel(statistics[1])[piece] = peak, log_sum
    # These logits are already normalised.
    statistics[2].zero_()


def backward(
    dy: Tensor, x: Tensor, weight: Tensor | None, p: Tensor, eps: float, statistics: Sequence[Tensor], dx: Tensor | None, sums: Tensor
) -> None:
    power = p.float()
    sums.zero_()
    for piece in _pieces(x):
        values, peak, log_sum = x[piece].float(), _by_channel(statistics[0])[piece], _by_channel(statistics[1])[piece]
        log_y_over_peak = (log_sum - math.log(x.size(3))) / power
        d_log_y = dy[piece, ..., None] * peak * log_y_over_peak.exp()
        clamped = values.clamp(min=eps)
        log_ratios = (clamped / peak).clamp_(min=_TINY).log_()
        shares = (log_ratios * power).sub_(log_sum)
        if weight is not None:
            log_attention = _logits(values, weight).log_softmax(3)
            shares += log_attention
        shares.clamp_(min=_MIN_EXPONENT).exp_().mul_(d_log_y)
        sums[-1:] += log_ratios.sub_(log_y_over_peak).mul_(shares).sum() / power
        if weight is not None:
            d_logits = (shares.sum(1, keepdim=True) - log_attention.exp_() * d_log_y.sum(1, keepdim=True)) / power
            sums[:-1] += torch.mul(values, d_logits, out=log_ratios).sum((0, 2, 3))
        if dx is not None:
            # Zero where clamped. A value equal to eps still passes its gradient, as in `clamp`.
            just_below = torch.tensor(eps, device="cpu").nextafter(torch.zeros((), device="cpu")).item()
            grad = torch.ops.aten.threshold_backward(shares.div_(clamped), values, just_below)
            dx[piece] = grad if weight is None else grad.addcmul_(d_logits, weight.float()[:, None, None])
