"""The mean of frames on a CPU."""

import numpy as np
import torch
from torch import Tensor

from gaitkernels.reference.gei import full_scale

# This many bytes of 255 sum to the largest uint16, and narrow sums are several times faster than wide ones.
_FRAMES_PER_UINT16 = 257


def _mean(frames: Tensor, out: Tensor) -> None:
    if frames.is_floating_point():
        out.copy_(frames.mean(-3, dtype=torch.promote_types(frames.dtype, torch.float32)))
        return
    values, length = frames.numpy(), frames.size(-3)
    pieces = (values[..., first : first + _FRAMES_PER_UINT16, :, :] for first in range(0, length, _FRAMES_PER_UINT16))
    total = sum(piece.sum(-3, np.uint16).astype(np.float64) for piece in pieces)
    np.divide(total, length * full_scale(frames), out=out.numpy())


def mean_frames(frames: Tensor, ranges: Tensor | None, out: Tensor) -> None:
    if ranges is None:
        _mean(frames, out)
    else:
        for (start, stop), image in zip(ranges.tolist(), out):
            _mean(frames[start:stop], image)
