"""Launch settings for FPSL's kernels, by device family and channel counts. Nothing is tuned at run time."""

from dataclasses import dataclass, replace
from functools import cache

import torch

from gaitkernels.ops.fpsl.shapes import Convolution
from gaitkernels.ops.tensors import power_of_two


@dataclass(frozen=True)
class ConvolveTile:
    rows: int
    outs: int
    depth: int
    warps: int
    stages: int
    swap: bool = False
    planes: int = 7


@dataclass(frozen=True)
class WeightGradTile:
    rows: int
    outs: int
    narrow: int
    wide: int
    warps: int
    stages: int
    programs_per_multiprocessor: int


@dataclass(frozen=True)
class Block:
    """`rows` pixels by `columns` of the `channels`, for the memory-bound kernels."""

    rows: int
    columns: int
    warps: int
    channels: int
    channels_last: bool


# Keys are (in, out) channels, rounded up to 32, 64 or 128. Sizes are for 2-byte elements.
_CONVOLVE = {
    "hopper": {
        (32, 32): ConvolveTile(256, 32, 32, warps=4, stages=4),
        (32, 64): ConvolveTile(256, 64, 32, warps=4, stages=4, swap=True),
        (32, 128): ConvolveTile(256, 128, 32, warps=8, stages=4, swap=True),
        (64, 32): ConvolveTile(128, 32, 64, warps=4, stages=3),
        (64, 64): ConvolveTile(256, 64, 32, warps=4, stages=4, swap=True),
        (64, 128): ConvolveTile(256, 128, 64, warps=8, stages=3, swap=True),
        (128, 32): ConvolveTile(128, 32, 64, warps=4, stages=3),
        (128, 64): ConvolveTile(256, 64, 32, warps=4, stages=4, swap=True, planes=1),
        (128, 128): ConvolveTile(256, 128, 64, warps=8, stages=3, swap=True),
    },
    "ampere": {
        (ins, outs): ConvolveTile(128 if outs == 128 else 256, outs, 32, warps=4, stages=4, planes=1)
        for ins in (32, 64, 128)
        for outs in (32, 64, 128)
    },
}
# The table's entries are loaded inside the loop, which halves the depth of the pipeline: hence the many stages.
_WEIGHT_GRAD = {
    "hopper": {
        (32, 32): WeightGradTile(32, 32, 32, 256, warps=4, stages=5, programs_per_multiprocessor=6),
        (32, 64): WeightGradTile(32, 64, 32, 256, warps=4, stages=5, programs_per_multiprocessor=6),
        (64, 64): WeightGradTile(64, 64, 64, 128, warps=4, stages=5, programs_per_multiprocessor=6),
        (64, 128): WeightGradTile(64, 128, 64, 128, warps=8, stages=9, programs_per_multiprocessor=4),
        (128, 128): WeightGradTile(64, 128, 128, 0, warps=4, stages=5, programs_per_multiprocessor=8),
    },
    "ampere": {
        (32, 32): WeightGradTile(32, 32, 32, 256, warps=4, stages=5, programs_per_multiprocessor=6),
        (32, 64): WeightGradTile(32, 64, 32, 256, warps=8, stages=5, programs_per_multiprocessor=6),
        (64, 64): WeightGradTile(32, 64, 64, 128, warps=4, stages=5, programs_per_multiprocessor=6),
        (64, 128): WeightGradTile(32, 64, 64, 128, warps=4, stages=5, programs_per_multiprocessor=6),
        (128, 128): WeightGradTile(32, 128, 128, 0, warps=4, stages=7, programs_per_multiprocessor=8),
    },
}


def _rounded(channels: int) -> int:
    return min(max(power_of_two(channels), 32), 128)


def _fitted(block: int, size: int) -> int:
    """No larger than `size` needs, and no smaller than `tl.dot` allows."""
    return max(min(block, power_of_two(size)), 16)


@cache
def convolve_tile(family: str, conv: Convolution, dtype: torch.dtype) -> ConvolveTile:
    if family == "interpreter":
        tile = ConvolveTile(256, 256, 512, warps=4, stages=1)
    elif dtype == torch.float32 and not conv.tf32:
        tile = ConvolveTile(64, 64, 16, warps=4, stages=3, planes=1)
    elif conv.ins % 8:
        # Loads are narrow, so a large tile's addresses would not fit in registers.
        tile = ConvolveTile(64, 64, 32, warps=4, stages=2, planes=1)
    elif conv.tf32:
        tile = ConvolveTile(128, 128, 32, warps=4 if family == "hopper" else 8, stages=3, planes=1)
    else:
        tile = _CONVOLVE[family][_rounded(conv.ins), _rounded(conv.outs)]
    outs, depth = _fitted(tile.outs, conv.outs), _fitted(tile.depth, conv.form.taps * conv.ins)
    return replace(tile, outs=outs, depth=depth, planes=min(tile.planes, conv.form.planes))


@cache
def weight_grad_tile(family: str, conv: Convolution, dtype: torch.dtype) -> WeightGradTile:
    if family == "interpreter":
        tile = WeightGradTile(256, 256, 256, 512, warps=4, stages=1, programs_per_multiprocessor=2)
    elif (dtype == torch.float32 and not conv.tf32) or conv.ins % 8:
        tile = WeightGradTile(128 // dtype.itemsize, 64, 64, 0, warps=4, stages=3, programs_per_multiprocessor=16)
    else:
        outs = _rounded(conv.outs)
        tile = _WEIGHT_GRAD[family][min(max(_rounded(conv.ins), outs // 2), outs), outs]
        tile = replace(tile, rows=tile.rows * 2 // dtype.itemsize)
    depth = conv.form.taps * conv.ins
    wide = _fitted(tile.wide, depth - tile.narrow) if tile.wide and depth > tile.narrow else 0
    return replace(tile, outs=_fitted(tile.outs, conv.outs), narrow=_fitted(tile.narrow, depth), wide=wide)


@cache
def block(family: str, channels: int, channels_last: bool, loads: int) -> Block:
    """The more `loads` a thread has in flight at once, the narrower each is, to stay within registers."""
    columns = min(power_of_two(channels), 128)
    if family == "interpreter":
        return Block(min(2**17 // columns, 1024), columns, 4, channels, channels_last)
    if channels_last:
        # One warp: it finds that its pixels are background without a barrier.
        values = 32 * (8 if loads <= 5 else 4 if loads <= 28 else 2)
        return Block(max(values // columns, 1), min(columns, values), 1, channels, True)
    # Planes and frames have different inner axes, so both sides of the block must fill memory sectors.
    return Block(min(1024 // min(columns, 32), 128), min(columns, 32), 4, channels, False)


def table_block(family: str) -> int:
    return 8192 if family == "interpreter" else 512


def weights_block(family: str) -> int:
    return 16384 if family == "interpreter" else 32
