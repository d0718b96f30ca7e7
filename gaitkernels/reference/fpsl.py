"""Fine-grained part sequence learning: a 3D convolution for each horizontal strip."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gaitkernels.reference.checks import check_choice, check_count, check_device, check_features, is_count, is_integer

Parts = int | Sequence[int]
Triple = int | Sequence[int]
ALGORITHMS = ("auto", "winograd", "direct")


def triple(name: str, value: Triple, least: int) -> tuple[int, ...]:
    values: Any = tuple(value) if isinstance(value, (tuple, list)) else (value,) * 3
    if len(values) != 3 or not all(map(is_integer, values)) or min(values) < least:
        raise ValueError(f"{name} must be one or three integers of at least {least}, got {value!r}")
    return values


def count_parts(parts: Parts) -> int:
    if is_count(parts):
        return int(parts)  # type: ignore[arg-type]
    if not isinstance(parts, (list, tuple)) or not parts or not all(is_count(height) for height in parts):
        raise ValueError(f"parts must be a positive count or a list of positive heights, got {parts!r}")
    return len(parts)


def strip_heights(parts: Parts, height: int) -> list[int]:
    count = count_parts(parts)
    if isinstance(parts, (list, tuple)):
        if sum(parts) != height:
            raise ValueError(f"parts {list(parts)} must add up to the input's height, {height}, got {sum(parts)}")
        return [int(strip) for strip in parts]
    if height % count != 0 or height < count:
        raise ValueError(f"the input's height must be a positive multiple of parts={count}, got {height}")
    return [height // count] * count


def check_fpsl(x: Tensor, weight: Tensor, bias: Tensor | None, parts: Parts | None) -> list[int]:
    """Check one call's arguments, and return the height of each strip."""
    check_features(x, "N C D H W")
    _, channels, frames, height, width = x.shape
    if frames < 1 or width < 1:
        raise ValueError(f"x must have at least 1 frame and 1 column, got shape {list(x.shape)}")
    return check_filters(x, channels, height, weight, bias, parts)


def check_filters(
    x: Tensor, channels: int, height: int, weight: Tensor, bias: Tensor | None, parts: Parts | None
) -> list[int]:
    """The part of `check_fpsl` that holds however `x` is laid out."""
    shape = weight.shape
    if len(shape) != 6:
        raise ValueError(f"weight must have shape [parts, Co, Ci, kD, kH, kW], got {list(shape)}")
    if channels != shape[2]:
        raise ValueError(f"x must have in_channels={shape[2]} channels, got {channels}")
    heights = strip_heights(shape[0] if parts is None else parts, height)
    if shape[0] != 1 and shape[0] != len(heights):
        raise ValueError(f"weight must hold 1 or parts={len(heights)} filters, got {shape[0]}")
    check_device("weight", weight, x)
    if bias is not None:
        check_device("bias", bias, x)
        if bias.shape != shape[:2]:
            raise ValueError(f"bias must have shape {list(shape[:2])}, got {list(bias.shape)}")
    return heights


def activate(x: Tensor, negative_slope: float | None) -> Tensor:
    return x if negative_slope is None else F.leaky_relu(x, negative_slope)


def fpsl(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Triple = 1,
    padding: Triple = 1,
    *,
    parts: Parts | None = None,
    negative_slope: float | None = 0.01,
) -> Tensor:
    """Convolve each strip of `x` with its own weights and its own zero padding, join, and apply LeakyReLU."""
    heights = check_fpsl(x, weight, bias, parts)
    steps, pads = triple("stride", stride, 1), triple("padding", padding, 0)
    filters = list(zip(weight, [None] * len(weight) if bias is None else bias))
    if len(heights) == 1:
        return activate(F.conv3d(x, *filters[0], steps, pads), negative_slope)
    strips = [F.conv3d(strip, *filters[i % len(filters)], steps, pads) for i, strip in enumerate(x.split(heights, 3))]
    return activate(torch.cat(strips, 3), negative_slope)


class FPSL(nn.Module):
    """`[N, Ci, D, H, W]` to `[N, Co, D, H, W]`: one convolution for each of `2 ** halving` strips, then LeakyReLU.

    Args:
        parts: Overrides `halving` with a number of equal strips or a list of heights. One part is a plain Conv3d.
        shared: Use one filter for all strips. Each strip still has its own zero padding.
        negative_slope: LeakyReLU's slope, or None for no activation.
        algorithm: "auto", "winograd" or "direct". The reference always convolves directly.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        halving: int = 3,
        kernel_size: Triple = 3,
        stride: Triple = 1,
        padding: Triple = 1,
        bias: bool = False,
        *,
        parts: Parts | None = None,
        shared: bool = False,
        negative_slope: float | None = 0.01,
        algorithm: str = "auto",
    ) -> None:
        super().__init__()
        check_count("in_channels", in_channels)
        check_count("out_channels", out_channels)
        check_count("halving", halving, least=0)
        check_choice("algorithm", algorithm, ALGORITHMS)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size = triple("kernel_size", kernel_size, 1)
        self.stride, self.padding = triple("stride", stride, 1), triple("padding", padding, 0)
        self.parts: Parts = 2**halving if parts is None else parts
        self.shared, self.negative_slope, self.algorithm = shared, negative_slope, algorithm
        strips = count_parts(self.parts)
        self.weight = nn.Parameter(torch.empty(1 if shared else strips, out_channels, in_channels, *self.kernel_size))
        self.bias = nn.Parameter(torch.empty(self.weight.shape[:2])) if bias else None
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        for part in self.weight:
            nn.init.xavier_uniform_(part)
        if self.bias is not None:
            self.bias.zero_()

    def forward(self, x: Tensor) -> Tensor:
        return fpsl(
            x, self.weight, self.bias, self.stride, self.padding, parts=self.parts, negative_slope=self.negative_slope
        )

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, {self.out_channels}, parts={self.parts}, shared={self.shared}, "
            f"bias={self.bias is not None}, negative_slope={self.negative_slope}"
        )

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any, **kwargs: Any) -> None:
        # The GaitFM authors keep one nn.Conv3d per strip.
        for name in ("weight", "bias"):
            keys = [f"{prefix}conv3d.{part}.conv3d.{name}" for part in range(len(self.weight))]
            if all(key in state_dict for key in keys):
                state_dict[prefix + name] = torch.stack([state_dict.pop(key) for key in keys])
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
