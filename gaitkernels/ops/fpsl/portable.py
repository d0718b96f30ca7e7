"""FPSL on a CPU, with any LMA that follows it: Winograd along time around `conv2d`, one patch at a time."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gaitkernels.ops.fpsl.patches import ALL, Index, Patch, find_occupied, patches, reached
from gaitkernels.ops.fpsl.transforms import Winograd
from gaitkernels.ops.fpsl.winograd import F5
from gaitkernels.ops.lma.portable import window_max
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


def _input(x: Tensor, patch: Patch, winograd: Winograd) -> Tensor:
    """What a patch reads, among zeros."""
    padded = winograd.empty(x, patch.shape, margin=1, halo=patch.halo)
    source, within = patch.source(x.size(2), patch.halo)
    padded[within] = x[source]
    for axis, span in enumerate(within[2:], 2):
        for border in padded.tensor_split((span.start, span.stop), axis)[::2]:
            border.zero_()
    return padded


def _convolve(x: Tensor, occupied: np.ndarray, filters: Tensor, patch: Patch, winograd: Winograd) -> Tensor:
    frames = winograd.forward(_input(x, patch, winograd), filters, patch.halo)[:, :, : patch.shape[1]]
    is_reached = reached(occupied, patch)
    # Winograd leaves rounding noise in place of an exact zero, and LeakyReLU's gradient would take its sign.
    return frames if is_reached.all() else frames.mul_(torch.from_numpy(is_reached).to(x.dtype))


def _pool(frames: Tensor, window: int) -> list[Tensor]:
    """The maximum of each window, and its place there."""
    clips, channels, _, height, width = frames.shape
    windows = frames.movedim(1, -1).reshape(-1, window, 1, height * width * channels).movedim(3, 1)
    pooled = F.max_pool2d(windows, (window, 1), return_indices=True)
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
        if not occupied.numpy().all():
            y.zero_()
            winners.zero_()
        winograd, window = Winograd(settings.channels_last), settings.window
        for group, strips in _groups(weight, settings.heights):
            filters = winograd.filters(weight[group])
            for patch in patches(occupied.numpy(), strips, max(weight.shape[1:3]), F5.tile, window):
                frames, index = _convolve(x, occupied.numpy(), filters, patch, winograd), patch.pooled(window)
                if winners.numel():
                    y[index], winners[index] = _pool(frames, window)
                else:
                    y[index] = frames if window == 1 else window_max(frames, window, window)
            if bias is not None:
                y[:, :, :, strips[0].start : strips[-1].stop].add_(bias[group, :, None, None, None])
        if present(positive) is not None:
            np.greater(y.numpy(), 0, out=positive.numpy())  # several times faster than torch.gt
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


def _output_grad(
    grad: Tensor, positive: Tensor, winners: Tensor, patch: Patch, winograd: Winograd, settings: Settings
) -> Tensor:
    """The gradient of a patch's convolution, in whole tiles."""
    frames, index = patch.shape[1], patch.pooled(settings.window)
    pooled = _before_activation(grad, positive, index, settings.negative_slope)
    if settings.window == 1 and frames % F5.tile == 0:
        return pooled
    padded = winograd.empty(grad, patch.shape).zero_()
    if settings.window == 1:
        padded[:, :, :frames] = pooled
    else:
        windows = padded[:, :, :frames].movedim(1, -1).unflatten(1, (-1, settings.window))
        windows.scatter_(2, winners[index].movedim(1, -1)[:, :, None].long(), pooled.movedim(1, -1)[:, :, None])
    return padded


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
        winograd, needed = Winograd(settings.channels_last), [settings.input_grad, settings.weight_grad]
        for group, strips in _groups(weight, settings.heights):
            if settings.bias_grad:
                rows = ALL, ALL, ALL, slice(strips[0].start, strips[-1].stop)
                d_bias[group] = _before_activation(grad, positive, rows, settings.negative_slope).sum((0, 2, 3, 4))
            if not any(needed):
                continue
            filters = winograd.filters(weight[group])
            d_filters = torch.zeros_like(filters)
            for patch in patches(covered, strips, max(weight.shape[1:3]), F5.tile, settings.window):
                dy = _output_grad(grad, positive, winners, patch, winograd, settings)
                d_input, d_part = winograd.backward(dy, _input(x, patch, winograd), filters, patch.halo, needed)
                if settings.input_grad:
                    source, within = patch.source(x.size(2), patch.halo)
                    dx[source].add_(d_input[within])
                if settings.weight_grad:
                    d_filters += d_part
            if settings.weight_grad:
                d_weight[group] = winograd.weight_grad(d_filters)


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
