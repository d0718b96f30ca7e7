"""Gait cycles, from the rise and fall of a silhouette's width."""

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from torch import Tensor

# In frames: from a brisk step at 10 frames a second to two slow ones at 60.
SHORTEST_PERIOD, LONGEST_PERIOD = 4, 96
# A period is clear when the signal resembles itself this much one period later...
MIN_CORRELATION = 0.4
# ...and its standard deviation is this share of the frame's height, which frontal views lack.
MIN_SWING = 0.03
# A cycle may differ from the typical length by this share; more is a pause or a missed step.
LENGTH_TOLERANCE = 0.3


def width_signal(frames: Tensor) -> Tensor:
    """The width of the legs in each of `frames` `[T, H, W]`, as float32 `[T]` in pixels.

    It is the span from the first to the last foreground pixel of a row, averaged over the lowest
    third of the rows: arms, bags and stray specks barely move it.
    """
    frames = torch.as_tensor(frames)
    if frames.ndim != 3 or frames.numel() == 0:
        raise ValueError(f"frames must be a non-empty [T, H, W], got shape {list(frames.shape)}")
    legs = frames[:, 2 * frames.shape[1] // 3 :]
    if legs.dtype != torch.bool:
        legs = legs > legs.max() / 2
    columns = torch.arange(1, legs.shape[2] + 1, dtype=torch.int32, device=legs.device)
    spans = (legs * columns).amax(2) + (legs * columns.flip(0)).amax(2) - len(columns)
    return spans.clamp(min=0).float().mean(1)


def _period(signal: NDArray[np.float32]) -> int | None:
    """The shortest lag at which the autocorrelation has a clear peak."""
    centred = signal - signal.mean()
    lags = range(min(LONGEST_PERIOD, len(signal) // 2) + 2)
    similarity = [centred[lag:] @ centred[: len(signal) - lag] / (len(signal) - lag) for lag in lags]
    for lag in lags[SHORTEST_PERIOD:-1]:
        # Without a trough on the way, a slow drift would pass for a period.
        swings = min(similarity[:lag]) < 0
        rivals = similarity[lag - 1], similarity[lag + 1], MIN_CORRELATION * similarity[0]
        if swings and similarity[lag] >= max(rivals):
            return lag
    return None


def _maxima(signal: NDArray[np.float32], reach: int) -> list[int]:
    """The frames that are the first widest within `reach` frames on either side."""
    windows = sliding_window_view(np.pad(signal, reach, constant_values=-np.inf), 2 * reach + 1)
    peaks = windows.argmax(1) == reach
    peaks[[0, -1]] = False  # the true maximum may lie outside the clip
    return np.flatnonzero(peaks).tolist()


def _steps(signal: NDArray[np.float32], period: int) -> tuple[list[int], float]:
    """The frame of each step's maximum, and the frames per step."""
    major, all_maxima = _maxima(signal, period // 2), _maxima(signal, max(period // 6, 2))
    # Seen obliquely, one leg's step looks smaller than the other's, and the period found spans both.
    if len(all_maxima) >= 1.5 * len(major) and len(all_maxima) > 2:
        spacing = np.median(np.diff(all_maxima))
        if abs(2 * spacing / period - 1) <= LENGTH_TOLERANCE:
            return all_maxima, period / 2
    return major, period


def gait_cycles(frames: Tensor) -> Tensor:
    """The gait cycles of aligned silhouettes `[T, H, W]`, as int64 `[M, 2]` on the CPU.

    Each row is a half-open range of frames from one maximum of `width_signal` to the next but one. With no clear
    period, as in a frontal view or a short clip, the one range is the whole clip.
    """
    widths = np.pad(width_signal(frames).cpu().numpy(), 1, mode="edge")
    signal = (widths[:-2] + 2 * widths[1:-1] + widths[2:]) / 4
    cycles = []
    swings = len(signal) > 2 * SHORTEST_PERIOD and signal.std() >= MIN_SWING * frames.shape[1]
    if swings and (period := _period(signal)):
        maxima, step = _steps(signal, period)
        while len(maxima) > 2:
            is_cycle = abs((maxima[2] - maxima[0]) / (2 * step) - 1) <= LENGTH_TOLERANCE
            if is_cycle:
                cycles.append((maxima[0], maxima[2]))
            del maxima[: 2 if is_cycle else 1]
    return torch.tensor(cycles or [(0, len(signal))], dtype=torch.int64)
