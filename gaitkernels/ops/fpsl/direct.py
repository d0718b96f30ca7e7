"""The direct 3x3x3 convolution on a CPU, arranged so that PyTorch hands it to oneDNN.

PyTorch gives a batch of one small clip to a kernel up to ten times slower, unless the convolution is grouped.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from gaitkernels.ops.fpsl.grouped import grouped_fpsl
from gaitkernels.ops.fpsl.paths import flops
from gaitkernels.ops.tensors import dense

# What PyTorch counts as small: channels times frames times rows.
_SMALL_CLIP = 20480
# Below this much work for each strip, the calls cost more than the arithmetic.
_CALL_FLOPS = 10**6


def _misses_onednn(x: Tensor, height: int) -> bool:
    return x.size(0) == 1 and x.size(1) * x.size(2) * height <= _SMALL_CLIP


def _convolve(x: Tensor, filters: Tensor, bias: Tensor | None, channels_last: bool) -> Tensor:
    # Each of two halves of the filters can read its own copy of the input.
    groups = 2 if _misses_onednn(x, x.size(3)) and len(filters) % 2 == 0 else 1
    if groups == 2:
        x = dense(torch.cat([x, x], 1), channels_last)
    elif channels_last and x.size(1) == 1:
        # One channel is stored alike in both layouts, but the output's follows the strides.
        x = x.squeeze(1).contiguous().unsqueeze(4).movedim(4, 1)
    return F.conv3d(x, filters, bias, padding=1, groups=groups)


def direct_fpsl(x: Tensor, weight: Tensor, bias: Tensor | None, heights: list[int], channels_last: bool) -> Tensor:
    """FPSL with no activation. The result is in the layout asked for where that saves a copy."""
    is_regular = len(weight) > 1 and min(heights) == max(heights)
    is_tiny = flops(x, weight) < _CALL_FLOPS * len(heights)
    # Folding strips into channels would transpose a channels-last tensor, which is slow.
    if is_regular and (is_tiny or (_misses_onednn(x, heights[0]) and not channels_last)):
        return grouped_fpsl(x, weight, bias, None)
    filters = list(zip(weight, [None] * len(weight) if bias is None else bias))
    if len(heights) == 1:
        return _convolve(x, *filters[0], channels_last)
    strips = zip(x.split(heights, 3), filters * len(heights))
    return torch.cat([_convolve(strip, *own, channels_last) for strip, own in strips], 3)
