"""Launchers for WGeM."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from gaitkernels.ops import hardware
from gaitkernels.ops.constants import constants
from gaitkernels.ops.tensors import dense, is_channels_last, power_of_two, present
from gaitkernels.ops.wgem import kernels

_VALUES_PER_WARP = 1024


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
def _row(family: str, channels: int, height: int, width: int, channels_last: bool, half: bool) -> Row:
    """Few columns at a time: 44 then wastes 4 and not 20, and up to 128 channels reduce within one warp."""
    padded = power_of_two(channels)
    if family == "interpreter":
        columns = 64
    else:
        # In a contiguous tensor, 16 columns fill a memory sector.
        columns = max(_VALUES_PER_WARP // padded, min(1 if channels_last else 16, 8 * _VALUES_PER_WARP // padded), 1)
    columns = min(columns, power_of_two(width))
    return Row(channels, height, width, channels_last, half, padded, columns, max(columns * padded // _VALUES_PER_WARP, 1))


def _describe(x: Tensor) -> Row:
    return _row(hardware.describe(x.device).family, *x.shape[1:], is_channels_last(x), x.dtype != torch.float32)


def forward(x: Tensor, weight: Tensor | None, p: Tensor, eps: float, y: Tensor, statistics: Sequence[Tensor]) -> None:
    x = dense(x, is_channels_last(x))
    row = _describe(x)
    kernels.wgem[(len(x) * row.height,)](x, weight, p, y, *map(present, statistics), eps, constants(row), num_warps=row.warps)


def backward(
    dy: Tensor, x: Tensor, weight: Tensor | None, p: Tensor, eps: float, statistics: Sequence[Tensor], dx: Tensor | None, sums: Tensor
) -> None:
    x = dense(x, is_channels_last(x))
    row = _describe(x)
    row_sums = sums.new_empty(len(x) * row.height, row.channels + 1)
    kernels.wgem_backward[(len(row_sums),)](
        dy.contiguous(), x, weight, p, *statistics, dx, row_sums, eps, constants(row), num_warps=row.warps
    )
    torch.sum(row_sums, 0, out=sums)
