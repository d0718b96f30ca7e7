"""LMA and the maximum over frames: one operator, whose window is a few frames or the whole clip."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gaitkernels import reference
from gaitkernels.ops import dispatch
from gaitkernels.ops.lma import portable
from gaitkernels.ops.registry import Operator, needs_grad
from gaitkernels.ops.tensors import absent, dense, empty, is_channels_last, present
from gaitkernels.reference.checks import Lengths, check_features, clip_lengths
from gaitkernels.reference.lma import check_window

# Below this many values, PyTorch's kernel is done before a Triton launch has left the host.
GPU_VALUES = 2**22


class Settings(NamedTuple):
    window: int  # 0 for the whole clip
    frames: int
    lengths: list[int] | None
    channels_last: bool
    input_grad: bool


class WindowMax(Operator, name="window_max"):
    @staticmethod
    def allocate(x: Tensor, settings: Settings) -> tuple[Tensor, ...]:
        shape = (*x.shape[:2], settings.frames // settings.window if settings.window else 1, *x.shape[3:])
        index = torch.uint8 if 0 < settings.window <= 256 else torch.int32
        winners = empty(x, shape, settings.channels_last, index) if settings.input_grad else absent(x)
        return empty(x, shape, settings.channels_last), winners

    @staticmethod
    def compute(outputs: Sequence[Tensor], x: Tensor, settings: Settings) -> None:
        from gaitkernels.ops.lma import launch

        launch.forward(x, outputs[0], present(outputs[1]), settings.window, settings.lengths)

    @staticmethod
    def keep(outputs: Sequence[Tensor], x: Tensor, settings: Settings) -> Sequence[Tensor]:
        return outputs[1:]

    @staticmethod
    def backward(grad: Tensor, kept: Sequence[Tensor], needed: Sequence[bool], settings: Settings) -> Sequence[Tensor]:
        return WindowMaxBackward.apply(grad, *kept, settings)


class WindowMaxBackward(Operator, name="window_max_backward"):
    @staticmethod
    def allocate(dy: Tensor, winners: Tensor, settings: Settings) -> tuple[Tensor, ...]:
        return (empty(dy, (*dy.shape[:2], settings.frames, *dy.shape[3:]), settings.channels_last),)

    @staticmethod
    def compute(outputs: Sequence[Tensor], dy: Tensor, winners: Tensor, settings: Settings) -> None:
        from gaitkernels.ops.lma import launch

        launch.backward(dense(dy, settings.channels_last), winners, outputs[0], settings.window)


def _window_max(name: str, x: Tensor, window: int, lengths: list[int] | None) -> Tensor | None:
    """The result from the kernels or the CPU path, or None where the reference is as fast."""
    faster = x.is_cuda and (lengths is not None or x.numel() >= GPU_VALUES)
    if dispatch.use_kernels(name, dispatch.triton_obstacle(x.device, x.dtype), faster=faster) and x.numel() > 0:
        return WindowMax.apply(x, Settings(window, x.size(2), lengths, is_channels_last(x), needs_grad(x)))[0]
    # A compiler vectorises the reference itself, and would fix the clip length in this path.
    if x.is_cpu and lengths is None and x.numel() > 0 and not torch.compiler.is_compiling():
        return portable.window_max(x, window or x.size(2), window or x.size(2))
    return None


def lma(x: Tensor, window: int = 3) -> Tensor:
    """`[N, C, D, H, W]` to `[N, C, D // window, H, W]`: the maximum over each `window` frames."""
    check_features(x, "N C D H W")
    check_window(window, x.size(2))
    y = _window_max("LMA", x, int(window), None)
    return reference.lma(x, window) if y is None else y


def frame_max(x: Tensor, lengths: Lengths = None) -> Tensor:
    """`[N, C, D, H, W]` to `[N, C, H, W]`: the maximum over each clip's frames, ignoring those past its length."""
    check_features(x, "N C D H W")
    y = _window_max("frame_max", x, 0, clip_lengths(lengths, x.size(0), x.size(2)))
    return reference.frame_max(x, lengths) if y is None else y.squeeze(2)
