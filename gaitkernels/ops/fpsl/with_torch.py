"""The fastest form of FPSL that PyTorch's own operators can make."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from gaitkernels.ops.fpsl.grouped import grouped_fpsl
from gaitkernels.ops.fpsl.paths import compute_dtype, flops, saves
from gaitkernels.ops.fpsl.portable import portable_fpsl
from gaitkernels.ops.fpsl.winograd import F5
from gaitkernels.ops.lma import lma
from gaitkernels.ops.tensors import dense
from gaitkernels.reference.fpsl import fpsl

# On a CPU, one grouped call beats a loop below this much work for each strip.
_GROUPED_FLOPS = 10**6


def _winograd_pays_on_cpu(x: Tensor, weight: Tensor, strips: int) -> bool:
    """The products must outweigh the transforms of the activations, those of the weights, and Python's time."""
    outs, ins = weight.shape[1:3]
    pixels = x.numel() // ins
    return (
        x.dtype == torch.float32
        and min(ins, outs) >= 32
        and max(ins, outs) >= 64
        and pixels >= weight.size(0) * 24 * max(ins, outs)
        and flops(x, weight) >= max(strips, 4) * 10**9
        and saves(F5, x.size(2), 65)
    )


def torch_fpsl(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    heights: list[int],
    negative_slope: float | None,
    algorithm: str,
    *,
    window: int = 1,
    channels_last: bool,
    wanted: Tensor | None = None,
) -> Tensor:
    """The fastest 3x3x3 form made of PyTorch's own operators, followed by LMA over `window` frames."""
    convolve: Callable[..., Tensor] = partial(fpsl, parts=heights)
    # An exported graph cannot choose by size. In torch 2.11, `is_exporting()` is true under torch.compile too.
    if (
        x.is_cpu
        and not torch.compiler._is_exporting_flag
        and compute_dtype(x, weight) in (torch.float32, torch.float64)
    ):
        if algorithm == "winograd" or (algorithm == "auto" and _winograd_pays_on_cpu(x, weight, len(heights))):
            return portable_fpsl(x, weight, bias, heights, negative_slope, window, channels_last, wanted)
        if flops(x, weight) < _GROUPED_FLOPS * len(heights) and weight.size(0) > 2 and min(heights) == max(heights):
            convolve = grouped_fpsl
    y = dense(convolve(x, weight, bias, negative_slope=negative_slope), channels_last)
    return lma(y, window) if window > 1 else y
