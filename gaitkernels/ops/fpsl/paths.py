"""Which form of FPSL applies to a call, and which is fastest."""

import torch
from torch import Tensor

from gaitkernels.ops import tuning
from gaitkernels.ops.fpsl.winograd import FORMS, Form
from gaitkernels.ops.tensors import cdiv


def compute_dtype(x: Tensor, weight: Tensor) -> torch.dtype:
    """The dtype that `nn.Conv3d` would work in."""
    device = x.device.type
    if torch.float64 not in (x.dtype, weight.dtype) and device != "meta" and torch.is_autocast_enabled(device):
        return torch.get_autocast_dtype(device)
    if x.dtype != weight.dtype:
        raise ValueError(f"outside autocast, x must have the weight's dtype, {weight.dtype}, got {x.dtype}")
    return x.dtype


def geometry_obstacle(kernel_size: tuple[int, ...], stride: tuple[int, ...], padding: tuple[int, ...]) -> str | None:
    if kernel_size != (3, 3, 3) or stride != (1, 1, 1) or padding != (1, 1, 1):
        return "the kernels take only kernel_size=3, stride=1 and padding=1"
    return None


def flops(x: Tensor, weight: Tensor) -> int:
    return 2 * 27 * x.numel() * weight.size(1)


def saves(form: Form, frames: int, percent: int) -> bool:
    """Whether `form` needs at most `percent` of the direct form's multiplications, with the last tile's padding."""
    return 100 * form.planes * form.taps * cdiv(frames, form.tile) <= percent * 27 * frames


def kernels_are_faster(x: Tensor, weight: Tensor, strips: int, tile: int) -> bool:
    """cuDNN runs one large convolution near the card's peak, but loses much of that on slices and on joining them."""
    if not x.is_cuda:
        return False
    work = flops(x, weight) + (strips - 1) * tuning.crossover(x.device, "fpsl_flops_per_strip")
    return work >= tuning.crossover(x.device, "fpsl_flops") and saves(
        FORMS[tile], x.size(2), 60 if strips == 1 else 100
    )
