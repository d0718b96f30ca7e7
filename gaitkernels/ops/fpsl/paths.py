"""Which form of FPSL applies to a call, and which is fastest."""

from functools import partial

import torch
from torch import Tensor

from gaitkernels.ops.fpsl.grouped import grouped_fpsl
from gaitkernels.ops.fpsl.portable import portable_fpsl
from gaitkernels.ops.fpsl.winograd import F5, FORMS, Form
from gaitkernels.ops.lma import lma
from gaitkernels.ops.tensors import cdiv, dense
from gaitkernels.reference.fpsl import Triple, fpsl, triple

# The kernels' launches cost the host about as long as cuDNN takes for this much work, or for six strips of any size.
_GPU_FLOPS, _GPU_FLOPS_PER_STRIP = 10**11, 2 * 10**10
# On a CPU, one grouped call beats a loop below this much work for each strip.
_GROUPED_FLOPS = 10**6


def compute_dtype(x: Tensor, weight: Tensor) -> torch.dtype:
    """The dtype that `nn.Conv3d` would work in."""
    device = x.device.type
    if torch.float64 not in (x.dtype, weight.dtype) and device != "meta" and torch.is_autocast_enabled(device):
        return torch.get_autocast_dtype(device)
    if x.dtype != weight.dtype:
        raise ValueError(f"outside autocast, x must have the weight's dtype, {weight.dtype}, got {x.dtype}")
    return x.dtype


def geometry_obstacle(weight: Tensor, stride: Triple, padding: Triple) -> str | None:
    steps, pads = triple("stride", stride, 1), triple("padding", padding, 0)
    if weight.shape[3:] != (3, 3, 3) or steps != (1, 1, 1) or pads != (1, 1, 1):
        return "the kernels take only kernel_size=3, stride=1 and padding=1"
    return None


def _flops(x: Tensor, weight: Tensor) -> int:
    return 2 * 27 * x.numel() * weight.size(1)


def _saves(form: Form, frames: int, percent: int) -> bool:
    """Whether `form` needs at most `percent` of the direct form's multiplications, with the last tile's padding."""
    return 100 * form.planes * form.taps * cdiv(frames, form.tile) <= percent * 27 * frames


def kernels_are_faster(x: Tensor, weight: Tensor, strips: int, tile: int) -> bool:
    """cuDNN runs one large convolution near the card's peak, but loses much of that on slices and on joining them."""
    if not x.is_cuda or _flops(x, weight) + (strips - 1) * _GPU_FLOPS_PER_STRIP < _GPU_FLOPS:
        return False
    return _saves(FORMS[tile], x.size(2), 60 if strips == 1 else 100)


def _winograd_pays_on_cpu(x: Tensor, weight: Tensor, strips: int) -> bool:
    """The products must outweigh the transforms of the activations, those of the weights, and Python's time."""
    outs, ins = weight.shape[1:3]
    pixels = x.numel() // ins
    return (
        x.dtype == torch.float32
        and min(ins, outs) >= 32
        and max(ins, outs) >= 64
        and pixels >= weight.size(0) * 24 * max(ins, outs)
        and _flops(x, weight) >= max(strips, 4) * 10**9
        and _saves(F5, x.size(2), 65)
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
    convolve = partial(fpsl, parts=heights)
    # An exported graph cannot choose by size. In torch 2.11, `is_exporting()` is true under torch.compile too.
    if (
        x.is_cpu
        and not torch.compiler._is_exporting_flag
        and compute_dtype(x, weight) in (torch.float32, torch.float64)
    ):
        if algorithm == "winograd" or (algorithm == "auto" and _winograd_pays_on_cpu(x, weight, len(heights))):
            return portable_fpsl(x, weight, bias, heights, negative_slope, window, channels_last, wanted)
        if _flops(x, weight) < _GROUPED_FLOPS * len(heights) and weight.size(0) > 2 and min(heights) == max(heights):
            convolve = partial(grouped_fpsl)
    y = dense(convolve(x, weight, bias, negative_slope=negative_slope), channels_last)
    return lma(y, window) if window > 1 else y
