"""Launchers for WGeM."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from gaitkernels.ops.constants import constants
from gaitkernels.ops.tensors import dense, is_channels_last, power_of_two, present
from gaitkernels.ops.wgem import MAX_CHANNELS, kernels


@dataclass(frozen=True)
class Row:
    channels: int
    height: int
    width: int
    channels_last: bool
    half: bool
    padded_channels: int
    columns: int
    warps: int

    @property
    def log2_width(self) -> float:
        return math.log2(self.width)


@cache
def _row(channels: int, height: int, width: int, channels_last: bool, half: bool) -> Row:
    """Few columns at a time, so that 44 wastes 4 and not 20. Channels-last, up to 1,024 channels take one warp."""
    padded = power_of_two(channels)
    # A contiguous tensor needs 16 columns to fill a memory sector, and each thread holds more channels' statistics.
    values_per_warp, least_columns = (1024, 1) if channels_last else (512, min(16, MAX_CHANNELS // padded))
    columns = min(max(values_per_warp // padded, least_columns), power_of_two(width))
    return Row(
        channels, height, width, channels_last, half, padded, columns, max(columns * padded // values_per_warp, 1)
    )


def _describe(x: Tensor) -> Row:
    return _row(*x.shape[1:], is_channels_last(x), x.dtype != torch.float32)


def forward(x: Tensor, weight: Tensor | None, p: Tensor, eps: float, y: Tensor, statistics: Sequence[Tensor]) -> None:
    x = dense(x, is_channels_last(x))
    row = _describe(x)
    kernels.wgem[(len(x) * row.height,)](
        x, weight, p, y, *map(present, statistics), eps, constants(row), num_warps=row.warps
    )


def backward(
    dy: Tensor,
    x: Tensor,
    weight: Tensor | None,
    p: Tensor,
    eps: float,
    statistics: Sequence[Tensor],
    dx: Tensor | None,
    sums: Tensor,
) -> None:
    x = dense(x, is_channels_last(x))
    row = _describe(x)
    row_sums = sums.new_empty(len(x) * row.height, row.channels + 1)
    kernels.wgem_backward[(len(row_sums),)](
        dy.contiguous(), x, weight, p, *statistics, dx, row_sums, eps, constants(row), num_warps=row.warps
    )
    torch.sum(row_sums, 0, out=sums)
