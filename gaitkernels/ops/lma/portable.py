"""The window maximum on a CPU, where `max_pool3d` and `max` branch on every element and keep int64 indices."""

import numpy as np
import torch
from torch import Tensor

_SAME_SIZE_INTEGER = {2: torch.int16, 4: torch.int32, 8: torch.int64}


def _bits(x: Tensor) -> np.ndarray:
    """numpy vectorises comparisons, which PyTorch does not, but it has no bfloat16."""
    return x.view(_SAME_SIZE_INTEGER[x.element_size()]).numpy()


def forward(x: Tensor, y: Tensor, winners: Tensor | None, window: int, lengths: list[int] | None) -> None:
    if lengths is not None:
        for i, length in enumerate(lengths):
            clip = slice(i, i + 1)
            forward(x[clip, :, :length], y[clip], None if winners is None else winners[clip], window, None)
        return
    size = window or x.size(2)
    windows = x[:, :, : y.size(2) * size].unflatten(2, (-1, size))
    torch.amax(windows, 3, out=y)
    if winners is not None:
        # One clip at a time stays in cache.
        step = max(1, 2**21 // y[0].numel())
        for pieces in zip(windows.split(step), y.split(step), winners.split(step)):
            _find_winners(*pieces)


def _find_winners(windows: Tensor, best: Tensor, winners: Tensor) -> None:
    """Count the frames before the first that equals the maximum, or is NaN."""
    if windows.element_size() == 2:
        windows, best = windows.float(), best.float()
    values, peak, count = windows.numpy(), best.numpy(), winners.zero_().numpy()
    has_nan = np.isnan(peak.max())
    searching = np.ones_like(peak, bool)
    for k in range(values.shape[3] - 1):
        frame = values[:, :, :, k]
        searching &= (frame != peak) & (frame == frame) if has_nan else frame != peak
        count += searching.view(np.uint8)


def backward(dy: Tensor, winners: Tensor, dx: Tensor, window: int) -> None:
    size = window or dx.size(2)
    grads, won, target = _bits(dy), winners.numpy(), _bits(dx)
    whole = dy.size(2) * size
    target[:, :, whole:] = 0
    for k in range(size):
        # On bit patterns, so that a loser gets zero even from an infinite gradient.
        np.multiply(grads, won == k, out=target[:, :, k:whole:size])
