"""Cutting walks into gait cycles, and packing those for `functional.gei`."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gaitkernels.data.frames import Frames, fit_width
from gaitkernels.ops.gait_cycles import gait_cycles


def cycle_ranges(frames: Frames) -> list[list[int]]:
    return gait_cycles(torch.tensor(frames)).tolist()


def pack_square(clips: Sequence[Frames]) -> tuple[Tensor, Tensor]:
    """Clips end to end as uint8 `[T, H, H]`, and the range of each, `[M, 2]`."""
    frames = np.concatenate([fit_width(clip, clip.shape[1]) for clip in clips])
    edges = torch.tensor([0, *map(len, clips)]).cumsum(0)
    return torch.from_numpy(frames), torch.stack([edges[:-1], edges[1:]], 1)
