"""The maximum over windows of frames with any stride and padding, such as HSTL's windows of 5 at every third frame."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from gaitkernels.ops import dispatch
from gaitkernels.ops.lma import GPU_VALUES, lma, portable
from gaitkernels.ops.registry import Operator, needs_grad
from gaitkernels.ops.tensors import absent, dense, empty, is_channels_last, present

# The kernels unroll a window.
MAX_WINDOW = 16


class Settings(NamedTuple):
    window: int
    stride: int
    padding: int
    frames: int
    channels_last: bool
    input_grad: bool


class SlidingMax(Operator, name="sliding_max"):
    @staticmethod
    def allocate(x: Tensor, settings: Settings) -> tuple[Tensor, ...]:
        windows = (settings.frames + 2 * settings.padding - settings.window) // settings.stride + 1
        shape = (*x.shape[:2], windows, *x.shape[3:])
        winners = empty(x, shape, settings.channels_last, torch.uint8) if settings.input_grad else absent(x)
        return empty(x, shape, settings.channels_last), winners

    @staticmethod
    def compute(outputs: Sequence[Tensor], x: Tensor, settings: Settings) -> None:
        from gaitkernels.ops.temporal_max import kernels

        x = dense(x.detach(), settings.channels_last)
        kernels.launch(kernels.sliding_max, x, outputs[0], present(outputs[1]), *settings[:3])

    @staticmethod
    def keep(outputs: Sequence[Tensor], x: Tensor, settings: Settings) -> Sequence[Tensor]:
        return outputs[1:]

    @staticmethod
    def backward(grad: Tensor, kept: Sequence[Tensor], needed: Sequence[bool], settings: Settings) -> Sequence[Tensor]:
        return SlidingMaxBackward.apply(grad, *kept, settings)


class SlidingMaxBackward(Operator, name="sliding_max_backward"):
    @staticmethod
    def allocate(dy: Tensor, winners: Tensor, settings: Settings) -> tuple[Tensor, ...]:
        return (empty(dy, (*dy.shape[:2], settings.frames, *dy.shape[3:]), settings.channels_last),)

    @staticmethod
    def compute(outputs: Sequence[Tensor], dy: Tensor, winners: Tensor, settings: Settings) -> None:
        from gaitkernels.ops.temporal_max import kernels

        dy = dense(dy.detach(), settings.channels_last)
        kernels.launch(kernels.sliding_max_backward, outputs[0], dy, winners, *settings[:3])


def temporal_max(x: Tensor, window: int, stride: int, padding: int) -> Tensor:
    """`max_pool3d` along the time axis of `[N, C, D, H, W]`, in the dtype and layout of `x`."""
    if stride == window and padding == 0:
        return lma(x, window)
    obstacle = dispatch.triton_obstacle(x.device, x.dtype)
    if window > MAX_WINDOW:
        obstacle = f"overlapping windows may have at most {MAX_WINDOW} frames"
    if dispatch.use_kernels("LMA", obstacle, faster=x.is_cuda and x.numel() >= GPU_VALUES):
        return SlidingMax.apply(x, Settings(window, stride, padding, x.size(2), is_channels_last(x), needs_grad(x)))[0]
    if not x.is_cpu:
        return F.max_pool3d(x, (window, 1, 1), (stride, 1, 1), (padding, 0, 0))
    return portable.window_max(x, window, stride, padding)
