"""The window maximum on a CPU. Only channels-last pooling is vectorised there, so both layouts are viewed as that."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gaitkernels.ops.registry import Operator, needs_grad
from gaitkernels.ops.tensors import FRESH_PAGES_BYTES, empty, is_channels_last

_SHORT_RUN = 64
Pair = tuple[int, int]


class Settings(NamedTuple):
    window: int
    stride: int
    padding: int

    @property
    def pooling(self) -> tuple[Pair, Pair, Pair]:
        """The kernel size, stride and padding of `max_pool2d`."""
        return (self.window, 1), (self.stride, 1), (self.padding, 0)


class LargePool(Operator, name="portable_window_max"):
    """`max_pool2d` along height, into our own tensors. PyTorch's large ones take longer to fault in than to fill."""

    @staticmethod
    def allocate(images: Tensor, settings: Settings) -> tuple[Tensor, ...]:
        count, channels, frames, width = images.shape
        shape = count, channels, (frames + 2 * settings.padding - settings.window) // settings.stride + 1, width
        return empty(images, shape, True), empty(images, shape, True, torch.int64)

    @staticmethod
    def compute(outputs: Sequence[Tensor], images: Tensor, settings: Settings) -> None:
        torch.ops.aten.max_pool2d_with_indices(images, *settings.pooling, out=outputs[0], indices=outputs[1])

    @staticmethod
    def keep(outputs: Sequence[Tensor], images: Tensor, settings: Settings) -> Sequence[Tensor]:
        return images, outputs[1]

    @staticmethod
    def backward(grad: Tensor, kept: Sequence[Tensor], needed: Sequence[bool], settings: Settings) -> Sequence[Tensor]:
        images, winners = kept
        d_images = empty(images, images.shape, True)
        torch.ops.aten.max_pool2d_with_indices_backward(
            grad, images, *settings.pooling, 1, False, winners, grad_input=d_images
        )
        return (d_images,)


def _as_images(stored: Tensor, channels_last: bool) -> Tensor:
    """Frames stand for an image's rows. Its channels are a run of memory long enough to vectorise."""
    if not channels_last:
        return stored.flatten(2)[:, :, None].movedim(3, 1)
    return (stored.flatten(2, 3) if stored.size(4) > _SHORT_RUN else stored.flatten(3)).movedim(3, 1)


def window_max(x: Tensor, window: int, stride: int, padding: int = 0) -> Tensor:
    channels_last, settings = is_channels_last(x), Settings(window, stride, padding)
    stored = x.movedim(1, -1) if channels_last else x.flatten(0, 1)
    if needs_grad(x) or stride != window or padding:
        # The backward pass has a thread for each image at most, so whole windows become images of their own.
        in_windows = channels_last and stride == window and not padding and x.size(2) % window == 0
        images = _as_images(stored.reshape(-1, window, *stored.shape[2:]) if in_windows else stored, channels_last)
        if x.nbytes < FRESH_PAGES_BYTES:
            maxima = torch.max_pool2d(images, *settings.pooling)
        else:
            maxima = LargePool.apply(images, settings)[0]
        pooled = maxima.movedim(1, 3).reshape(len(stored), -1, *stored.shape[2:])
    else:
        pooled = stored[:, : x.size(2) // window * window].unflatten(1, (-1, window)).amax(2)
    return pooled.movedim(-1, 1) if channels_last else pooled.unflatten(0, x.shape[:2])
