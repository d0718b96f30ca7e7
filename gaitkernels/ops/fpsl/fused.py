"""The differentiable pieces that fused convolutions are chained from: `to_planes` or `stem`, then `convolve`."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gaitkernels.ops.fpsl.layer import Clips, Layer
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
    return allocate((FORMS[int(tile)].planes, slabs, height, width, channels))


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
        from gaitkernels.ops.fpsl import passes

        planes, occupancy = outputs
        passes.frames_to_planes(x, planes, occupancy, settings.clips, FORMS[settings.tile])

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
        from gaitkernels.ops.fpsl import passes

        passes.frames_to_planes_backward(d_planes, outputs[0], settings.clips, FORMS[settings.tile])


def _layer_outputs(x: Tensor, height: int, width: int, channels: int, layer: Layer) -> tuple[Tensor, ...]:
    """A layer's result, its occupancy, and what the backward pass needs: the codes and the reach."""
    end, clips, image = layer.ending(), layer.clips, (height // layer.pool, width // layer.pool)
    reach, clips = x.new_empty((clips.slabs(layer.tile), height, width), dtype=torch.int8), clips.pooled(layer.window)
    if layer.next_tile:
        images = (clips.slabs(layer.next_tile), *image)
        out, occupancy = _empty_planes(x, layer.next_tile, images, channels), x.new_empty(images, dtype=torch.int16)
    else:
        time = () if layer.collapse else (clips.frames,)
        out, occupancy = empty(x, (clips.count, channels, *time, *image), layer.channels_last), absent(x)
    steps = 0 if not layer.keeps_codes else clips.count if layer.collapse else clips.slabs(end.step)
    return out, occupancy, x.new_empty((steps, *image, channels), dtype=end.code_dtype), reach


class Stem(Operator, name="stem"):
    """Clips `[N, 1, D, H, W]` that need no gradient, straight to the second layer's planes."""

    @staticmethod
    def allocate(x: Tensor, weight: Tensor, settings: Layer) -> tuple[Tensor, ...]:
        return _layer_outputs(x, x.size(3), x.size(4), weight.size(1), settings)

    @staticmethod
    def compute(outputs: Sequence[Tensor], x: Tensor, weight: Tensor, settings: Layer) -> None:
        from gaitkernels.ops.fpsl import passes

        (out, occupancy, codes, reach), x = outputs, x.contiguous()
        passes.stem_reach(x, reach, settings)
        passes.finish(x, weight.contiguous(), reach, None, out, occupancy, present(codes), settings)

    @staticmethod
    def keep(outputs: Sequence[Tensor], x: Tensor, weight: Tensor, settings: Layer) -> Sequence[Tensor]:
        return x, weight, *outputs[2:]

    @staticmethod
    def backward(
        grad: Tensor, kept: list[Tensor], needed: Sequence[bool], settings: Layer, twin_grad: Tensor | None = None
    ) -> Sequence[Tensor | None]:
        return None, *StemBackward.apply(grad, twin_grad, *kept, settings)


class StemBackward(Operator, name="stem_backward"):
    @staticmethod
    def allocate(
        grad: Tensor, twin_grad: Tensor | None, x: Tensor, weight: Tensor, codes: Tensor, reach: Tensor, settings: Layer
    ) -> tuple[Tensor, ...]:
        return (weight.new_empty(weight.shape),)

    @staticmethod
    def compute(
        outputs: Sequence[Tensor], grad: Tensor, twin_grad: Tensor | None, x: Tensor, weight: Tensor, codes: Tensor,
        reach: Tensor, settings: Layer,
    ) -> None:  # fmt: skip
        from gaitkernels.ops.fpsl import passes

        passes.finish_backward(
            grad, twin_grad, reach, present(codes), x.contiguous(), outputs[0], None, settings, has_bias=False
        )


class Convolve(Operator, name="convolve_planes"):
    """`bias` is `[H, Co]`, a row for each row of the image."""

    @staticmethod
    def allocate(
        x: Tensor, occupancy: Tensor, weight: Tensor, bias: Tensor | None, settings: Layer
    ) -> tuple[Tensor, ...]:
        return _layer_outputs(x, x.size(2), x.size(3), weight.size(1), settings)

    @staticmethod
    def compute(
        outputs: Sequence[Tensor], x: Tensor, occupancy: Tensor, weight: Tensor, bias: Tensor | None, settings: Layer
    ) -> None:
        from gaitkernels.ops.fpsl import passes, products

        out, next_occupancy, codes, reach = outputs
        y = _empty_planes(x, settings.tile, occupancy.shape, weight.size(1))
        products.convolve(x, occupancy, weight, y, reach, settings)
        if settings.lengths is not None and not settings.next_tile and not settings.collapse:
            out.zero_()
        passes.finish(y, None, reach, bias, out, present(next_occupancy), present(codes), settings)

    @staticmethod
    def keep(
        outputs: Sequence[Tensor], x: Tensor, occupancy: Tensor, weight: Tensor, bias: Tensor | None, settings: Layer
    ) -> Sequence[Tensor | None]:
        return x if settings.weight_grad else None, occupancy, weight, bias, *outputs[2:]

    @staticmethod
    def backward(
        grad: Tensor, kept: list[Tensor], needed: Sequence[bool], settings: Layer, twin_grad: Tensor | None = None
    ) -> Sequence[Tensor | None]:
        occupancy, weight, bias, codes, reach = kept[1:]
        dy, d_bias = FinishBackward.apply(grad, twin_grad, reach, codes, bias, settings)
        # Popping the input frees it before its gradient, which is as large, is allocated.
        d_weight = WeightGrad.apply(kept.pop(0), occupancy, dy, weight, settings)[0] if needed[2] else None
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
        from gaitkernels.ops.fpsl import passes

        dy, d_bias = outputs
        pixel_sums = d_bias.new_empty(settings.clip_count, *dy.shape[2:]) if settings.bias_grad else None
        passes.finish_backward(
            grad, twin_grad, reach, present(codes), None, dy, pixel_sums, settings, has_bias=bias is not None
        )
        if pixel_sums is not None:
            torch.sum(pixel_sums, (0, 2), out=d_bias)


class WeightGrad(Operator, name="convolve_weights_backward"):
    @staticmethod
    def allocate(x: Tensor, occupancy: Tensor, dy: Tensor, weight: Tensor, settings: Layer) -> tuple[Tensor, ...]:
        return (weight.new_empty(weight.shape),)

    @staticmethod
    def compute(
        outputs: Sequence[Tensor], x: Tensor, occupancy: Tensor, dy: Tensor, weight: Tensor, settings: Layer
    ) -> None:
        from gaitkernels.ops.fpsl import products

        products.weight_grad(x, occupancy, dy, outputs[0], settings)


class InputGrad(Operator, name="convolve_planes_backward"):
    @staticmethod
    def allocate(dy: Tensor, occupancy: Tensor, weight: Tensor, settings: Layer) -> tuple[Tensor, ...]:
        return (_empty_planes(dy, settings.tile, occupancy.shape, weight.size(2)),)

    @staticmethod
    def compute(outputs: Sequence[Tensor], dy: Tensor, occupancy: Tensor, weight: Tensor, settings: Layer) -> None:
        from gaitkernels.ops.fpsl import products

        products.convolve(dy, occupancy, weight, outputs[0], None, settings)


def _clips(x: Tensor, lengths: list[int] | None) -> Clips:
    return Clips(x.size(0), x.size(2) if lengths is None else max(lengths), lengths)


def to_planes(x: Tensor, tile: int, lengths: list[int] | None = None) -> Planes:
    values, occupancy = ToPlanes.apply(x, Entry(x.size(0), x.size(2), lengths, tile, is_channels_last(x)))
    return Planes(values, occupancy, _clips(x, lengths), tile, dense_grad=needs_grad(x), twin=values)


def stem(
    x: Tensor, weight: Tensor, negative_slope: float | None, lengths: list[int] | None, next_tile: int, forked: bool
) -> Planes:
    """One strip, with no bias and no pooling, into Winograd planes: see `kernels/stem.py`."""
    layer = Layer(
        x.size(0), x.size(2), lengths, [x.size(3)], next_tile, True, negative_slope, 1, 1, next_tile, False, True,
        dense_grad=False, input_grad=False, weight_grad=needs_grad(weight), bias_grad=False,
    )  # fmt: skip
    out, occupancy, *_, last = Stem.apply(x, weight, layer, forked=forked)
    return Planes(out, occupancy, _clips(x, lengths), next_tile, False, last if forked else out)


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
        *x.clips, heights, x.tile, False, negative_slope, window, pool, next_tile, collapse, channels_last,
        x.dense_grad, needs_grad(x.values), needs_grad(weight), needs_grad(bias),
    )  # fmt: skip
    out, occupancy, *_, last = Convolve.apply(x.values, x.occupancy, weight, bias, layer, forked=forked)
    return Planes(out, occupancy, x.clips.pooled(window), next_tile, x.dense_grad, last if forked else out)
