"""Launchers for FPSL's kernels. See `kernels/__init__.py` for the data they exchange."""

from typing import Any

import torch
from torch import Tensor

from gaitkernels.ops import hardware
from gaitkernels.ops.constants import constants
from gaitkernels.ops.fpsl import tiles
from gaitkernels.ops.fpsl.kernels import convolve as convolve_kernels
from gaitkernels.ops.fpsl.kernels import finish as finish_kernels
from gaitkernels.ops.fpsl.kernels import finish_backward as finish_backward_kernels
from gaitkernels.ops.fpsl.kernels import planes as planes_kernels
from gaitkernels.ops.fpsl.kernels import table as table_kernels
from gaitkernels.ops.fpsl.kernels import weights as weights_kernels
from gaitkernels.ops.fpsl.layer import Clips, Layer, Table
from gaitkernels.ops.fpsl.shapes import Convolution
from gaitkernels.ops.fpsl.winograd import Form
from gaitkernels.ops.tensors import cdiv, dense, is_channels_last

# Below this many rows a split of the weight gradient costs more to store than to compute.
_MIN_ROWS_PER_SPLIT = 1024


def uses_tf32(x: Tensor) -> bool:
    """The same switch as `nn.Conv3d`'s. `torch.backends.cudnn.allow_tf32` sets it."""
    return x.dtype == torch.float32 and x.is_cuda and torch.backends.cudnn.conv.fp32_precision == "tf32"  # type: ignore[attr-defined]


def _family(x: Tensor) -> str:
    return hardware.describe(x.device).family


def _frames_launch(x: Tensor, planes: Tensor, clips: Clips, form: Form) -> tuple[int, tiles.Block, dict[str, Any]]:
    """The programs, block and arguments that both directions between frames `x` and `planes` share."""
    area = x.size(3) * x.size(4)
    block = tiles.block(_family(x), x.size(1), is_channels_last(x), loads=form.tile + 2)
    arguments = {"spans": clips.spans(x.device, form.tile), "frames": clips.frames, "slabs": planes.size(1)}
    arguments |= {"FORM": constants(form), "AREA": area, "BLOCK": constants(block), "num_warps": block.warps}
    return clips.count * cdiv(clips.frames, form.tile) * cdiv(area, block.rows), block, arguments


def frames_to_planes(x: Tensor, planes: Tensor, occupancy: Tensor, clips: Clips, form: Form) -> None:
    x = dense(x, is_channels_last(x))
    programs, _, arguments = _frames_launch(x, planes, clips, form)
    planes_kernels.frames_to_planes[(programs,)](x, planes, occupancy, TF32=uses_tf32(x), **arguments)


def frames_to_planes_backward(d_planes: Tensor, dx: Tensor, clips: Clips, form: Form) -> None:
    programs, block, arguments = _frames_launch(dx, d_planes, clips, form)
    grid = (programs, cdiv(block.channels, block.columns))
    planes_kernels.frames_to_planes_backward[grid](d_planes.contiguous(), dx, **arguments)


def fill_table(table: Table, occupancy: Tensor, form: Form, reach: Tensor | None, dense_grad: bool = False) -> None:
    """The forward pass's table and `reach`, or with no `reach` the input gradient's table."""
    strips, slabs, block = table.strips, occupancy.size(0), tiles.table_block(_family(occupancy))
    max_chunks = table_kernels.MAX_CHUNKS.value
    grid = (min(cdiv(slabs * strips.largest_group, block), max_chunks), strips.groups)
    taps = torch.empty_like(occupancy, dtype=torch.int32)
    counts = taps.new_empty(strips.groups, max_chunks)
    table_kernels.survey[grid](
        occupancy, reach, taps, counts, slabs, constants(strips), constants(form), DENSE=dense_grad, BLOCK=block
    )
    table_kernels.compact[grid](taps, counts, table.entries, table.segments, slabs, constants(strips), BLOCK=block)


def _convolution(x: Tensor, y: Tensor, form: Form) -> Convolution:
    return Convolution(form, x.size(4), y.size(4), x.size(3), x.size(2) * x.size(3), uses_tf32(x))


