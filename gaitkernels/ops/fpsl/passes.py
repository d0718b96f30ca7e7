"""Launchers for the passes around the products. See `kernels/__init__.py` for the data that they exchange."""

import torch
from torch import Tensor

from gaitkernels.ops import hardware, tuning
from gaitkernels.ops.constants import constants
from gaitkernels.ops.fpsl import blocks
from gaitkernels.ops.fpsl.blocks import Block
from gaitkernels.ops.fpsl.kernels import finish as finish_kernels
from gaitkernels.ops.fpsl.kernels import finish_backward as finish_backward_kernels
from gaitkernels.ops.fpsl.kernels import planes as planes_kernels
from gaitkernels.ops.fpsl.kernels import stem as stem_kernels
from gaitkernels.ops.fpsl.layer import Clips, Layer
from gaitkernels.ops.fpsl.shapes import Ending
from gaitkernels.ops.fpsl.winograd import Form
from gaitkernels.ops.hardware import Hardware
from gaitkernels.ops.launcher import launch
from gaitkernels.ops.tensors import cdiv, dense, is_channels_last


def _frames_block(x: Tensor, clips: Clips, form: Form) -> tuple[Block, int]:
    """The block for either direction between frames `x` and planes, and the number of blocks of pixels."""
    block = blocks.frames_block(hardware.describe(x.device), x.size(1), is_channels_last(x), 8 if form.tile < 5 else 4)
    return block, clips.count * cdiv(clips.frames, form.tile) * cdiv(x.size(3) * x.size(4), block.rows)


def frames_to_planes(x: Tensor, planes: Tensor, occupancy: Tensor, clips: Clips, form: Form) -> None:
    x = dense(x, is_channels_last(x))
    block, programs = _frames_block(x, clips, form)
    launch(
        planes_kernels.frames_to_planes, (programs, 1, 1),
        (x, planes, occupancy, clips.spans(x.device, form.tile)), (clips.frames, planes.size(1)),
        (constants(form), x.size(3) * x.size(4), constants(block), hardware.uses_tf32(x)), block.warps,
    )  # fmt: skip


def frames_to_planes_backward(d_planes: Tensor, dx: Tensor, clips: Clips, form: Form) -> None:
    block, programs = _frames_block(dx, clips, form)
    launch(
        planes_kernels.frames_to_planes_backward, (programs, cdiv(block.channels, block.columns), 1),
        (d_planes.contiguous(), dx, clips.spans(dx.device, form.tile)), (clips.frames, d_planes.size(1)),
        (constants(form), dx.size(3) * dx.size(4), constants(block)), block.warps,
    )  # fmt: skip


def stem_reach(x: Tensor, reach: Tensor, layer: Layer) -> None:
    end = layer.ending(x.size(3), x.size(4))
    run, block = (1, 4096) if hardware.describe(x.device).is_interpreter else (4, 128)
    programs = layer.clip_count * cdiv(layer.frames, layer.tile) * cdiv(cdiv(end.height, run) * end.width, block)
    tensors = (x, reach, layer.clips.spans(x.device, layer.tile))
    launch(stem_kernels.stem_reach, (programs, 1, 1), tensors, (layer.frames,), (constants(end), run, block))


def _pixel_blocks(height: int, width: int, block: Block) -> int:
    return cdiv(height * width, block.rows) if block.tall == 1 else cdiv(height, block.tall) * cdiv(width, block.wide)


def _finish_launch(
    card: Hardware, out: Tensor, reach: Tensor, channels: int, layer: Layer, backward: bool
) -> tuple[Ending, tuning.Choice[Block], Tensor | None, tuple[float, ...]]:
    """What both directions between a convolution and `out` share. Last come the spans and the sizes."""
    slabs, height, width = reach.shape
    end = layer.ending(height, width, hardware.uses_tf32(out))
    choice = blocks.finish_blocks(
        card, end, channels, bool(layer.next_tile or layer.channels_last), out.dtype, backward
    )
    spans = layer.clips.spans(out.device, layer.tile, layer.window, layer.next_tile or 1, end.step)
    return end, choice, spans, (layer.frames, slabs, out.size(1) if end.target else 0, layer.slope)


def finish(
    y: Tensor,
    filters: Tensor | None,
    reach: Tensor,
    bias: Tensor | None,
    out: Tensor,
    occupancy: Tensor | None,
    codes: Tensor | None,
    layer: Layer,
) -> None:
    """`y` is a convolution's planes, or with `filters` a stem's clips."""
    card, channels = hardware.describe(y.device), y.size(4) if filters is None else filters.size(1)
    end, choice, spans, sizes = _finish_launch(card, out, reach, channels, layer, backward=False)
    tensors = (y, filters, reach, bias, out, occupancy, codes, spans)

    def run(block: Block) -> None:
        programs = (
            layer.clip_count * _pixel_blocks(end.out_height, end.out_width, block) * cdiv(channels, block.columns)
        )
        bundles = (constants(end), constants(block))
        launch(finish_kernels.finish, (programs, 1, 1), tensors, sizes, bundles, block.warps, never_spill=end.pool > 1)

    tuning.run_best(card, choice, run, out, occupancy, codes)


def finish_backward(
    d_out: Tensor,
    d_twin: Tensor | None,
    reach: Tensor,
    codes: Tensor | None,
    x: Tensor | None,
    dy: Tensor,
    d_bias: Tensor | None,
    layer: Layer,
    has_bias: bool,
) -> None:
    """`dy` is the gradient of a convolution's planes, or with a stem's clips `x` that of its filters."""
    d_out = dense(d_out, not layer.next_tile and layer.channels_last)
    d_twin = None if d_twin is None else d_twin.contiguous()
    card, channels = hardware.describe(dy.device), dy.size(4 if x is None else 1)
    end, choice, spans, sizes = _finish_launch(card, d_out, reach, channels, layer, backward=True)

    def run(block: Block) -> None:
        pixel_blocks = layer.clip_count * _pixel_blocks(end.height, end.width, block)
        target = dy if x is None else dy.new_empty((pixel_blocks, *dy.shape), dtype=torch.float32)
        launch(
            finish_backward_kernels.finish_backward, (pixel_blocks * cdiv(channels, block.columns), 1, 1),
            (d_out, d_twin, reach, codes, x, target, d_bias, spans), sizes,
            (constants(end), constants(block), has_bias, layer.dense_grad), block.warps, never_spill=end.stem,
        )  # fmt: skip
        if x is not None:
            dy.copy_(target.sum(0))

    tuning.run_best(card, choice, run, dy, d_bias)
