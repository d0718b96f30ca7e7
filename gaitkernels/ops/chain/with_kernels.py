"""A chain on the kernels, which do not go back to frames between layers."""

import torch
from torch import Tensor

from gaitkernels.ops.chain.links import Chain, Link
from gaitkernels.ops.fpsl import fused
from gaitkernels.ops.fpsl.winograd import choose_tile
from gaitkernels.ops.lma import frame_max
from gaitkernels.ops.registry import needs_grad
from gaitkernels.reference.fpsl import check_filters, check_fpsl
from gaitkernels.reference.lma import check_window
from gaitkernels.reference.stack import check_pool_size


def _input_tile(chain: Chain, dtype: torch.dtype, input_needs_grad: bool) -> int:
    """The form that a chain reads, or 0 if it is empty. Branches share one input, so the most exact form wins."""
    if not chain.links:
        return min([_input_tile(branch, dtype, input_needs_grad) for branch in chain.branches]) if chain.branches else 0
    link = chain.links[0]
    return choose_tile(link.resolved_algorithm(input_needs_grad), link.weight.size(2), dtype)


def _is_stem(link: Link, x: Tensor, next_tile: int) -> bool:
    is_plain = link.bias is None and link.window == link.pool == 1 and link.algorithm != "winograd"
    is_one_strip = len(check_fpsl(x, link.weight, link.bias, link.parts)) == 1
    return is_plain and is_one_strip and x.size(1) == 1 and next_tile > 1 and not needs_grad(x)


def run_with_kernels(chain: Chain, x: Tensor, lengths: list[int] | None) -> Tensor:
    rest = Chain(chain.links[1:], chain.branches)
    if chain.links and _is_stem(first := chain.links[0], x, next_tile := _input_tile(rest, x.dtype, False)):
        return _run_planes(rest, fused.stem(x, first.weight, first.negative_slope, lengths, next_tile, rest.forks))
    return _run_planes(chain, fused.to_planes(x, _input_tile(chain, x.dtype, needs_grad(x)), lengths))


def _run_planes(chain: Chain, x: fused.Planes) -> Tensor:
    for i, link in enumerate(chain.links):
        _, _, height, width, channels = x.values.shape
        heights = check_filters(x.values, channels, height, link.weight, link.bias, link.parts)
        check_window(link.window, x.clips.frames if x.clips.lengths is None else min(x.clips.lengths))
        check_pool_size(link.pool, height, width)
        rest = Chain(chain.links[i + 1 :], chain.branches)
        x = fused.convolve(
            x, link.weight, link.bias, heights, link.negative_slope,
            window=link.window, pool=link.pool, next_tile=_input_tile(rest, x.values.dtype, x.dense_grad),
            collapse=link.collapse and link.keeps_order, forked=rest.forks,
        )  # fmt: skip
        if link.collapse and not link.keeps_order:
            return frame_max(x.values, x.clips.lengths)
    inputs = [x._replace(values=x.twin) if i else x for i in range(len(chain.branches))]
    return torch.cat([_run_planes(*pair) for pair in zip(chain.branches, inputs)], -2) if inputs else x.values
