"""FPSL on a CPU, with any LMA that follows it: Winograd along time around `conv2d`, one patch at a time."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gaitkernels.ops.fpsl.patches import ALL, Index, Patch, find_occupied, patches, reached
from gaitkernels.ops.fpsl.transforms import Transforms, whole_tiles
from gaitkernels.ops.fpsl.winograd import F5
from gaitkernels.ops.lma.portable import pool_frames, window_max
from gaitkernels.ops.registry import Operator, needs_grad
from gaitkernels.ops.tensors import absent, empty, is_channels_last, present


class Settings(NamedTuple):
    heights: list[int]
    negative_slope: float | None
    window: int
    channels_last: bool
    input_grad: bool
    weight_grad: bool
    bias_grad: bool


def _groups(weight: Tensor, heights: list[int]) -> Iterator[tuple[int, list[slice]]]:
    """Each filter's number, and the rows of the strips that use it."""
    strips = [slice(*ends) for ends in pairwise(accumulate(heights, initial=0))]
    return enumerate([strips] if len(weight) == 1 else [[strip] for strip in strips])


def _input_planes(x: Tensor, patch: Patch, transforms: Transforms) -> Tensor:
    clips, frames, height, width = patch.shape
    padded = transforms.zero_frames(x, clips, x.size(1), whole_tiles(frames) + 2, height + 2 * patch.halo, width)
    source, within = patch.source(x.size(2), patch.halo)
    padded[within] = x[source]
    return transforms.input(padded)


def _convolve(x: Tensor, occupied: np.ndarray, filters: Tensor, patch: Patch, transforms: Transforms) -> Tensor:
    planes = F.conv2d(_input_planes(x, patch, transforms), filters, padding=(1 - patch.halo, 1), groups=F5.planes)
    frames, is_reached = transforms.output(planes, patch.shape[0])[:, :, : patch.shape[1]], reached(occupied, patch)
    # Winograd leaves rounding noise in place of an exact zero, and LeakyReLU's gradient would take its sign.
    return frames if is_reached.all() else frames.mul_(torch.from_numpy(is_reached).to(x.dtype))


def _pool(frames: Tensor, window: int) -> list[Tensor]:
    """The maximum of each window, and its place there."""
    clips, channels, _, height, width = frames.shape
    pooled = pool_frames(frames.movedim(1, -1).reshape(-1, window, height * width * channels), window, window)
    return [each.view(clips, -1, height, width, channels).movedim(-1, 1) for each in pooled]


