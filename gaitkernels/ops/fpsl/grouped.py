"""FPSL as one `F.conv3d(groups=parts)`, with the strips folded into channels."""

import torch.nn.functional as F
from torch import Tensor

from gaitkernels.reference.fpsl import activate


def grouped_fpsl(x: Tensor, weight: Tensor, bias: Tensor | None, negative_slope: float | None) -> Tensor:
    """Equal strips with a filter each, kernel 3, stride 1 and padding 1."""
    parts = weight.size(0)
    folded = x.unflatten(3, (parts, -1)).movedim(3, 1).flatten(1, 2)
    y = F.conv3d(folded, weight.flatten(0, 1), None if bias is None else bias.flatten(), padding=1, groups=parts)
    return activate(y.unflatten(1, (parts, -1)).movedim(1, 3).flatten(3, 4), negative_slope)
