"""The mean of frames on a CPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from gaitkernels.reference.gei import full_scale

# This many bytes of 255 sum to the largest uint16, and narrow sums are several times faster than wide ones.
_FRAMES_PER_UINT16 = 257
# Less than this is summed before a thread has started.
BYTES_PER_THREAD = 2**23


def _mean_of_bytes(values: np.ndarray, out: np.ndarray, scale: int) -> None:
    length = values.shape[-3]
    starts = range(0, length, _FRAMES_PER_UINT16)
    sums = [values[..., first : first + _FRAMES_PER_UINT16, :, :].sum(-3, np.uint16) for first in starts]
    # float32 holds one such sum exactly, and divides faster.
    total = sums[0].astype(np.float32) if len(sums) == 1 else np.sum(sums, 0, np.float64)
    np.divide(total, length * scale, out=out)


def _mean(frames: Tensor, out: Tensor) -> None:
    if frames.dtype == torch.float64:
        out.copy_(frames.mean(-3))
    elif frames.is_floating_point():
        torch.mean(frames, -3, dtype=torch.float32, out=out)
    elif frames.dim() == 3 or (threads := min(torch.get_num_threads(), frames.nbytes // BYTES_PER_THREAD)) < 2:
        _mean_of_bytes(frames.numpy(), out.numpy(), full_scale(frames))
    else:
        # PyTorch has no narrow sum. numpy has no threads, but releases the GIL.
        shares = [np.array_split(tensor.numpy(), threads) for tensor in (frames, out)]
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(_mean_of_bytes, *shares, [full_scale(frames)] * threads))


def mean_frames(frames: Tensor, ranges: Tensor | None, out: Tensor) -> None:
    if ranges is None:
        _mean(frames, out)
    else:
        for (start, stop), image in zip(ranges.tolist(), out):
            _mean(frames[start:stop], image)
