"""Candidate tiles for FPSL's products, by card and channel counts. `kernels/convolve.py` explains their fields.

The default comes first, and is the one that moves the fewest bytes through L2 without spilling.
The last takes single pixels.
"""

from dataclasses import KW_ONLY, dataclass, replace
from functools import cache
from typing import NamedTuple, TypeVar

import torch

from gaitkernels.ops.fpsl.winograd import FORMS
from gaitkernels.ops.hardware import Hardware
from gaitkernels.ops.tensors import cdiv, power_of_two
from gaitkernels.ops.tuning import Choice

# Runs must not pad the strips by more than this share of their rows.
_MAX_PADDING = 0.07


class Product(NamedTuple):
    """A convolution of planes of the form `FORMS[tile]`."""

    tile: int
    ins: int
    outs: int
    heights: tuple[int, ...]
    groups: int
    width: int
    dtype: torch.dtype
    tf32: bool

    def __str__(self) -> str:
        dtype = "tf32" if self.tf32 else str(self.dtype).removeprefix("torch.")
        strips = f"{len(self.heights)} x {self.heights[0]}" if len(set(self.heights)) == 1 else list(self.heights)
        return f"{self.ins} to {self.outs}, {self.groups} of {strips} x {self.width}, F{self.tile}, {dtype}"


@dataclass(frozen=True, eq=False)
class _Tile:
    """`rows` of the table's entries, each a run of `run` pixels, by `outs` channels.

    `settle` waits for each product of a run, where ptxas would otherwise wait for each instruction.
    """

    rows: int
    outs: int
    _: KW_ONLY
    warps: int
    stages: int
    run: int = 1
    settle: bool = False
    wgmma: bool = False

    @property
    def slides(self) -> int:
        return 3 if self.run > 1 else 1


@dataclass(frozen=True, eq=False)
class ConvolveTile(_Tile):
    """A program takes up to `planes` planes, `depth` columns at a time."""

    depth: int
    planes: int = 1
    swap: bool = False
    short_sums: bool = False


@dataclass(frozen=True, eq=False)
class WeightGradTile(_Tile):
    """The rows are split until each multiprocessor has `programs`. `transposed` gathers dy's patches and not x's."""

    narrow: int
    wide: int
    programs: int
    transposed: bool = False


Tile = TypeVar("Tile", ConvolveTile, WeightGradTile)

