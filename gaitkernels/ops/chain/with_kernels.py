"""A chain on the kernels, which do not go back to frames between layers."""

import torch
from torch import Tensor

from gaitkernels.ops.chain.links import Chain
from gaitkernels.ops.fpsl import fused
from gaitkernels.ops.fpsl.winograd import choose_tile
from gaitkernels.ops.registry import needs_grad
from gaitkernels.reference.fpsl import check_fpsl
from gaitkernels.reference.lma import check_window
from gaitkernels.reference.stack import check_pool_size


def _input_tile(chain: Chain, dtype: torch.dtype, input_needs_grad: bool) -> int:
    """The form that a chain reads, or 0 if it is empty. Branches share one input, so the most exact form wins."""
    tiles = [
        choose_tile(link.resolved_algorithm(input_needs_grad), link.weight.size(2), dtype)
        for link in chain.first_links()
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
            forked=i + 1 == len(chain.links) and len(chain.branches) > 1,
        )  # fmt: skip
    inputs = [x._replace(values=x.twin) if i else x for i in range(len(chain.branches))]
    return torch.cat([_run_planes(*pair) for pair in zip(chain.branches, inputs)], -2) if inputs else x.values
