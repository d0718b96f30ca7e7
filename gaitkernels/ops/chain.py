"""A chain of convolutions with their pooling, run without going back to frames between layers."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from gaitkernels.ops.fpsl import fused, paths
from gaitkernels.ops.fpsl.winograd import choose_tile
from gaitkernels.ops.lma import frame_max
from gaitkernels.ops.registry import needs_grad
from gaitkernels.reference.fpsl import Parts, check_fpsl
from gaitkernels.reference.lma import check_window
from gaitkernels.reference.stack import check_pool_size, spatial_pool


class Link(NamedTuple):
    """A 3x3x3 FPSL, then LMA, then spatial pooling, then with `collapse` the maximum over frames."""

    weight: Tensor
    bias: Tensor | None
    parts: Parts
    negative_slope: float | None
    algorithm: str
    window: int = 1
    pool: int = 1
    collapse: bool = False


class Chain(NamedTuple):
    """Links in sequence, then any branches, whose outputs are joined along height."""

    links: list[Link]
    branches: list["Chain"]

    def first_links(self) -> list[Link]:
        return self.links[:1] or [link for branch in self.branches for link in branch.first_links()]


def _algorithm(link: Link, input_needs_grad: bool) -> str:
    """Winograd's rounding breaks ties between identical frames. Only the gradient of the chain's input notices."""
    return "direct" if input_needs_grad and link.algorithm == "auto" else link.algorithm


def _input_tile(chain: Chain, dtype: torch.dtype, input_needs_grad: bool) -> int:
    """The form that a chain reads, or 0 if it is empty. Branches share one input, so the most exact form wins."""
    tiles = [
        choose_tile(_algorithm(link, input_needs_grad), link.weight.size(2), dtype) for link in chain.first_links()
    ]
    return min(tiles) if tiles else 0


def run_with_kernels(chain: Chain, x: Tensor, lengths: list[int] | None) -> Tensor:
    return _run_planes(chain, fused.to_planes(x, _input_tile(chain, x.dtype, needs_grad(x)), lengths))


def _run_planes(chain: Chain, x: fused.Planes) -> Tensor:
    for i, link in enumerate(chain.links):
        heights = check_fpsl(x.values.movedim(4, 1), link.weight, link.bias, link.parts)
        check_window(link.window, x.clips.frames if x.clips.lengths is None else min(x.clips.lengths))
        check_pool_size(link.pool, x.values.size(2), x.values.size(3))
        next_tile = _input_tile(Chain(chain.links[i + 1 :], chain.branches), x.values.dtype, x.dense_grad)
        x = fused.convolve(
            x, link.weight, link.bias, heights, link.negative_slope,
            window=link.window, pool=link.pool, next_tile=next_tile, collapse=link.collapse,
        )  # fmt: skip
    return torch.cat([_run_planes(branch, x) for branch in chain.branches], -2) if chain.branches else x.values


def run_with_torch(chain: Chain, x: Tensor) -> Tensor:
    """Layer by layer, but channels-last throughout, and with no gradient for the background."""
    skips_background = x.is_cpu and torch.is_grad_enabled() and not x.requires_grad
    return _run_frames(chain, x, needs_grad(x), x.ne(0).any(1, keepdim=True) if skips_background else None)


def _run_frames(chain: Chain, x: Tensor, input_needs_grad: bool, reached: Tensor | None) -> Tensor:
    for link in chain.links:
        heights = check_fpsl(x, link.weight, link.bias, link.parts)
        check_window(link.window, x.size(2))
        x = paths.torch_fpsl(
            x, link.weight, link.bias, heights, link.negative_slope, _algorithm(link, input_needs_grad),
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