# Keys are output channels, rounded up to 32, 64 or 128. Sizes are for 2-byte elements.
_CONVOLVE = {
    "hopper": {
        32: [
            ConvolveTile(64, 32, 32, warps=4, stages=2, run=8, planes=7, settle=True),
            ConvolveTile(64, 32, 32, warps=4, stages=3, run=4, planes=7, settle=True),
            ConvolveTile(64, 32, 32, warps=4, stages=3, run=4),
            ConvolveTile(128, 32, 64, warps=4, stages=3, planes=7),
            ConvolveTile(256, 32, 32, warps=4, stages=4, planes=7),
        ],
        64: [
            ConvolveTile(128, 64, 32, warps=8, stages=3, run=4, planes=7, settle=True),
            ConvolveTile(64, 64, 32, warps=4, stages=3, run=4),
            ConvolveTile(256, 64, 32, warps=4, stages=4, swap=True, planes=7),
            ConvolveTile(256, 64, 32, warps=4, stages=4, swap=True),
        ],
        128: [
            ConvolveTile(128, 128, 32, warps=8, stages=3, run=3),
            ConvolveTile(64, 128, 32, warps=8, stages=4, run=4, swap=True),
            ConvolveTile(128, 128, 32, warps=8, stages=4, run=2),
            ConvolveTile(256, 128, 64, warps=8, stages=3, swap=True, planes=7),
        ],
    },
    "a100": {
        32: [
            ConvolveTile(64, 32, 32, warps=4, stages=3, run=4),
            ConvolveTile(128, 32, 32, warps=8, stages=3, run=4),
            ConvolveTile(256, 32, 32, warps=4, stages=4),
        ],
        64: [
            ConvolveTile(128, 64, 32, warps=8, stages=4, run=2),
            ConvolveTile(32, 64, 32, warps=4, stages=4, run=4),
            ConvolveTile(256, 64, 32, warps=4, stages=4),
        ],
        128: [
            ConvolveTile(64, 128, 32, warps=8, stages=4, run=4),
            ConvolveTile(256, 128, 32, warps=8, stages=6),
            ConvolveTile(128, 128, 32, warps=4, stages=5),
        ],
    },
    "ampere": {
        32: [
            ConvolveTile(64, 32, 32, warps=4, stages=2, run=4),
            ConvolveTile(128, 32, 32, warps=8, stages=3, run=2),
            ConvolveTile(128, 32, 32, warps=8, stages=3, run=2, short_sums=True),
            ConvolveTile(256, 32, 32, warps=4, stages=3),
        ],
        64: [
            ConvolveTile(128, 64, 32, warps=8, stages=3, run=2),
            ConvolveTile(128, 64, 64, warps=8, stages=3, short_sums=True),
            ConvolveTile(256, 64, 32, warps=4, stages=3),
        ],
        128: [
            ConvolveTile(64, 128, 32, warps=8, stages=3, run=4),
            ConvolveTile(128, 128, 64, warps=8, stages=4, short_sums=True),
            ConvolveTile(256, 128, 32, warps=8, stages=4),
            ConvolveTile(128, 128, 32, warps=4, stages=4),
        ],
    },
}
# Compiled for Blackwell, two of Ampere's tiles spill.
_CONVOLVE["blackwell"] = _CONVOLVE["ampere"] | {
    64: [
        ConvolveTile(128, 64, 32, warps=8, stages=3, run=2),
        ConvolveTile(128, 64, 64, warps=4, stages=3, short_sums=True),
        ConvolveTile(256, 64, 32, warps=4, stages=3),
    ],
    128: [
        ConvolveTile(256, 128, 32, warps=8, stages=4),
        ConvolveTile(128, 128, 64, warps=8, stages=4, short_sums=True),
        ConvolveTile(128, 128, 32, warps=4, stages=4),
    ],
}
# Keys are (in, out) channels. The table's entries are loaded inside the loop, which halves the depth of the pipeline.
_WEIGHT_GRAD = {
    "hopper": {
        (32, 32): [
            WeightGradTile(32, 32, 32, 64, warps=4, stages=5, run=4, programs=6),
            WeightGradTile(32, 32, 32, 256, warps=4, stages=5, programs=6),
        ],
        (32, 64): [
            WeightGradTile(32, 64, 32, 64, warps=4, stages=3, run=4, programs=6),
            WeightGradTile(32, 64, 32, 256, warps=4, stages=5, programs=6),
        ],
        (64, 64): [
            WeightGradTile(32, 64, 32, 64, warps=4, stages=3, run=4, programs=6),
            WeightGradTile(64, 64, 64, 128, warps=4, stages=5, programs=6),
        ],
        (64, 128): [
            WeightGradTile(32, 128, 32, 64, warps=8, stages=5, run=4, programs=3),
            WeightGradTile(32, 128, 64, 0, warps=8, stages=5, run=4, programs=4),
            WeightGradTile(64, 128, 64, 128, warps=8, stages=9, programs=4),
        ],
        (128, 128): [
            WeightGradTile(32, 128, 128, 0, warps=8, stages=3, run=4, programs=3, settle=True),
            WeightGradTile(32, 128, 128, 0, warps=8, stages=7, run=2, programs=3, settle=True),
            WeightGradTile(64, 128, 128, 0, warps=4, stages=5, programs=8),
        ],
    },
    "a100": {
        (32, 32): [
            WeightGradTile(16, 32, 32, 64, warps=2, stages=3, run=4, programs=6),
            WeightGradTile(32, 32, 32, 256, warps=4, stages=7, programs=6),
        ],
        (32, 64): [
            WeightGradTile(16, 64, 32, 64, warps=4, stages=7, run=4, programs=6),
            WeightGradTile(32, 64, 32, 256, warps=8, stages=9, programs=6),
        ],
        (64, 64): [
            WeightGradTile(16, 64, 32, 64, warps=4, stages=7, run=4, programs=6),
            WeightGradTile(32, 64, 64, 128, warps=4, stages=9, programs=6),
        ],
        (64, 128): [
            WeightGradTile(16, 128, 32, 64, warps=8, stages=9, run=4, programs=3),
            WeightGradTile(32, 128, 64, 128, warps=8, stages=9, programs=4),
        ],
        (128, 128): [
            WeightGradTile(16, 128, 32, 64, warps=8, stages=9, run=4, programs=4),
            WeightGradTile(32, 128, 128, 0, warps=4, stages=9, programs=8),
        ],
    },
    "ampere": {
        (32, 32): [
            WeightGradTile(32, 32, 32, 64, warps=4, stages=3, run=4, programs=6),
            WeightGradTile(32, 32, 32, 256, warps=4, stages=5, programs=6),
        ],
        (32, 64): [
            WeightGradTile(16, 64, 32, 64, warps=4, stages=3, run=4, programs=6),
            WeightGradTile(32, 64, 32, 256, warps=8, stages=5, programs=6),
        ],
        (64, 64): [
            WeightGradTile(16, 64, 64, 0, warps=4, stages=5, run=4, programs=6),
            WeightGradTile(32, 64, 64, 128, warps=4, stages=5, programs=6),
        ],
        (64, 128): [
            WeightGradTile(16, 128, 32, 64, warps=8, stages=5, run=4, programs=3),
            WeightGradTile(32, 64, 64, 128, warps=4, stages=5, programs=6),
        ],
        (128, 128): [
            WeightGradTile(16, 128, 32, 64, warps=8, stages=5, run=4, programs=4),
            WeightGradTile(32, 128, 128, 0, warps=4, stages=5, programs=8),
        ],
    },
}
_WEIGHT_GRAD["blackwell"] = _WEIGHT_GRAD["ampere"]
# Rows and runs. The interpreter is slow at runs, so there they are only candidates.
_INTERPRETED = ((256, 1), (64, 4), (64, 3), (128, 1))


