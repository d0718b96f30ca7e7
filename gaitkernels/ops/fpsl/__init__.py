"""FPSL: a grouped 3x3x3 convolution with its activation."""

from torch import Tensor

from gaitkernels import reference
from gaitkernels.ops import dispatch
from gaitkernels.ops.fpsl import fused, paths
from gaitkernels.ops.fpsl.winograd import choose_tile
from gaitkernels.ops.fpsl.with_torch import torch_fpsl
from gaitkernels.ops.tensors import is_channels_last
from gaitkernels.reference.checks import check_choice
from gaitkernels.reference.fpsl import ALGORITHMS, Parts, Triple, check_fpsl, triple


def fpsl(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Triple = 1,
    padding: Triple = 1,
    *,
    parts: Parts | None = None,
    negative_slope: float | None = 0.01,
    algorithm: str = "auto",
) -> Tensor:
    """Convolve each strip of `[N, Ci, D, H, W]` with its own weights and zero padding, join, and apply LeakyReLU.

    Args:
        weight: `[parts, Co, Ci, 3, 3, 3]`, or `[1, ...]` for one filter shared by all strips.
        bias: `[parts, Co]` or `[1, Co]`, as the weight.
        parts: A number of equal strips or a list of heights. The default is one strip for each filter.
        negative_slope: LeakyReLU's slope, or None for no activation.
        algorithm: "auto", "winograd", or "direct", which keeps ties between identical frames exact.
    """
    heights = check_fpsl(x, weight, bias, parts)
    check_choice("algorithm", algorithm, ALGORITHMS)
    dtype, channels_last = paths.compute_dtype(x, weight), is_channels_last(x)
    geometry = paths.geometry_obstacle(weight.shape[3:], triple("stride", stride, 1), triple("padding", padding, 0))
    tile = choose_tile(algorithm, x.size(1), dtype)
    obstacle = geometry or dispatch.triton_obstacle(x.device, dtype)
    is_asked_for = algorithm == "winograd" and x.is_cuda
    faster = obstacle is None and (is_asked_for or paths.kernels_are_faster(x, weight, len(heights), tile))
    use_kernels = dispatch.use_kernels("FPSL", obstacle, faster=faster)
    if geometry is not None or x.size(0) == 0:
        return reference.fpsl(x, weight, bias, stride, padding, parts=heights, negative_slope=negative_slope)
    if use_kernels:
        planes = fused.to_planes(x.to(dtype), tile)
        return fused.convolve(planes, weight, bias, heights, negative_slope, channels_last=channels_last).values
    return torch_fpsl(x, weight, bias, heights, negative_slope, algorithm, channels_last=channels_last)
