"""FPSL on a CPU: Winograd along time as two small matrix products around `conv2d`, one patch at a time."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gaitkernels.ops.fpsl.patches import Patch, occupancy, patches, reached
from gaitkernels.ops.fpsl.winograd import F5
from gaitkernels.ops.registry import Operator, needs_grad
from gaitkernels.ops.tensors import absent, cdiv, empty, is_channels_last

TILE = F5.tile


class Settings(NamedTuple):
    heights: list[int]
    negative_slope: float | None
    channels_last: bool
    dense_grad: bool
    input_grad: bool
    weight_grad: bool
    bias_grad: bool


def _pixels(x: Tensor) -> Tensor:
    """`[N, C, D, H, W]` viewed as `[N, D, H, W, C]`."""
    return x.permute(0, 2, 3, 4, 1)


def _mix(matrix: np.ndarray, tiles: Tensor) -> Tensor:
    """Apply a Winograd matrix along the second axis."""
    return (torch.from_numpy(matrix).to(tiles.dtype) @ tiles.flatten(2)).unflatten(2, tiles.shape[2:])


def _images(planes: Tensor) -> Sequence[Tensor]:
    """`[slabs, plane, H, W, C]` as one channels-last batch for each plane."""
    return planes.permute(1, 0, 4, 2, 3).unbind()


def _planes(images: Sequence[Tensor]) -> Tensor:
    return torch.stack([image.permute(0, 2, 3, 1) for image in images], 1)


def _plane_filters(filters: Tensor) -> Sequence[Tensor]:
    return _images(_mix(F5.weight, filters.permute(2, 0, 3, 4, 1)[None])[0].transpose(0, 1))


def _tiles(patch: Patch) -> int:
    return cdiv(patch.frames.stop - patch.frames.start, TILE)


def _input_planes(x: Tensor, patch: Patch) -> Tensor:
    source, (_, times, rows) = patch.source(x.size(1))
    height = patch.rows.stop - patch.rows.start + 2 * patch.halo
    window = F.pad(x[source], (0, 0, 0, 0, rows.start, height - rows.stop, times.start, _tiles(patch) * TILE + 2 - times.stop))
    return _mix(F5.input, window.contiguous().unfold(1, F5.planes, TILE).movedim(-1, 2).flatten(0, 1))


def _add_input_grad(dx: Tensor, d_planes: Tensor, patch: Patch) -> None:
    """The transpose of `_input_planes`: each window overlaps the next by two frames."""
    windows = _mix(F5.input.T, d_planes).unflatten(0, (-1, _tiles(patch)))
    frames = windows.new_zeros(len(windows), _tiles(patch) + 1, TILE, *windows.shape[3:])
    frames[:, :-1] = windows[:, :, :TILE]
    frames[:, 1:, :2].add_(windows[:, :, TILE:])
    source, within = patch.source(dx.size(1))
    dx[source].add_(frames.flatten(1, 2)[within])


def _groups(weight: Tensor, heights: list[int]) -> Iterator[tuple[int, list[slice]]]:
    """Each filter's number, and the rows of the strips that use it."""
    strips = [slice(*ends) for ends in pairwise(accumulate(heights, initial=0))]
    return enumerate([strips] if len(weight) == 1 else [[strip] for strip in strips])


class PortableFPSL(Operator, name="portable_fpsl"):
    @staticmethod
    def allocate(x: Tensor, weight: Tensor, bias: Tensor | None, settings: Settings) -> tuple[Tensor, ...]:
        shape = (x.size(0), weight.size(1), *x.shape[2:])
        keeps_signs = settings.negative_slope is not None and (settings.input_grad or settings.weight_grad or settings.bias_grad)
        positive = empty(x, shape, settings.channels_last, torch.bool) if keeps_signs else absent(x)
        return empty(x, shape, settings.channels_last), positive, x.new_empty(x.size(0), *x.shape[2:], dtype=torch.bool)

    @staticmethod
    def compute(outputs: Sequence[Tensor], x: Tensor, weight: Tensor, bias: Tensor | None, settings: Settings) -> None:
        y, positive, kept_occupancy = outputs
        occupied = kept_occupancy.numpy()
        occupied[:] = occupancy(x)
        source, target = _pixels(x), _pixels(y.zero_())
        for group, strips in _groups(weight, settings.heights):
            filters = _plane_filters(weight[group])
            for strip in strips:
                for patch in patches(occupied, strip, max(weight.shape[1:3]), TILE):
                    images = _images(_input_planes(source, patch))
                    planes = _planes([F.conv2d(*pair, padding=(1 - patch.halo, 1)) for pair in zip(images, filters)])
                    is_reached = reached(occupied, patch)
                    frames = _mix(F5.output, planes).view(len(is_reached), -1, *planes.shape[2:])[:, : is_reached.shape[1]]
                    # Winograd leaves rounding noise in place of an exact zero, and LeakyReLU's gradient would take its sign.
                    torch.mul(frames, torch.from_numpy(is_reached)[..., None].to(y.dtype), out=target[patch.index])
                if bias is not None:
                    target[:, :, strip] += bias[group]
        if positive.numel():
            np.greater(y.numpy(), 0, out=positive.numpy())
        if settings.negative_slope is not None:
            F.leaky_relu_(y, settings.negative_slope)

    @staticmethod
    def keep(outputs: Sequence[Tensor], x: Tensor, weight: Tensor, bias: Tensor | None, settings: Settings) -> Sequence[Tensor]:
        return x, weight, *outputs[1:]

    @staticmethod
    def backward(grad: Tensor, kept: Sequence[Tensor], needed: Sequence[bool], settings: Settings) -> Sequence[Tensor | None]:
        grads = PortableFPSLBackward.apply(grad, *kept, settings)
        return [grad if is_needed else None for grad, is_needed in zip(grads, needed)]


