"""Maxima along time: over short windows (local motion aggregation) and over whole clips."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gaitkernels.reference.checks import Lengths, check_count, check_features, clip_lengths


def check_window(window: int, frames: int) -> None:
    check_count("window", window)
    if frames < window:
        raise ValueError(f"the input must have at least window={window} frames, got {frames}")


def lma(x: Tensor, window: int = 3) -> Tensor:
    """The maximum over each `window` frames. The first maximum takes the gradient; leftover frames are dropped."""
    check_features(x, "N C D H W")
    check_window(window, x.size(2))
    return F.max_pool3d(x, (window, 1, 1))


def frame_max(x: Tensor, lengths: Lengths = None) -> Tensor:
    """The maximum over each clip's frames, ignoring those past its length."""
    check_features(x, "N C D H W")
    lengths = clip_lengths(lengths, x.size(0), x.size(2))
    if lengths is None:
        return x.max(2).values
    return torch.stack([clip[:, :length].max(1).values for clip, length in zip(x, lengths)])


class LMA(nn.Module):
    """`[N, C, D, H, W]` to `[N, C, D // window, H, W]`: the maximum over each `window` frames."""

    def __init__(self, window: int = 3) -> None:
        super().__init__()
        check_count("window", window)
        self.window = window

    def forward(self, x: Tensor) -> Tensor:
        return lma(x, self.window)

    def extra_repr(self) -> str:
        return f"window={self.window}"


class FrameMax(nn.Module):
    """`[N, C, D, H, W]` to `[N, C, H, W]`: the maximum over each clip's frames."""

    def forward(self, x: Tensor, lengths: Lengths = None) -> Tensor:
        return frame_max(x, lengths)
