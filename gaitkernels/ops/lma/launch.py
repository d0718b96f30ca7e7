"""Launchers for the window maximum. `geometry` is the window, stride and padding, or zeros for the whole clip."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from gaitkernels.ops import hardware
from gaitkernels.ops.constants import constants
from gaitkernels.ops.lma import kernels
from gaitkernels.ops.tensors import cdiv, dense, is_channels_last, upload


@dataclass(frozen=True)
class Pool:
    """Each clip holds `per_clip` sequences along time, whose frames have `inner` values."""

    window: int
    stride: int
    padding: int
    per_clip: int
    inner: int
    block: int

    @property
    def overlap(self) -> int:
        """The most windows that hold one frame."""
        return cdiv(self.window, self.stride) if self.window else 1


def _describe(x: Tensor, geometry: Sequence[int]) -> Pool:
    _, channels, _, height, width = x.shape
    per_clip = 1 if is_channels_last(x) else channels
    # 16 bytes for each thread of four warps.
    block = 2**16 if hardware.describe(x.device).is_interpreter else 2048 // x.element_size()
    window, stride, padding = geometry
    return Pool(window, stride, padding, per_clip, channels * height * width // per_clip, block)


def forward(x: Tensor, y: Tensor, winners: Tensor | None, geometry: Sequence[int], lengths: list[int] | None) -> None:
    x = dense(x, is_channels_last(x))
    pool, on_device = _describe(x, geometry), None if lengths is None else upload(lengths, x.device)
    kernels.window_max[(cdiv(y.numel(), pool.block),)](
        x, y, winners, on_device, len(x) * pool.per_clip, x.size(2), y.size(2), constants(pool)
    )


def backward(dy: Tensor, winners: Tensor, dx: Tensor, geometry: Sequence[int]) -> None:
    pool, frames = _describe(dx, geometry), dx.size(2)
    outer, strides = len(dx) * pool.per_clip, cdiv(frames + pool.padding, pool.stride or frames)
    kernels.window_max_backward[(cdiv(outer * strides * pool.inner, pool.block),)](
        dy, winners, dx, outer, frames, dy.size(2), strides, constants(pool)
    )
