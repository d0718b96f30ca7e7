"""A chain on PyTorch's operators."""

import torch
import torch.nn.functional as F
from torch import Tensor

from gaitkernels.ops.chain.links import Chain, Link
from gaitkernels.ops.fpsl.with_torch import torch_fpsl
from gaitkernels.ops.lma import frame_max
from gaitkernels.ops.registry import needs_grad
from gaitkernels.reference.fpsl import check_fpsl
from gaitkernels.reference.lma import check_window
from gaitkernels.reference.stack import spatial_pool


def run_with_torch(chain: Chain, x: Tensor) -> Tensor:
    """Layer by layer, but channels-last throughout, and with no gradient for the background."""
    skips_background = x.is_cpu and torch.is_grad_enabled() and not x.requires_grad
    return _run_frames(chain, x, needs_grad(x), x.ne(0).any(1, keepdim=True) if skips_background else None)


def _run_frames(chain: Chain, x: Tensor, input_needs_grad: bool, reached: Tensor | None) -> Tensor:
    for link in chain.links:
        heights = check_fpsl(x, link.weight, link.bias, link.parts)
        check_window(link.window, x.size(2))
        x = torch_fpsl(
            x, link.weight, link.bias, heights, link.negative_slope, link.resolved_algorithm(input_needs_grad),
            window=link.window, channels_last=True, wanted=reached,
        )  # fmt: skip
        x = spatial_pool(x, link.pool) if link.pool > 1 else x
        x = frame_max(x) if link.collapse else x
        reached = None if reached is None or link.bias is not None else _spread(reached, link)
    if not chain.branches:
        return x
    return torch.cat([_run_frames(branch, x, input_needs_grad, reached) for branch in chain.branches], -2)


def _spread(reached: Tensor, link: Link) -> Tensor:
    """Where a link's output could be non-zero. Its values cannot tell: a filter of zeros still needs a gradient."""
    reached = F.pad(reached, (1,) * 6)
    for axis, pool in ((2, link.window), (3, link.pool), (4, link.pool)):
        reached = reached.unfold(axis, pool + 2, pool).any(-1)
    return reached
