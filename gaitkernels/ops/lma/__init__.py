"""LMA and the maximum over frames: one operator, whose window is a few frames or the whole clip."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from gaitkernels import reference
from gaitkernels.ops import dispatch, tuning
from gaitkernels.ops.lma import portable
from gaitkernels.ops.registry import Operator, needs_grad
from gaitkernels.ops.tensors import absent, dense, empty, is_channels_last, present
from gaitkernels.reference.checks import Lengths, check_features, clip_lengths
from gaitkernels.reference.lma import check_window

# The backward kernel holds a gradient in registers for each window that a frame lies in.
MAX_OVERLAP = 16


class Settings(NamedTuple):
    window: int  # 0 for the whole clip
    stride: int
    padding: int
    frames: int
    lengths: list[int] | None
    channels_last: bool
    input_grad: bool


class WindowMax(Operator, name="window_max"):
    @staticmethod
    def allocate(x: Tensor, settings: Settings) -> tuple[Tensor, ...]:
        spare = settings.frames + 2 * settings.padding - settings.window
        shape = (*x.shape[:2], spare // settings.stride + 1 if settings.window else 1, *x.shape[3:])
        index = torch.uint8 if 0 < settings.window <= 256 else torch.int32
        winners = empty(x, shape, settings.channels_last, index) if settings.input_grad else absent(x)
        return empty(x, shape, settings.channels_last), winners

    @staticmethod
    def compute(outputs: Sequence[Tensor], x: Tensor, settings: Settings) -> None:
        from gaitkernels.ops.lma import launch

        launch.forward(x, outputs[0], present(outputs[1]), settings[:3], settings.lengths)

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

        launch.backward(dense(dy, settings.channels_last), winners, outputs[0], settings[:3])


def _by_kernels(
    name: str, x: Tensor, window: int, stride: int, padding: int, lengths: list[int] | None
) -> Tensor | None:
    """The kernels' result, or None where they do not apply or PyTorch is as fast."""
    obstacle = dispatch.triton_obstacle(x.device, x.dtype)
    if window > MAX_OVERLAP * stride:
        obstacle = f"at most {MAX_OVERLAP} windows may overlap"
    can_run = x.is_cuda and obstacle is None
    faster = can_run and (lengths is not None or x.numel() >= tuning.crossover(x.device, "lma_values"))
    if not dispatch.use_kernels(name, obstacle, faster=faster) or x.numel() == 0:
        return None
    settings = Settings(window, stride, padding, x.size(2), lengths, is_channels_last(x), needs_grad(x))
    return WindowMax.apply(x, settings)[0]


def _suits_cpu_path(x: Tensor) -> bool:
    # A compiler vectorises PyTorch's pooling itself, and would fix the clip length in this path.
    return x.is_cpu and x.numel() > 0 and not torch.compiler.is_compiling()


def temporal_max(x: Tensor, window: int, stride: int, padding: int) -> Tensor:
    """`max_pool3d` along the time axis of `[N, C, D, H, W]`, such as HSTL's windows of 5 at every third frame."""
    if (y := _by_kernels("LMA", x, window, stride, padding, None)) is not None:
        return y
    # On a CPU, channels-last max_pool3d misplaces the gradient of a window of -inf.
    if _suits_cpu_path(x) and (is_channels_last(x) or not dispatch.is_tiny(x)):
        return portable.window_max(x, window, stride, padding)
    if stride == window and padding == 0:
        return reference.lma(x, window)
    return F.max_pool3d(x, (window, 1, 1), (stride, 1, 1), (padding, 0, 0))


def lma(x: Tensor, window: int = 3) -> Tensor:
    """`[N, C, D, H, W]` to `[N, C, D // window, H, W]`: the maximum over each `window` frames."""
    check_features(x, "N C D H W")
    check_window(window, x.size(2))
    return temporal_max(x, int(window), int(window), 0)


def frame_max(x: Tensor, lengths: Lengths = None) -> Tensor:
    """`[N, C, D, H, W]` to `[N, C, H, W]`: the maximum over each clip's frames, ignoring those past its length."""
    check_features(x, "N C D H W")
    lengths = clip_lengths(lengths, x.size(0), x.size(2))
    if (y := _by_kernels("frame_max", x, 0, 0, 0, lengths)) is not None:
        return y.squeeze(2)
    if lengths is None and _suits_cpu_path(x) and not dispatch.is_tiny(x):
        return portable.window_max(x, x.size(2), x.size(2)).squeeze(2)
    return reference.frame_max(x, lengths)
