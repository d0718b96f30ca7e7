"""Value ranges and widths of silhouette frames."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Frames = NDArray[np.uint8]


def as_uint8(frames: NDArray[Any]) -> Frames:
    """Silhouettes in 0-255, from bool, or from integers or floats in 0-1 or 0-255."""
    if frames.dtype.kind not in "buif":
        raise ValueError(f"silhouettes must be numbers, got dtype {frames.dtype}")
    low, high = frames.min(initial=0), frames.max(initial=0)
    if not 0 <= low <= high <= 255:
        raise ValueError(f"silhouette values must lie in 0-1 or 0-255, got {low} to {high}")
    if high <= 1:
        frames = frames.astype(np.float32) * 255
    if frames.dtype.kind == "f":
        frames = np.rint(frames)
    return frames.astype(np.uint8, copy=False)


def model_width(height: int) -> int:
    """The columns that GaitFM sees of an aligned frame: 44 of 64, or 88 of 128."""
    return height * 44 // 64


def fit_width(frames: Frames, width: int) -> Frames:
    """The middle `width` columns, with zeros where the frames are narrower."""
    spare = frames.shape[-1] - width
    if spare >= 0:
        return frames[..., spare // 2 : spare // 2 + width]
    padded = np.zeros((*frames.shape[:-1], width), np.uint8)
    fit_width(padded, frames.shape[-1])[...] = frames
    return padded


def random_window(frames: Frames, length: int, position: float) -> Frames:
    """`length` consecutive frames, starting `position` (0 to 1) of the way through.

    A shorter walk is first repeated end to end.
    """
    if len(frames) < length:
        frames = np.tile(frames, (-(-length // len(frames)), 1, 1))
    start = int(position * (len(frames) - length + 1))
    return frames[start : start + length]
