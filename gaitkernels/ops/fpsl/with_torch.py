"""The fastest form of FPSL that PyTorch's own operators can make."""

import torch
import torch.nn.functional as F
from torch import Tensor

from gaitkernels.ops.dispatch import is_exporting
from gaitkernels.ops.fpsl.direct import direct_fpsl
from gaitkernels.ops.fpsl.paths import compute_dtype
from gaitkernels.ops.fpsl.portable import portable_fpsl
from gaitkernels.ops.fpsl.winograd import F5, MIN_CHANNELS
from gaitkernels.ops.lma import lma
from gaitkernels.ops.tensors import FRESH_PAGES_BYTES, cdiv, dense, is_channels_last
from gaitkernels.reference.fpsl import activate, fpsl

# Costs on a CPU, in the multiply-adds that take as long. They are fitted to timings of both forms on random shapes.
_PER_VALUE, _PER_VALUE_CHANNELS_LAST, _PER_CHANNEL_PAIR, _PER_STRIP = 280, 340, 12_000, 30_000_000
_PER_FRESH_VALUE = 220


def _winograd_pays_on_cpu(x: Tensor, weight: Tensor, strips: int) -> bool:
    """What it saves must outweigh the transforms of the activations, those of the weights, and Python's time."""
    (filters, outs, ins), (clips, _, frames, height, width) = weight.shape[:3], x.shape
    pixels, tiles = clips * height * width, cdiv(frames, F5.tile)
    # The direct form leaves out the taps before the first frame and after the last, but faults in large results.
    saved = pixels * ins * outs * F5.taps * (3 * frames - 2 - F5.planes * tiles)
    if (outputs := pixels * frames * outs) * x.itemsize >= FRESH_PAGES_BYTES:
        saved += outputs * _PER_FRESH_VALUE
    per_value = _PER_VALUE_CHANNELS_LAST if is_channels_last(x) else _PER_VALUE
    cost = pixels * tiles * F5.tile * (ins + outs) * per_value + filters * ins * outs * _PER_CHANNEL_PAIR
    return x.dtype == torch.float32 and ins >= MIN_CHANNELS and saved > cost + strips * _PER_STRIP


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
    internal: bool = False,
) -> Tensor:
    """The fastest 3x3x3 form made of PyTorch's own operators, followed by LMA over `window` frames.

    An `internal` result is one that nothing will change in place, so the backward pass may rely on it.
    """
    # An exported graph cannot choose by size.
    if not x.is_cpu or is_exporting():
        y = fpsl(x, weight, bias, parts=heights, negative_slope=None)
    elif compute_dtype(x, weight) in (torch.float32, torch.float64) and (
        algorithm == "winograd" or (algorithm == "auto" and _winograd_pays_on_cpu(x, weight, len(heights)))
    ):
        return portable_fpsl(x, weight, bias, heights, negative_slope, window, channels_last, wanted)
    else:
        y = direct_fpsl(x, weight, bias, heights, channels_last)
    y = dense(y, channels_last)
    if window > 1:
        return activate(lma(y, window), negative_slope)
    if negative_slope is not None and (not y.requires_grad or (internal and negative_slope > 0)):
        return F.leaky_relu_(y, negative_slope)
    return activate(y, negative_slope)