def _before_activation(grad: Tensor, positive: Tensor, index: tuple[slice, ...], slope: float | None) -> Tensor:
    grad = _pixels(grad)[index]
    if slope is None:
        return grad
    signs = _pixels(positive)[index].view(torch.uint8).to(grad.dtype)
    return torch.ops.aten.leaky_relu_backward(grad, signs, slope, False)


class PortableFPSLBackward(Operator, name="portable_fpsl_backward"):
    @staticmethod
    def allocate(
        grad: Tensor, x: Tensor, weight: Tensor, positive: Tensor, occupied: Tensor, settings: Settings
    ) -> tuple[Tensor, ...]:
        return (
            empty(x, x.shape, is_channels_last(x)) if settings.input_grad else absent(x),
            weight.new_empty(weight.shape) if settings.weight_grad else absent(x),
            weight.new_empty(weight.shape[:2]) if settings.bias_grad else absent(x),
        )

    @staticmethod
    @torch.autocast("cpu", enabled=False)
    def compute(
        outputs: Sequence[Tensor], grad: Tensor, x: Tensor, weight: Tensor, positive: Tensor, occupied: Tensor, settings: Settings
    ) -> None:
        dx, d_weight, d_bias = (output.zero_() for output in outputs)
        wanted = np.ones(occupied.shape, bool) if settings.dense_grad else occupied.numpy()
        which = [settings.input_grad, settings.weight_grad, False]
        for group, strips in _groups(weight, settings.heights):
            filters = _plane_filters(weight[group])
            d_filters = [torch.zeros_like(plane) for plane in filters]
            for strip in strips:
                if settings.bias_grad:
                    whole_strip = (slice(None), slice(None), strip)
                    d_bias[group] += _before_activation(grad, positive, whole_strip, settings.negative_slope).sum((0, 1, 2, 3))
                for patch in patches(wanted, strip, max(weight.shape[1:3]), TILE) if any(which) else ():
                    frames = _before_activation(grad, positive, patch.index, settings.negative_slope)
                    if frames.size(1) % TILE:
                        frames = F.pad(frames, (0, 0, 0, 0, 0, 0, 0, -frames.size(1) % TILE))
                    d_images = _images(_mix(F5.output.T, frames.reshape(-1, TILE, *frames.shape[2:])))
                    options = (None, [1, 1], [1 - patch.halo, 1], [1, 1], False, [0, 0], 1, which)
                    grads = [
                        torch.ops.aten.convolution_backward(*triple, *options)
                        for triple in zip(d_images, _images(_input_planes(_pixels(x), patch)), filters)
                    ]
                    if settings.input_grad:
                        _add_input_grad(_pixels(dx), _planes([plane[0] for plane in grads]), patch)
                    if settings.weight_grad:
                        torch._foreach_add_(d_filters, [plane[1] for plane in grads])
            if settings.weight_grad:
                d_weight[group] = _mix(F5.weight.T, _planes(d_filters)).permute(0, 4, 1, 2, 3)


def portable_fpsl(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    heights: list[int],
    negative_slope: float | None,
    *,
    channels_last: bool,
    dense_grad: bool,
) -> Tensor:
    """Without `dense_grad`, the gradient of `x` is right only where `x` is not background."""
    settings = Settings(heights, negative_slope, channels_last, dense_grad, *map(needs_grad, (x, weight, bias)))
    return PortableFPSL.apply(x, weight, bias, settings)[0]
