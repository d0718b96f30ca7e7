"""The gait energy image."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gaitkernels import reference
from gaitkernels.ops import dispatch
from gaitkernels.ops.gei import extension, portable
from gaitkernels.ops.registry import Operator
from gaitkernels.ops.tensors import upload
from gaitkernels.reference.gei import Ranges, check_frames, check_ranges


class Settings(NamedTuple):
    length: int


class MeanFrames(Operator, name="gei"):
    """`[M, T, H, W]`, or `[T, H, W]` with `ranges` on the host, to `[M, H, W]`."""

    @staticmethod
    def allocate(frames: Tensor, ranges: Tensor | None, settings: Settings) -> tuple[Tensor, ...]:
        images = frames.size(0) if ranges is None else ranges.size(0)
        return (frames.new_empty(images, *frames.shape[-2:], dtype=torch.float32),)

    @staticmethod
    def compute(outputs: Sequence[Tensor], frames: Tensor, ranges: Tensor | None, settings: Settings) -> None:
        if ranges is not None:
            check_ranges(ranges, settings.length)
        (out,) = outputs
        # Chosen here, because torch.compile cannot trace a question to the extension.
        kernels = dispatch.use_kernels("GEI", extension.obstacle(frames.device, frames.dtype), faster=True)
        if out.numel() == 0:
            return
        if kernels:
            extension.mean_frames(frames, ranges, out)
        elif frames.is_cpu:
            portable.mean_frames(frames, ranges, out)
        else:
            out.copy_(reference.gei(frames, ranges))

    @staticmethod
    def keep(
        outputs: Sequence[Tensor], frames: Tensor, ranges: Tensor | None, settings: Settings
    ) -> Sequence[Tensor | None]:
        return (ranges,)

    @staticmethod
    def backward(
        grad: Tensor, kept: Sequence[Tensor | None], needed: Sequence[bool], settings: Settings
    ) -> Sequence[Tensor | None]:
        if kept[0] is None:
            return (grad / settings.length)[:, None].expand(-1, settings.length, -1, -1), None
        return SpreadOverRanges.apply(grad, kept[0], settings)[0], None


class SpreadOverRanges(Operator, name="gei_backward"):
    @staticmethod
    def allocate(grad: Tensor, ranges: Tensor, settings: Settings) -> tuple[Tensor, ...]:
        return (grad.new_empty(settings.length, *grad.shape[1:]),)

    @staticmethod
    def compute(outputs: Sequence[Tensor], grad: Tensor, ranges: Tensor, settings: Settings) -> None:
        d_frames, lengths = outputs[0].zero_(), ranges[:, 1] - ranges[:, 0]
        shares = grad / upload(lengths, grad.device)[:, None, None]
        # One range after another, since they may overlap and the sum must be reproducible.
        for (start, stop), share in zip(ranges.tolist(), shares):
            d_frames[start:stop].add_(share)


def gei(frames: Tensor, ranges: Ranges = None) -> Tensor:
    """The float32 mean over T: `[..., T, H, W]` to `[..., H, W]`, or `[T, H, W]` and `[M, 2]` ranges to `[M, H, W]`.

    uint8 is summed exactly and divided by 255; bool and floats are taken as they are. Ranges are half-open.
    """
    ranges = check_frames(frames, ranges)
    settings = Settings(frames.size(-3))
    if ranges is not None or frames.dim() == 4:
        return MeanFrames.apply(frames, ranges, settings)[0]
    clips = frames[None] if frames.dim() == 3 else frames.flatten(0, -4)
    return MeanFrames.apply(clips, None, settings)[0].view(*frames.shape[:-3], *frames.shape[-2:])
