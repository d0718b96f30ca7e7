"""Launchers for the convolution and its two gradients, each with the table and the matrices that it reads."""

from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gaitkernels.ops import hardware, tuning
from gaitkernels.ops.constants import constants
from gaitkernels.ops.fpsl import tiles
from gaitkernels.ops.fpsl.kernels import convolve as convolve_kernels
from gaitkernels.ops.fpsl.kernels import table as table_kernels
from gaitkernels.ops.fpsl.kernels import weights as weights_kernels
from gaitkernels.ops.fpsl.layer import Layer
from gaitkernels.ops.fpsl.shapes import Convolution, Strips, Table, Weights
from gaitkernels.ops.fpsl.tiles import ConvolveTile, Product, WeightGradTile
from gaitkernels.ops.fpsl.winograd import FORMS
from gaitkernels.ops.hardware import Hardware
from gaitkernels.ops.launcher import launch
from gaitkernels.ops.tensors import cdiv

# Below this many pixels a split of the weight gradient costs more to store than to compute.
_MIN_PIXELS_PER_SPLIT = 1024
# Up to this many pixels the host is the limit, so one program lists each group and no launch has to count first.
_SERIAL_PIXELS = 2**16
_MAX_CHUNKS = 1024
_WARPS = 8


class _Plan(NamedTuple):
    """What follows from a product's shapes, worked out once. The last three are the kernels' constants."""

    runs: int
    largest_group: int
    block: int
    weight_blocks: int
    table: Any
    weights: Any
    conv: Any


def _table_block(card: Hardware, run: int) -> int:
    return 8192 if card.is_interpreter else 1024 if run == 1 else 256


@cache
def _plan(card: Hardware, product: Product, run: int, backward: bool, dense: bool) -> _Plan:
    form, strips = FORMS[product.tile], Strips(product.heights, product.groups, product.width, run)
    table = Table(strips, form, backward, dense, _table_block(card, run), _MAX_CHUNKS)
    pairs = 16384 if card.is_interpreter else 64
    weights = Weights(form, product.groups, product.ins, product.outs, backward, product.tf32, pairs)
    conv = Convolution(form, product.ins, product.outs, product.width, strips.height * product.width, product.tf32)
    sizes = (strips.runs, strips.largest_group, table.block, cdiv(weights.pairs, pairs))
    return _Plan(*sizes, *map(constants, (table, weights, conv)))


def _describe(x: Tensor, y: Tensor, filters: Tensor, layer: Layer) -> Product:
    (*_, width, ins), heights = x.shape, tuple(layer.heights)
    return Product(layer.tile, ins, y.size(4), heights, filters.size(0), width, x.dtype, hardware.uses_tf32(x))


def _prepare(
    plan: _Plan,
    groups: int,
    occupancy: Tensor,
    reach: Tensor | None = None,
    filters: Tensor | None = None,
    matrices: Tensor | None = None,
) -> Tensor:
    """Returns the table. Also fills `reach`, and `matrices` from `filters`."""
    slabs, weight_blocks = occupancy.size(0), 0 if filters is None else plan.weight_blocks
    table = occupancy.new_empty((groups + slabs * plan.runs, 3), dtype=torch.int32)
    chunks = (
        1 if occupancy.numel() <= _SERIAL_PIXELS else min(cdiv(slabs * plan.largest_group, plan.block), _MAX_CHUNKS)
    )
    tensors = (occupancy, reach, table.new_empty((groups, chunks)) if chunks > 1 else table, table, filters, matrices)
    for counting in (1, 0) if chunks > 1 else (0,):
        grid = (groups * chunks + (0 if counting else weight_blocks), 1, 1)
        sizes = (slabs, chunks, counting)
        launch(table_kernels.prepare, grid, tensors, sizes, (plan.table, plan.weights), _WARPS, never_spill=True)
    return table


def convolve(x: Tensor, occupancy: Tensor, filters: Tensor, y: Tensor, reach: Tensor | None, layer: Layer) -> None:
    """The forward pass, which also fills `reach`. With no `reach` it is the input gradient: `x` is dy and `y` is dx."""
    card, product = hardware.describe(x.device), _describe(x, y, filters, layer)
    run = partial(_convolve, card, product, x, occupancy, filters.contiguous(), y, reach, layer.dense_grad)
    tuning.run_best(card, tiles.convolve_tiles(card, product, reach is None), run, y, reach)


def _convolve(
    card: Hardware, product: Product, x: Tensor, occupancy: Tensor, filters: Tensor, y: Tensor, reach: Tensor | None,
    dense_grad: bool, tile: ConvolveTile,
) -> None:  # fmt: skip
    plan = _plan(card, product, tile.run, reach is None, reach is None and dense_grad)
    form, slabs, groups = FORMS[product.tile], x.size(1), product.groups
    matrices = x.new_empty((groups, product.outs, form.planes, form.taps, product.ins))
    table = _prepare(plan, groups, occupancy, reach, filters, matrices)
    blocks = cdiv(slabs * plan.largest_group, tile.rows) * cdiv(product.outs, tile.outs)
    # A small input would leave most of the device idle unless each plane had programs of its own.
    planes = max(min(tile.planes, blocks * groups // card.multiprocessors), 1)
    launch(
        convolve_kernels.convolve, (blocks, groups, cdiv(form.planes, planes)),
        (x, matrices, y, table), (slabs, planes), (plan.conv, constants(tile)), tile.warps, tile.stages,
    )  # fmt: skip


def weight_grad(x: Tensor, occupancy: Tensor, dy: Tensor, d_filters: Tensor, layer: Layer) -> None:
    card, product = hardware.describe(x.device), _describe(x, dy, d_filters, layer)
    run = partial(_weight_grad, card, product, x, occupancy, dy, d_filters)
    tuning.run_best(card, tiles.weight_grad_tiles(card, product), run, d_filters)


def _weight_grad(
    card: Hardware, product: Product, x: Tensor, occupancy: Tensor, dy: Tensor, d_filters: Tensor, tile: WeightGradTile
) -> None:
    if tile.transposed:
        x, dy, product = dy, x, product._replace(ins=product.outs, outs=product.ins)
    plan = _plan(card, product, tile.run, tile.transposed, False)
    form, slabs, groups = FORMS[product.tile], x.size(1), product.groups
    blocks = cdiv(form.taps // tile.slides * product.ins, tile.narrow + tile.wide) * cdiv(product.outs, tile.outs)
    to_fill_device = tile.programs * card.multiprocessors // (blocks * groups * form.planes)
    splits = max(1, min(to_fill_device, slabs * plan.largest_group * tile.run // _MIN_PIXELS_PER_SPLIT))
    partial_sums = x.new_empty(splits, groups, product.outs, form.planes, form.taps, product.ins, dtype=torch.float32)
    table = _prepare(plan, groups, occupancy)
    launch(
        convolve_kernels.weight_grad, (blocks * splits, groups, form.planes),
        (x, dy, partial_sums, table), (slabs, splits), (plan.conv, constants(tile)), tile.warps, tile.stages,
    )  # fmt: skip
    tensors = (partial_sums.sum(0) if splits > 1 else partial_sums, d_filters)
    launch(weights_kernels.transform_weights_backward, (plan.weight_blocks, 1, 1), tensors, (), (plan.weights,), _WARPS)
