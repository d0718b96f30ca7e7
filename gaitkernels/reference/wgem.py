"""Generalised-mean pooling over each row, with attention (WGeM) and without (GeM)."""

import math

import torch
from torch import Tensor, nn

from gaitkernels.reference.checks import check_count, check_device, check_features


def check_eps(eps: float) -> None:
    if not eps > 0:
        raise ValueError(f"eps must be positive, got {eps}")


def check_wgem(x: Tensor, weight: Tensor | None, p: Tensor | float, eps: float) -> Tensor:
    """Check one call's arguments, and return `p` as a tensor."""
    check_features(x, "N C H W")
    check_eps(eps)
    if x.size(3) < 1:
        raise ValueError(f"x must have at least 1 column, got shape {list(x.shape)}")
    if weight is not None:
        check_device("weight", weight, x)
        if weight.shape != (x.size(1),):
            raise ValueError(f"x has {x.size(1)} channels, but weight has shape {list(weight.shape)}; expected [C]")
    if not isinstance(p, Tensor):
        return x.new_full((1,), p, dtype=pooled_dtype(x))
    check_device("p", p, x)
    if p.numel() != 1:
        raise ValueError(f"p must hold one value, got shape {list(p.shape)}")
    return p


def pooled_dtype(x: Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.float32)


def log_attention(x: Tensor, weight: Tensor) -> Tensor:
    """`log E`, shaped `[N, 1, H, W]`. A product and a sum, because autocast would round a 1x1 convolution."""
    dtype = pooled_dtype(x)
    return (x.to(dtype) * weight.to(dtype)[:, None, None]).sum(1, keepdim=True).log_softmax(-1)


def wgem(x: Tensor, weight: Tensor | None, p: Tensor | float = 6.5, eps: float = 1e-6) -> Tensor:
    """`mean_w(E * clamp(x, eps) ** p) ** (1 / p)`, where `E = softmax_w(sum_c weight[c] * x)`, or 1 with no weight."""
    p = check_wgem(x, weight, p, eps).to(pooled_dtype(x)).reshape(())
    x = x.to(p.dtype)
    clamped = x.clamp(min=eps)
    # Taken literally, x ** p overflows or vanishes. Logarithms relative to the row's peak do neither.
    peak = clamped.detach().amax(-1, keepdim=True)
    terms = p * (clamped / peak).clamp(min=torch.finfo(x.dtype).tiny).log()
    if weight is not None:
        terms = terms + log_attention(x, weight)
    return peak.squeeze(-1) * ((terms.logsumexp(-1) - math.log(x.size(3))) / p).exp()


def gem(x: Tensor, p: Tensor | float = 6.5, eps: float = 1e-6) -> Tensor:
    """`mean_w(clamp(x, eps) ** p) ** (1 / p)`."""
    return wgem(x, None, p, eps)


class GeM(nn.Module):
    """`[N, C, H, W]` to `[N, C, H]`: each row's power mean, with a learnt `p`. Half inputs give float32."""

    def __init__(self, p: float = 6.5, eps: float = 1e-6) -> None:
        super().__init__()
        check_eps(eps)
        if p == 0:
            raise ValueError("p must not be 0, since the mean is raised to the power 1 / p")
        self.p, self.eps = nn.Parameter(torch.full((1,), float(p))), eps

    def forward(self, x: Tensor) -> Tensor:
        return gem(x, self.p, self.eps)


class WGeM(GeM):
    """`[N, C, H, W]` to `[N, C, H]`: each row's power mean under learnt attention. Half inputs give float32."""

    def __init__(self, channels: int, p: float = 6.5, eps: float = 1e-6) -> None:
        super().__init__(p, eps)
        check_count("channels", channels)
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(1, channels))[0].clone())

    def forward(self, x: Tensor) -> Tensor:
        return wgem(x, self.weight, self.p, self.eps)

    def attention(self, x: Tensor) -> Tensor:
        """The weights `E`, shaped `[N, H, W]`. Each row sums to 1."""
        check_wgem(x, self.weight, self.p, self.eps)
        return log_attention(x, self.weight)[:, 0].exp()

    def extra_repr(self) -> str:
        return str(len(self.weight))
