"""The direct 3x3x3 convolution on a CPU, arranged so that PyTorch hands it to oneDNN.

PyTorch gives a batch of one small float32 clip to a kernel up to ten times slower, unless the convolution is grouped.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from gaitkernels.ops.fpsl.grouped import grouped_fpsl
from gaitkernels.ops.fpsl.paths import compute_dtype, flops
from gaitkernels.ops.tensors import dense

# What PyTorch counts as small: channels times frames times rows.
_SMALL_CLIP = 20480
# With less work than this, a call costs more than its arithmetic.
_TINY_FLOPS = 10**6
# With less work than this for each strip, strips that share a filter are faster as one batch.
_BATCHED_FLOPS = 10**9


def _misses_onednn(x: Tensor, weight: Tensor, height: int) -> bool:
    is_small = x.size(0) == 1 and x.size(1) * x.size(2) * height <= _SMALL_CLIP
    return is_small and compute_dtype(x, weight) == torch.float32


def _convolve(x: Tensor, filters: Tensor, bias: Tensor | None, channels_last: bool) -> Tensor:
    # Each of two halves of the filters can read its own copy of the input.
    halves = _misses_onednn(x, filters, x.size(3)) and len(filters) % 2 == 0 and flops(x, filters[None]) >= _TINY_FLOPS
    groups = 2 if halves else 1
    if halves:
        x = dense(torch.cat([x, x], 1), channels_last)
    elif channels_last and x.size(1) == 1:
        # One channel is stored alike in both layouts, but the output's follows the strides.
        x = x.squeeze(1).contiguous().unsqueeze(4).movedim(4, 1)
    if x.size(2) == 1:
        # The backward pass would multiply the outer taps by the padding.
        return F.conv3d(x, filters[:, :, 1:2], bias, padding=(0, 1, 1), groups=groups)
    return F.conv3d(x, filters, bias, padding=1, groups=groups)


def direct_fpsl(x: Tensor, weight: Tensor, bias: Tensor | None, heights: list[int], channels_last: bool) -> Tensor:
    """FPSL with no activation. The result is in the layout asked for where that saves a copy."""
    parts, filters = len(heights), list(zip(weight, [None] * len(weight) if bias is None else bias))
    if parts == 1:
        return _convolve(x, *filters[0], channels_last)
    if min(heights) == max(heights):
        work = flops(x, weight) // parts
        if len(weight) == 1 and work < _BATCHED_FLOPS:
            return torch.cat(_convolve(torch.cat(x.split(heights, 3)), *filters[0], channels_last).chunk(parts), 3)
        # Folding strips into channels transposes a channels-last tensor, which is slow.
        if len(weight) > 1 and (work < _TINY_FLOPS or (not channels_last and _misses_onednn(x, weight, heights[0]))):
            return grouped_fpsl(x, weight, bias, None)
    strips = x.split(heights, 3)
    return torch.cat([_convolve(strip, *filters[i % len(filters)], channels_last) for i, strip in enumerate(strips)], 3)