def convolve(x: Tensor, filters: Tensor, y: Tensor, table: Table, form: Form, transpose: bool = False) -> None:
    conv, device, slabs, groups = _convolution(x, y, form), hardware.describe(x.device), x.size(1), table.strips.groups
    matrices = x.new_empty(groups, conv.outs, form.planes, form.taps, conv.ins)
    pairs, block = groups * conv.outs * conv.ins, tiles.weights_block(device.family)
    weights_kernels.transform_weights[(cdiv(pairs, block),)](
        filters.contiguous(), matrices, pairs, constants(form), conv.ins, conv.outs, transpose, conv.tf32, block
    )
    tile = tiles.convolve_tile(device.family, conv, x.dtype)
    blocks = cdiv(slabs * table.strips.largest_group, tile.rows) * cdiv(conv.outs, tile.outs)
    # A small input would leave most of the device idle unless each plane had programs of its own.
    planes = max(min(tile.planes, blocks * groups // device.multiprocessors), 1)
    convolve_kernels.convolve[blocks, groups, cdiv(form.planes, planes)](
        x, matrices, y, table.entries, table.segments, slabs, planes, constants(conv), constants(tile),
        num_warps=tile.warps, num_stages=tile.stages,
    )  # fmt: skip


def weight_grad(x: Tensor, dy: Tensor, d_filters: Tensor, table: Table, form: Form) -> None:
    conv, device, slabs, groups = _convolution(x, dy, form), hardware.describe(x.device), x.size(1), table.strips.groups
    tile = tiles.weight_grad_tile(device.family, conv, x.dtype)
    blocks = cdiv(form.taps * conv.ins, tile.narrow + tile.wide) * cdiv(conv.outs, tile.outs)
    to_fill_device = tile.programs_per_multiprocessor * device.multiprocessors // (blocks * groups * form.planes)
    splits = max(1, min(to_fill_device, slabs * table.strips.largest_group // _MIN_ROWS_PER_SPLIT))
    partial_sums = x.new_empty(splits, groups, conv.outs, form.planes, form.taps, conv.ins, dtype=torch.float32)
    convolve_kernels.weight_grad[blocks * splits, groups, form.planes](
        x, dy, partial_sums, table.entries, table.segments, slabs, splits, constants(conv), constants(tile),
        num_warps=tile.warps, num_stages=tile.stages,
    )  # fmt: skip
    pairs, block = groups * conv.outs * conv.ins, tiles.weights_block(device.family)
    weights_kernels.transform_weights_backward[(cdiv(pairs, block),)](
        partial_sums.sum(0) if splits > 1 else partial_sums, d_filters, pairs, constants(form), conv.ins, block
    )


def _finish_launch(y: Tensor, out: Tensor, layer: Layer, backward: bool) -> tuple[tuple[int], dict[str, Any]]:
    """The grid and arguments that both directions between a convolution's planes `y` and `out` share."""
    end = layer.ending(y.size(2), y.size(3), uses_tf32(y))
    channels_last = end.target is not None or layer.channels_last
    block = tiles.block(_family(y), y.size(4), channels_last, end.source.planes * end.slabs_per_step * end.pool**2)
    row_blocks = cdiv(end.area if backward else end.out_area, block.rows)
    return (layer.clip_count * row_blocks * cdiv(block.channels, block.columns),), {
        "spans": layer.clips.spans(y.device, layer.tile, layer.window, layer.next_tile or 1, end.step),
        "frames": layer.frames,
        "slabs": y.size(1),
        "out_slabs": out.size(1) if end.target else 0,
        "slope": layer.slope,
        "END": constants(end),
        "BLOCK": constants(block),
        "num_warps": block.warps,
    }


def finish(
    y: Tensor,
    reach: Tensor,
    bias: Tensor | None,
    out: Tensor,
    occupancy: Tensor | None,
    codes: Tensor | None,
    layer: Layer,
) -> None:
    grid, arguments = _finish_launch(y, out, layer, backward=False)
    finish_kernels.finish[grid](y, reach, bias, out, occupancy, codes, **arguments)


def finish_backward(
    d_out: Tensor,
    d_twin: Tensor | None,
    reach: Tensor,
    codes: Tensor | None,
    dy: Tensor,
    d_bias: Tensor | None,
    layer: Layer,
    has_bias: bool,
) -> None:
    d_out = dense(d_out, not layer.next_tile and layer.channels_last)
    grid, arguments = _finish_launch(dy, d_out, layer, backward=True)
    finish_backward_kernels.finish_backward[grid](
        d_out,
        None if d_twin is None else d_twin.contiguous(),
        reach,
        codes,
        dy,
        d_bias,
        HAS_BIAS=has_bias,
        DENSE=layer.dense_grad,
        **arguments,
    )
