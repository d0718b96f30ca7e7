"""WGeM and GeM."""

from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple

import torch
from torch import Tensor

from gaitkernels import reference
from gaitkernels.ops import dispatch
from gaitkernels.ops.registry import Operator, needs_grad
from gaitkernels.ops.tensors import absent, empty, is_channels_last, present
from gaitkernels.ops.wgem import portable
from gaitkernels.reference.wgem import check_wgem

# A program holds one column of all channels in registers.
MAX_CHANNELS = 8192


class Settings(NamedTuple):
    eps: float
    any_grad: bool
    input_grad: bool
    kernels: bool


def _implementation(settings: Settings) -> ModuleType:
    if not settings.kernels:
        return portable
    from gaitkernels.ops.wgem import launch

    return launch


class PowerMean(Operator, name="wgem"):
    @staticmethod
    def allocate(x: Tensor, weight: Tensor | None, p: Tensor, settings: Settings) -> tuple[Tensor, ...]:
        count, channels, height, _ = x.shape
        y, kept = x.new_empty(count, channels, height, dtype=torch.float32), count if settings.any_grad else 0
        return y, y.new_empty(kept, height, channels), y.new_empty(kept, height, channels), y.new_empty(kept, height)

    @staticmethod
    def compute(outputs: Sequence[Tensor], x: Tensor, weight: Tensor | None, p: Tensor, settings: Settings) -> None:
        _implementation(settings).forward(x, weight, p, settings.eps, outputs[0], outputs[1:])

    @staticmethod
    def keep(
        outputs: Sequence[Tensor], x: Tensor, weight: Tensor | None, p: Tensor, settings: Settings
    ) -> Sequence[Tensor | None]:
        return x, weight, p, *outputs[1:]

    @staticmethod
    def backward(
        grad: Tensor, kept: Sequence[Tensor], needed: Sequence[bool], settings: Settings
    ) -> Sequence[Tensor | None]:
        dx, sums = PowerMeanBackward.apply(grad, *kept, settings)
        _, weight, p, *_ = kept
        return (
            dx if needed[0] else None,
            sums[:-1].to(weight.dtype) if needed[1] else None,
            sums[-1:].to(p.dtype) if needed[2] else None,
        )


class PowerMeanBackward(Operator, name="wgem_backward"):
    @staticmethod
    def allocate(
        dy: Tensor,
        x: Tensor,
        weight: Tensor | None,
        p: Tensor,
        peaks: Tensor,
        log_sums: Tensor,
        log_norms: Tensor,
        settings: Settings,
    ) -> tuple[Tensor, ...]:
        dx = empty(x, x.shape, is_channels_last(x)) if settings.input_grad else absent(x)
        return dx, peaks.new_empty(x.size(1) + 1)

    @staticmethod
    def compute(
        outputs: Sequence[Tensor], dy: Tensor, x: Tensor, weight: Tensor | None, p: Tensor,
        peaks: Tensor, log_sums: Tensor, log_norms: Tensor, settings: Settings,
    ) -> None:  # fmt: skip
        dx, sums = outputs
        _implementation(settings).backward(
            dy, x, weight, p, settings.eps, (peaks, log_sums, log_norms), present(dx), sums
        )


def wgem(x: Tensor, weight: Tensor | None, p: Tensor | float = 6.5, eps: float = 1e-6) -> Tensor:
    """`[N, C, H, W]` to `[N, C, H]`: `mean_w(E * clamp(x, eps) ** p) ** (1 / p)`, `E = softmax_w(sum_c weight[c] * x)`.

    Half inputs give float32.
    """
    p = check_wgem(x, weight, p, eps)
    obstacle = dispatch.triton_obstacle(x.device, x.dtype)
    if x.size(1) > MAX_CHANNELS:
        obstacle = f"the kernels take at most {MAX_CHANNELS} channels"
    kernels = dispatch.use_kernels("WGeM", obstacle, faster=x.is_cuda)
    suits_cpu_path = x.is_cpu and x.dtype in dispatch.KERNEL_DTYPES and not dispatch.is_tiny(x)
    if x.numel() == 0 or not (kernels or suits_cpu_path):
        return reference.wgem(x, weight, p, eps)
    settings = Settings(float(eps), needs_grad(x, weight, p), needs_grad(x), kernels)
    return PowerMean.apply(
        x, None if weight is None else weight.contiguous(), p if p.dim() == 1 else p.reshape(1), settings
    )[0]


def gem(x: Tensor, p: Tensor | float = 6.5, eps: float = 1e-6) -> Tensor:
    """`[N, C, H, W]` to `[N, C, H]`: `mean_w(clamp(x, eps) ** p) ** (1 / p)`. Half inputs give float32."""
    return wgem(x, None, p, eps)
