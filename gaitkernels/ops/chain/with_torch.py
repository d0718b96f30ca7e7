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

# A patch holds whole windows, and should fit in cache.
_LONGEST_WINDOW = 64


def run_with_torch(chain: Chain, x: Tensor) -> Tensor:
    """Layer by layer, but channels-last throughout, and with no gradient for the background."""
    skips_background = x.is_cpu and torch.is_grad_enabled() and not x.requires_grad
    return _run_frames(chain, x, needs_grad(x), x.ne(0).any(1, keepdim=True) if skips_background else None)


def _run_frames(chain: Chain, x: Tensor, input_needs_grad: bool, reached: Tensor | None) -> Tensor:
    for i, link in enumerate(chain.links):
        is_last = i + 1 == len(chain.links) and not chain.branches
        heights = check_fpsl(x, link.weight, link.bias, link.parts)
        check_window(link.window, x.size(2))
        x = torch_fpsl(
            x, link.weight, link.bias, heights, link.negative_slope, link.resolved_algorithm(input_needs_grad),
            window=_window(link, x), channels_last=True, wanted=reached, internal=not is_last,
        )  # fmt: skip
        x = spatial_pool(x, link.pool) if link.pool > 1 else x
        x = frame_max(x) if link.collapse else x
        reached = None if reached is None or is_last or link.bias is not None else _spread(reached, link)
    if not chain.branches:
        return x
    return torch.cat([_run_frames(branch, x, input_needs_grad, reached) for branch in chain.branches], -2)


def _window(link: Link, x: Tensor) -> int:
    """The maximum over a short clip is taken as one window, before the activation, so that its frames are not kept."""
    # A traced graph would fix the clip's length.
    is_eager = not torch.compiler.is_compiling() and not torch.jit.is_tracing()
    is_short = is_eager and x.size(2) <= _LONGEST_WINDOW
    if link.collapse and link.window == link.pool == 1 and link.keeps_order and is_short:
        return x.size(2)
    return link.window


def _spread(reached: Tensor, link: Link) -> Tensor:
    """Where a link's output could be non-zero. Its values cannot tell: a filter of zeros still needs a gradient."""
    reached = F.pad(reached, (1,) * 6)
    for axis, pool in ((2, link.window), (3, link.pool), (4, link.pool)):
        reached = reached.unfold(axis, pool + 2, pool).any(-1)
    return reached
