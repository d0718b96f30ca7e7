"""Containers that describe a backbone: layers in sequence, and branches side by side."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gaitkernels.reference.checks import Lengths, check_count, check_features, clip_lengths


def check_pool_size(size: int, height: int, width: int) -> None:
    if height < size or width < size:
        raise ValueError(f"SpatialPool(size={size}) needs at least {size} x {size} pixels, got {height} x {width}")


def spatial_pool(x: Tensor, size: int) -> Tensor:
    check_features(x, "N C D H W")
    check_pool_size(size, x.size(3), x.size(4))
    return F.max_pool3d(x, (1, size, size))


class SpatialPool(nn.Module):
    """`[N, C, D, H, W]` to `[N, C, D, H // size, W // size]`: the maximum over each square of pixels."""

    def __init__(self, size: int = 2) -> None:
        super().__init__()
        check_count("size", size)
        self.size = size

    def forward(self, x: Tensor) -> Tensor:
        return spatial_pool(x, self.size)

    def extra_repr(self) -> str:
        return f"size={self.size}"


class Branches(nn.ModuleList):
    """Give one input to every branch, and join their outputs along height."""

    def __init__(self, *branches: nn.Module) -> None:
        super().__init__(branches)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([branch(x) for branch in self], -2)


class Stack(nn.Sequential):
    """Layers in sequence over clips `[N, C, D, H, W]`.

    With `lengths`, each clip gives what it gives alone, whatever its padding holds. An output that still has frames is
    as long as the longest clip's, with zeros after the shorter ones.
    """

    def forward(self, x: Tensor, lengths: Lengths = None) -> Tensor:
        check_features(x, "N C D H W")
        lengths = clip_lengths(lengths, x.size(0), x.size(2))
        if lengths is None:
            return self._run(x)
        outputs = [self._run(clip[:, :, :length]) for clip, length in zip(x.split(1), lengths)]
        if outputs[0].dim() == 5:
            longest = max([output.size(2) for output in outputs])
            outputs = [F.pad(output, (0, 0, 0, 0, 0, longest - output.size(2))) for output in outputs]
        return torch.cat(outputs)

    def _run(self, x: Tensor) -> Tensor:
        return super().forward(x)
