"""The two differentiable pieces that fused convolutions are chained from: `to_planes`, then `convolve` per layer."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gaitkernels.ops.fpsl.layer import Clips, Layer, Table
from gaitkernels.ops.fpsl.shapes import Strips
from gaitkernels.ops.fpsl.winograd import FORMS
from gaitkernels.ops.registry import Operator, needs_grad
from gaitkernels.ops.tensors import absent, empty, is_channels_last, present

# Pixel numbers, and offsets within one image, are 32-bit. Offsets into a whole tensor are 64-bit.
MAX_INDEX = 2**30


class Planes(NamedTuple):
    """Activations between layers, or with `tile` 0 a chain's dense output.

    `dense_grad` is set if the frames that the chain began with need a gradient. At a fork, `twin` is `values` again,
    for the branches after the first.
    """

    values: Tensor
    occupancy: Tensor
    clips: Clips
    tile: int
    dense_grad: bool
    twin: Tensor


def _empty_planes(like: Tensor, tile: int, images: Sequence[int], channels: int) -> Tensor:
    slabs, height, width = images
    if slabs * height * width > MAX_INDEX or height * width * channels > MAX_INDEX:
        raise ValueError(
            f"the input is too large: at most {MAX_INDEX} pixels over all time tiles and as many values in a frame, "
            f"got {slabs} tiles of {height} x {width} x {channels}"
        )
    # Anomaly detection would take what the background happens to hold for a result.
    allocate = like.new_zeros if torch.is_anomaly_enabled() else like.new_empty
    return allocate(FORMS[int(tile)].planes, slabs, height, width, channels)


class Entry(NamedTuple):
    clip_count: int
    frames: int
    lengths: list[int] | None
    tile: int
    channels_last: bool

    @property
    def clips(self) -> Clips:
        return Clips(self.clip_count, self.frames, self.lengths)


class ToPlanes(Operator, name="frames_to_planes"):
    @staticmethod
    def allocate(x: Tensor, settings: Entry) -> tuple[Tensor, ...]:
        planes = _empty_planes(x, settings.tile, (settings.clips.slabs(settings.tile), *x.shape[3:]), x.size(1))
        return planes, x.new_empty(planes.shape[1:4], dtype=torch.int16)

    @staticmethod
    def compute(outputs: Sequence[Tensor], x: Tensor, settings: Entry) -> None:
        from gaitkernels.ops.fpsl import launch

        planes, occupancy = outputs
        launch.frames_to_planes(x, planes, occupancy, settings.clips, FORMS[settings.tile])

    @staticmethod
    def keep(outputs: Sequence[Tensor], x: Tensor, settings: Entry) -> Sequence[Tensor]:
        return ()

    @staticmethod
    def backward(grad: Tensor, kept: Sequence[Tensor], needed: Sequence[bool], settings: Entry) -> Sequence[Tensor]:
        return ToPlanesBackward.apply(grad, settings)


class ToPlanesBackward(Operator, name="frames_to_planes_backward"):
    @staticmethod
    def allocate(d_planes: Tensor, settings: Entry) -> tuple[Tensor, ...]:
        *_, height, width, channels = d_planes.shape
        shape = (settings.clip_count, channels, settings.frames, height, width)
        return (empty(d_planes, shape, settings.channels_last),)

    @staticmethod
    def compute(outputs: Sequence[Tensor], d_planes: Tensor, settings: Entry) -> None:
        from gaitkernels.ops.fpsl import launch

        launch.frames_to_planes_backward(d_planes, outputs[0], settings.clips, FORMS[settings.tile])


def _empty_table(occupancy: Tensor, groups: int) -> tuple[Tensor, Tensor]:
    return occupancy.new_empty(occupancy.numel(), dtype=torch.int64), occupancy.new_empty(groups, 2, dtype=torch.int32)


def _table(entries: Tensor, segments: Tensor, planes: Tensor, layer: Layer) -> Table:
    return Table(entries, segments, Strips(tuple(layer.heights), segments.size(0), planes.size(3)))


class Convolve(Operator, name="convolve_planes"):
    """`bias` is `[H, Co]`, a row for each row of the image."""

    @staticmethod
    def allocate(
        x: Tensor, occupancy: Tensor, weight: Tensor, bias: Tensor | None, settings: Layer
    ) -> tuple[Tensor, ...]:
        end, clips = settings.ending(x.size(2), x.size(3)), settings.clips.pooled(settings.window)
        height, width, channels = end.height // end.pool, end.out_width, weight.size(1)
        if settings.next_tile:
            out = _empty_planes(x, settings.next_tile, (clips.slabs(settings.next_tile), height, width), channels)
            next_occupancy = occupancy.new_empty(out.shape[1:4])
        else:
            time = () if settings.collapse else (clips.frames,)
            out = empty(x, (clips.count, channels, *time, height, width), settings.channels_last)
            next_occupancy = absent(x)
        steps = 0 if not settings.keeps_codes else clips.count if settings.collapse else clips.slabs(end.step)
        codes = x.new_empty(steps, height, width, channels, dtype=end.code_dtype)
        reach = torch.empty_like(occupancy, dtype=torch.int8)
        return out, next_occupancy, codes, reach, *_empty_table(occupancy, weight.size(0))

    @staticmethod
    def compute(
        outputs: Sequence[Tensor], x: Tensor, occupancy: Tensor, weight: Tensor, bias: Tensor | None, settings: Layer
    ) -> None:
        from gaitkernels.ops.fpsl import launch

        out, next_occupancy, codes, reach, entries, segments = outputs
        form = FORMS[settings.tile]
        table = _table(entries, segments, x, settings)
        launch.fill_table(table, occupancy, form, reach)
        y = _empty_planes(x, settings.tile, occupancy.shape, weight.size(1))
        launch.convolve(x, weight, y, table, form)
        if settings.lengths is not None and not settings.next_tile and not settings.collapse:
            out.zero_()
        launch.finish(y, reach, bias, out, present(next_occupancy), present(codes), settings)

    @staticmethod
    def keep(
        outputs: Sequence[Tensor], x: Tensor, occupancy: Tensor, weight: Tensor, bias: Tensor | None, settings: Layer
    ) -> Sequence[Tensor | None]:
        return x if settings.weight_grad else None, occupancy, weight, bias, *outputs[2:]

    @staticmethod
    def backward(
        grad: Tensor, kept: list[Tensor], needed: Sequence[bool], settings: Layer, twin_grad: Tensor | None = None
    ) -> Sequence[Tensor | None]:
        occupancy, weight, bias, codes, reach, entries, segments = kept[1:]
        dy, d_bias = FinishBackward.apply(grad, twin_grad, reach, codes, bias, settings)
        # Popping the input frees it before its gradient, which is as large, is allocated.
        d_weight = WeightGrad.apply(kept.pop(0), dy, weight, entries, segments, settings)[0] if needed[2] else None
        dx = InputGrad.apply(dy, occupancy, weight, settings)[0] if needed[0] else None
        return dx, None, d_weight, d_bias if settings.bias_grad else None


class FinishBackward(Operator, name="finish_planes_backward"):
    @staticmethod
    def allocate(
        grad: Tensor, twin_grad: Tensor | None, reach: Tensor, codes: Tensor, bias: Tensor | None, settings: Layer
    ) -> tuple[Tensor, ...]:
        dy = _empty_planes(grad, settings.tile, reach.shape, codes.size(3))
        return dy, torch.empty_like(bias) if bias is not None and settings.bias_grad else absent(grad)

    @staticmethod
    def compute(
        outputs: Sequence[Tensor],
        grad: Tensor,
        twin_grad: Tensor | None,
        reach: Tensor,
        codes: Tensor,
        bias: Tensor | None,
        settings: Layer,
    ) -> None:
        from gaitkernels.ops.fpsl import launch

        dy, d_bias = outputs
        pixel_sums = d_bias.new_empty(settings.clip_count, *dy.shape[2:]) if settings.bias_grad else None
        launch.finish_backward(
            grad, twin_grad, reach, present(codes), dy, pixel_sums, settings, has_bias=bias is not None
        )
        if pixel_sums is not None:
            torch.sum(pixel_sums, (0, 2), out=d_bias)


class WeightGrad(Operator, name="convolve_weights_backward"):
    @staticmethod
    def allocate(
        x: Tensor, dy: Tensor, weight: Tensor, entries: Tensor, segments: Tensor, settings: Layer
    ) -> tuple[Tensor, ...]:
        return (weight.new_empty(weight.shape),)

    @staticmethod
    def compute(
        outputs: Sequence[Tensor],
        x: Tensor,
        dy: Tensor,
        weight: Tensor,
        entries: Tensor,
        segments: Tensor,
        settings: Layer,
    ) -> None:
        from gaitkernels.ops.fpsl import launch

        launch.weight_grad(x, dy, outputs[0], _table(entries, segments, x, settings), FORMS[settings.tile])


class InputGrad(Operator, name="convolve_planes_backward"):
    @staticmethod
    def allocate(dy: Tensor, occupancy: Tensor, weight: Tensor, settings: Layer) -> tuple[Tensor, ...]:
        return (_empty_planes(dy, settings.tile, occupancy.shape, weight.size(2)),)

    @staticmethod
    def compute(outputs: Sequence[Tensor], dy: Tensor, occupancy: Tensor, weight: Tensor, settings: Layer) -> None:
        from gaitkernels.ops.fpsl import launch

        table, form = _table(*_empty_table(occupancy, weight.size(0)), dy, settings), FORMS[settings.tile]
        launch.fill_table(table, occupancy, form, None, settings.dense_grad)
        launch.convolve(dy, weight, outputs[0], table, form, transpose=True)


def to_planes(x: Tensor, tile: int, lengths: list[int] | None = None) -> Planes:
    values, occupancy = ToPlanes.apply(x, Entry(x.size(0), x.size(2), lengths, tile, is_channels_last(x)))
    clips = Clips(x.size(0), x.size(2) if lengths is None else max(lengths), lengths)
    return Planes(values, occupancy, clips, tile, dense_grad=needs_grad(x), twin=values)


def convolve(
    x: Planes,
    weight: Tensor,
    bias: Tensor | None,
    heights: list[int],
    negative_slope: float | None,
    *,
    window: int = 1,
    pool: int = 1,
    next_tile: int = 0,
    collapse: bool = False,
    channels_last: bool = True,
    forked: bool = False,
) -> Planes:
    """One `Layer`. The weights keep their own dtype, so under autocast they are rounded once, after their transform."""
    if bias is not None:
        rows = [strip.expand(height, -1) for strip, height in zip(bias.float().expand(len(heights), -1), heights)]
        bias = torch.cat(rows)
    layer = Layer(
        *x.clips, heights, x.tile, negative_slope, window, pool, next_tile, collapse, channels_last,
        x.dense_grad, needs_grad(x.values), needs_grad(weight), needs_grad(bias),
    )  # fmt: skip
    out, occupancy, *_, last = Convolve.apply(x.values, x.occupancy, weight, bias, layer, forked=forked)
    return Planes(out, occupancy, x.clips.pooled(window), next_tile, x.dense_grad, last if forked else out)