class PortableFPSL(Operator, name="portable_fpsl"):
    @staticmethod
    def allocate(
        x: Tensor, weight: Tensor, bias: Tensor | None, wanted: Tensor | None, settings: Settings
    ) -> tuple[Tensor, ...]:
        shape, layout = (x.size(0), weight.size(1), x.size(2) // settings.window, *x.shape[3:]), settings.channels_last
        trains = settings.input_grad or settings.weight_grad or settings.bias_grad
        return (
            empty(x, shape, layout),
            empty(x, shape, layout, torch.bool) if trains and settings.negative_slope is not None else absent(x),
            empty(x, shape, layout, torch.uint8) if trains and settings.window > 1 else absent(x),
            x.new_empty(x.size(0), 1, *x.shape[2:], dtype=torch.bool),
        )

    @staticmethod
    def compute(
        outputs: Sequence[Tensor],
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        wanted: Tensor | None,
        settings: Settings,
    ) -> None:
        y, positive, winners, occupied = outputs
        find_occupied(x, occupied)
        y.zero_()
        winners.zero_()
        transforms, window = Transforms(settings.channels_last), settings.window
        for group, strips in _groups(weight, settings.heights):
            filters = transforms.filters(weight[group])
            for patch in patches(occupied.numpy(), strips, max(weight.shape[1:3]), F5.tile, window):
                frames, index = _convolve(x, occupied.numpy(), filters, patch, transforms), patch.pooled(window)
                if winners.numel():
                    y[index], winners[index] = _pool(frames, window)
                else:
                    y[index] = frames if window == 1 else window_max(frames, window, window)
            if bias is not None:
                y[:, :, :, strips[0].start : strips[-1].stop].add_(bias[group, :, None, None, None])
        if present(positive) is not None:
            np.greater(y.numpy(), 0, out=positive.numpy())
        if settings.negative_slope is not None:
            F.leaky_relu_(y, settings.negative_slope)

    @staticmethod
    def keep(
        outputs: Sequence[Tensor],
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        wanted: Tensor | None,
        settings: Settings,
    ) -> Sequence[Tensor | None]:
        _, positive, winners, occupied = outputs
        return x, weight, positive, winners, wanted if settings.input_grad else occupied

    @staticmethod
    def backward(
        grad: Tensor, kept: Sequence[Tensor], needed: Sequence[bool], settings: Settings
    ) -> Sequence[Tensor | None]:
        grads = PortableFPSLBackward.apply(grad, *kept, settings)
        return [grad if is_needed else None for grad, is_needed in zip(grads, needed)] + [None]


def _before_activation(grad: Tensor, positive: Tensor, index: Index, slope: float | None) -> Tensor:
    if slope is None:
        return grad[index]
    return torch.ops.aten.leaky_relu_backward(
        grad[index], positive[index].view(torch.uint8).to(grad.dtype), slope, False
    )


def _output_grad_planes(grad: Tensor, positive: Tensor, winners: Tensor, patch: Patch, settings: Settings) -> Tensor:
    (clips, frames, height, width), index = patch.shape, patch.pooled(settings.window)
    transforms, pooled = (
        Transforms(settings.channels_last),
        _before_activation(grad, positive, index, settings.negative_slope),
    )
    if settings.window == 1 and frames == whole_tiles(frames):
        return transforms.output_grad(pooled)
    padded = transforms.zero_frames(grad, clips, grad.size(1), whole_tiles(frames), height, width)
    if settings.window == 1:
        padded[:, :, :frames] = pooled
    else:
        windows = padded[:, :, :frames].movedim(1, -1).unflatten(1, (-1, settings.window))
        windows.scatter_(2, winners[index].movedim(1, -1)[:, :, None].long(), pooled.movedim(1, -1)[:, :, None])
    return transforms.output_grad(padded)


class PortableFPSLBackward(Operator, name="portable_fpsl_backward"):
    @staticmethod
    def allocate(
        grad: Tensor,
        x: Tensor,
        weight: Tensor,
        positive: Tensor,
        winners: Tensor,
        wanted: Tensor | None,
        settings: Settings,
    ) -> tuple[Tensor, ...]:
        return (
            empty(x, x.shape, is_channels_last(x)) if settings.input_grad else absent(x),
            weight.new_empty(weight.shape) if settings.weight_grad else absent(x),
            weight.new_empty(weight.shape[:2]) if settings.bias_grad else absent(x),
        )

    @staticmethod
    @torch.autocast("cpu", enabled=False)
    def compute(
        outputs: Sequence[Tensor], grad: Tensor, x: Tensor, weight: Tensor,
        positive: Tensor, winners: Tensor, wanted: Tensor | None, settings: Settings,
    ) -> None:  # fmt: skip
        dx, d_weight, d_bias = outputs
        dx.zero_()
        covered = np.ones((len(x), 1, *x.shape[2:]), bool) if wanted is None else wanted.numpy()
        transforms, which = Transforms(settings.channels_last), [settings.input_grad, settings.weight_grad, False]
        for group, strips in _groups(weight, settings.heights):
            if settings.bias_grad:
                rows = ALL, ALL, ALL, slice(strips[0].start, strips[-1].stop)
                d_bias[group] = _before_activation(grad, positive, rows, settings.negative_slope).sum((0, 2, 3, 4))
            filters = transforms.filters(weight[group])
            d_filters = torch.zeros_like(filters)
            for patch in (
                patches(covered, strips, max(weight.shape[1:3]), F5.tile, settings.window) if any(which) else ()
            ):
                d_planes, d_patch_filters, _ = torch.ops.aten.convolution_backward(
                    _output_grad_planes(grad, positive, winners, patch, settings), _input_planes(x, patch, transforms),
                    filters, None, [1, 1], [1 - patch.halo, 1], [1, 1], False, [0, 0], F5.planes, which,
                )  # fmt: skip
                if settings.input_grad:
                    source, within = patch.source(x.size(2), patch.halo)
                    dx[source].add_(transforms.input_grad(d_planes, patch.shape[0])[within])
                if settings.weight_grad:
                    d_filters += d_patch_filters
            if settings.weight_grad:
                d_weight[group] = transforms.filters_grad(d_filters)


def portable_fpsl(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    heights: list[int],
    negative_slope: float | None,
    window: int,
    channels_last: bool,
    wanted: Tensor | None,
) -> Tensor:
    """With `wanted`, a mask `[N, 1, D, H, W]` that covers all non-zero `x`, the gradient of `x` is right only there."""
    settings = Settings(heights, negative_slope, window, channels_last, *map(needs_grad, (x, weight, bias)))
    return PortableFPSL.apply(x, weight, bias, wanted, settings)[0]
