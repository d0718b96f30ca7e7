"""Silhouette alignment, equal to OpenGait's byte for byte."""

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gaitkernels.data.dropped import UnusableError
from gaitkernels.data.frames import Frames, as_uint8

BLANK_SUM = 10_000
DEFAULT_SIZE, MAX_SIZE = 64, 1024


def check_size(size: int) -> None:
    if size % 2 or not 2 <= size <= MAX_SIZE:
        raise ValueError(f"size must be an even number from 2 to {MAX_SIZE}, got {size}")


def align_frame(frame: Frames, size: int) -> Frames:
    """Scale the figure in one frame to `size` rows and centre it in as many columns."""
    import cv2

    row_sums = cv2.reduce(frame, 1, cv2.REDUCE_SUM, dtype=cv2.CV_32S)
    if row_sums.sum(dtype=np.int64) <= BLANK_SUM:
        raise UnusableError("blank frame")
    rows = np.flatnonzero(row_sums)
    figure = frame[rows[0] : rows[-1] + 1]

    # The whole width is resized, since cropping first would move the sampling grid.
    width = max(int(size * (figure.shape[1] / figure.shape[0])), 1)
    scaled = cv2.resize(figure, (width, size), interpolation=cv2.INTER_CUBIC)
    running = cv2.reduce(scaled, 0, cv2.REDUCE_SUM, dtype=cv2.CV_32S).cumsum(dtype=np.int64)
    centre = int((running > running[-1] // 2).argmax())
    if centre == 0:
        raise UnusableError("frame whose figure is centred on the left edge")

    left = centre - size // 2
    visible = scaled[:, max(left, 0) : left + size]
    aligned = np.zeros((size, size), np.uint8)
    aligned[:, max(-left, 0) :][:, : visible.shape[1]] = visible
    return aligned


def align(frames: NDArray[Any], size: int = DEFAULT_SIZE) -> Frames:
    """Align silhouettes `[T, H, W]` into uint8 `[kept, size, size]`, without blank frames."""
    check_size(size)
    frames = np.asarray(frames)
    if frames.ndim != 3 or 0 in frames.shape[1:]:
        raise ValueError(f"frames must be [T, H, W], got shape {list(frames.shape)}")
    kept = []
    for frame in as_uint8(frames):
        with suppress(UnusableError):
            kept.append(align_frame(np.ascontiguousarray(frame), size))
    return np.array(kept, np.uint8).reshape(-1, size, size)