def _family(card: Hardware) -> str:
    """Hopper has wgmma and 227 KB of shared memory. The other tiles fit an A100's 163 KB, or Ampere's usual 99."""
    if card.architecture == 90:
        return "hopper"
    return "blackwell" if card.architecture >= 100 else "a100" if card.shared_bytes >= 163 * 1024 else "ampere"


def _rounded(channels: int) -> int:
    return min(max(power_of_two(channels), 32), 128)


def _fitted(block: int, size: int) -> int:
    """No larger than `size` needs, and no smaller than `tl.dot` allows."""
    return max(min(block, power_of_two(size)), 16)


def _suitable(tiles: list[Tile], card: Hardware, product: Product) -> list[Tile]:
    # Data-centre Blackwell multiplies through tensor memory, where runs have not been tried.
    slides = FORMS[product.tile].taps == 9 and not product.tf32 and card.architecture // 10 not in (10, 11)

    def suits(run: int) -> bool:
        padded = sum(cdiv(height, run) * run for height in product.heights)
        return run == 1 or (slides and padded <= (1 + _MAX_PADDING) * sum(product.heights))

    wgmma = _family(card) == "hopper"
    return [replace(tile, outs=_fitted(tile.outs, product.outs), wgmma=wgmma) for tile in tiles if suits(tile.run)]


def _columns(product: Product, tile: _Tile) -> int:
    return FORMS[product.tile].taps // tile.slides * product.ins


@cache
def convolve_tiles(card: Hardware, product: Product, backward: bool) -> Choice[ConvolveTile]:
    if card.is_interpreter:
        tiles = [ConvolveTile(rows, 256, 512, warps=4, stages=1, run=run, planes=7) for rows, run in _INTERPRETED]
    elif product.dtype == torch.float32 and not product.tf32:
        tiles = [ConvolveTile(64, 64, 16, warps=4, stages=3)]
    elif product.ins % 8:
        # Loads are narrow, so a large tile's addresses would not fit in registers.
        tiles = [ConvolveTile(64, 64, 32, warps=4, stages=2)]
    elif product.tf32:
        tiles = [ConvolveTile(128, 128, 32, warps=4 if _family(card) == "hopper" else 8, stages=3)]
    else:
        tiles = _CONVOLVE[_family(card)][_rounded(product.outs)]
    # In the forward pass, short sums would take a model past twice PyTorch's error. Here they add nothing to it.
    may_shorten = backward and product.dtype == torch.float16
    fitted = [
        replace(
            tile,
            depth=_fitted(tile.depth, _columns(product, tile)),
            planes=min(tile.planes, FORMS[product.tile].planes),
        )
        for tile in _suitable(tiles, card, product)
        if not tile.short_sums or (may_shorten and tile.depth <= product.ins)
    ]
    return Choice(f"{'input gradient' if backward else 'convolution'}, {product}", fitted)


@cache
def weight_grad_tiles(card: Hardware, product: Product) -> Choice[WeightGradTile]:
    key = f"weight gradient, {product}"
    # The narrower side is the one to gather. Where neither is, the transposed sums are over fewer pixels.
    transposed = product.outs <= product.ins
    if transposed:
        product = product._replace(ins=product.outs, outs=product.ins)
    if card.is_interpreter:
        tiles = [
            WeightGradTile(rows, 256, 256, 512, warps=4, stages=1, run=run, programs=2) for rows, run in _INTERPRETED
        ]
    elif (product.dtype == torch.float32 and not product.tf32) or product.ins % 8:
        tiles = [WeightGradTile(128 // product.dtype.itemsize, 64, 64, 0, warps=4, stages=3, programs=16)]
    else:
        outs = _rounded(product.outs)
        tiles = _WEIGHT_GRAD[_family(card)][max(_rounded(product.ins), outs // 2), outs]
        tiles = [replace(tile, rows=tile.rows * 2 // product.dtype.itemsize) for tile in tiles]

    def fitted(tile: WeightGradTile) -> WeightGradTile:
        columns = _columns(product, tile)
        wide = _fitted(tile.wide, columns - tile.narrow) if tile.wide and columns > tile.narrow else 0
        return replace(tile, narrow=_fitted(tile.narrow, columns), wide=wide, transposed=transposed)

    return Choice(key, map(fitted, _suitable(tiles, card, product)))
