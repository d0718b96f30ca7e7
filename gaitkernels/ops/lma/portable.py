"""The window maximum on a CPU. Only channels-last pooling is vectorised there, so both layouts are viewed as that."""

import torch.nn.functional as F
from torch import Tensor

from gaitkernels.ops.registry import needs_grad
from gaitkernels.ops.tensors import is_channels_last


def pool_frames(sequences: Tensor, window: int, stride: int, padding: int = 0) -> tuple[Tensor, Tensor]:
    """The maxima of `[outer, frames, inner]` over each `window` frames, and the frames that hold them."""
    maxima, winners = F.max_pool2d(
        sequences[:, :, None].movedim(3, 1), (window, 1), (stride, 1), (padding, 0), return_indices=True
    )
    return maxima.movedim(1, 3).squeeze(2), winners.movedim(1, 3).squeeze(2)


def window_max(x: Tensor, window: int, stride: int, padding: int = 0) -> Tensor:
    channels_last = is_channels_last(x)
    stored = x.movedim(1, -1) if channels_last else x.flatten(0, 1)
    if needs_grad(x) or stride != window or padding:
        pooled = pool_frames(stored.flatten(2), window, stride, padding)[0].unflatten(2, stored.shape[2:])
    else:
        pooled = stored[:, : x.size(2) // window * window].unflatten(1, (-1, window)).amax(2)
    return pooled.movedim(-1, 1) if channels_last else pooled.unflatten(0, x.shape[:2])
