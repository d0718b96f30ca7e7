"""Launchers for the window maximum."""

from torch import Tensor

from gaitkernels.ops import hardware
from gaitkernels.ops.lma import kernels
from gaitkernels.ops.tensors import cdiv, dense, is_channels_last, upload


def block_size(x: Tensor) -> int:
    """16 bytes for each thread of four warps."""
    return 2**16 if hardware.describe(x.device) == hardware.INTERPRETER else 2048 // x.element_size()


def fold(x: Tensor) -> tuple[int, int]:
    """How many sequences along time each clip holds, and how many values each of their frames."""
    _, channels, _, height, width = x.shape
    return (1, channels * height * width) if is_channels_last(x) else (channels, height * width)


def forward(x: Tensor, y: Tensor, winners: Tensor | None, window: int, lengths: list[int] | None) -> None:
    x = dense(x, is_channels_last(x))
    (per_clip, inner), block = fold(x), block_size(x)
    on_device = None if lengths is None else upload(lengths, x.device)
    kernels.window_max[(cdiv(y.numel(), block),)](
        x, y, winners, on_device, len(x) * per_clip, x.size(2), window, inner, per_clip, block
    )


def backward(dy: Tensor, winners: Tensor, dx: Tensor, window: int) -> None:
    (per_clip, inner), block, frames = fold(dx), block_size(dx), dx.size(2)
    programs = cdiv(len(dx) * per_clip * cdiv(frames, window or frames) * inner, block)
    kernels.window_max_backward[(programs,)](dy, winners, dx, len(dx) * per_clip, frames, window, inner, block)
