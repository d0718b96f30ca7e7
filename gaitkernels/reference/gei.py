"""The gait energy image: the mean of a walk's frames."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gaitkernels.reference.checks import check_axes, check_on_host, has_float64

Ranges = Sequence[Sequence[int]] | Tensor | None
# The most 255s that an int32 can sum: three days of video.
MAX_FRAMES = (2**31 - 1) // 255


def check_frames(frames: Tensor, ranges: Ranges) -> Tensor | None:
    """Check `frames`, and return `ranges` as an int64 `[M, 2]` tensor whose values are still unchecked."""
    if frames.dtype not in (torch.uint8, torch.bool) and not frames.is_floating_point():
        raise ValueError(f"frames must be uint8, bool or floating-point, got {frames.dtype}")
    if ranges is None:
        if frames.dim() < 3 or not 1 <= frames.size(-3) <= MAX_FRAMES:
            raise ValueError(f"frames must be [..., T, H, W] with T from 1 to {MAX_FRAMES}, got {list(frames.shape)}")
        return None
    check_axes("with ranges, frames", frames, "T H W")
    check_on_host("ranges", ranges)
    table = torch.as_tensor(ranges, device="cpu")
    if table.numel() == 0:
        return table.long().reshape(0, 2)
    if table.dim() != 2 or table.size(1) != 2 or table.is_floating_point():
        raise ValueError(f"ranges must be integers of shape [M, 2], got {table.dtype} of shape {list(table.shape)}")
    return table.long()


def check_ranges(ranges: Tensor, frames: int) -> None:
    starts, stops = ranges.numpy().T
    wrong = (starts < 0) | (stops <= starts) | (stops > frames) | (stops - starts > MAX_FRAMES)
    if wrong.any():
        raise ValueError(
            f"ranges must have 0 <= start < stop <= {frames} and span at most {MAX_FRAMES} frames, "
            f"got {ranges[wrong.argmax()].tolist()} at index {wrong.argmax()}"
        )


def full_scale(frames: Tensor) -> int:
    return 255 if frames.dtype == torch.uint8 else 1


def gei(frames: Tensor, ranges: Ranges = None) -> Tensor:
    """The float32 mean over T of `[..., T, H, W]`, or over each half-open range of `[T, H, W]`."""
    ranges = check_frames(frames, ranges)
    if ranges is None:
        wide = torch.float64 if has_float64(frames.device) else torch.float32
        total = frames.sum(-3, dtype=wide if frames.is_floating_point() else torch.int64)
        return (total.to(wide) / (frames.size(-3) * full_scale(frames))).float()
    check_ranges(ranges, len(frames))
    images = [gei(frames[start:stop]) for start, stop in ranges.tolist()]
    return torch.stack(images) if images else frames[:0].float()


class GEI(nn.Module):
    """`[..., T, H, W]` to float32 `[..., H, W]`: the mean over frames, with uint8 divided by 255."""

    def forward(self, frames: Tensor, ranges: Ranges = None) -> Tensor:
        return gei(frames, ranges)
