"""What runs in place of a recognised forward.

A step `fits` an input if it then gives the layer's own result, in the same dtype and memory layout. It names its
parameters and looks them up on each call, so that they may be moved, replaced or tied at any time.
"""

from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from gaitkernels import functional
from gaitkernels.ops.lma import temporal_max
from gaitkernels.ops.tensors import is_channels_last

Path = tuple[str, ...]


class Step(Protocol):
    def fits(self, module: nn.Module, x: Tensor) -> bool: ...

    def run(self, module: nn.Module, x: Tensor) -> Tensor: ...


def _fetch(owner: Any, path: Path) -> Tensor:
    for name in path:
        owner = getattr(owner, name)
    return owner


def _stack(module: nn.Module, paths: tuple[Path, ...]) -> Tensor:
    tensors = [_fetch(module, path) for path in paths]
    return tensors[0][None] if len(tensors) == 1 else torch.stack(tensors)


def _is_channels_first(x: Tensor) -> bool:
    """Whether PyTorch's operators and ours both answer `x` with a contiguous tensor."""
    return x.stride(1) > 1 and x.stride(1) > x.stride(-1)


def _is_dense_channels_last(x: Tensor) -> bool:
    return is_channels_last(x) and x.movedim(1, -1).is_contiguous()


@dataclass(frozen=True)
class Convolution:
    """One weight for each strip, or one for all."""

    weights: tuple[Path, ...]
    biases: tuple[Path, ...]
    parts: int | tuple[int, ...] = 1
    negative_slope: float | None = None

    def fits(self, module: nn.Module, x: Tensor) -> bool:
        if x.size(3) % self.parts if isinstance(self.parts, int) else x.size(3) != sum(self.parts):
            return False
        if _is_channels_first(x):
            return all(_is_channels_first(_fetch(module, path)) for path in self.weights)
        # cuDNN always keeps this layout. On a CPU, PyTorch's choice depends on the sizes.
        return x.is_cuda and torch.backends.cudnn.enabled and x.dtype != torch.float64 and _is_dense_channels_last(x)

    def run(self, module: nn.Module, x: Tensor) -> Tensor:
        weight, bias = _stack(module, self.weights), _stack(module, self.biases) if self.biases else None
        return functional.fpsl(x, weight, bias, parts=self.parts, negative_slope=self.negative_slope)

    def __str__(self) -> str:
        name = "3x3x3 convolution" if self.parts == 1 else f"FPSL(parts={self.parts}, shared={len(self.weights) == 1})"
        return name if self.negative_slope is None else f"{name} with LeakyReLU"


@dataclass(frozen=True)
class Series:
    """Convolutions of one strip each, one after another."""

    convolutions: tuple[Convolution, ...]

    def fits(self, module: nn.Module, x: Tensor) -> bool:
        return all(convolution.fits(module, x) for convolution in self.convolutions)

    def run(self, module: nn.Module, x: Tensor) -> Tensor:
        for convolution in self.convolutions:
            x = convolution.run(module, x)
        return x

    def __str__(self) -> str:
        return ", then ".join(map(str, self.convolutions))


@dataclass(frozen=True)
class Branches:
    """Steps on the same input, whose outputs are joined along `axis`, or added if that is None."""

    steps: tuple[Step, ...]
    axis: int | None

    def fits(self, module: nn.Module, x: Tensor) -> bool:
        return all(step.fits(module, x) for step in self.steps)

    def run(self, module: nn.Module, x: Tensor) -> Tensor:
        outputs = [step.run(module, x) for step in self.steps]
        if self.axis is None:
            return sum(outputs[1:], outputs[0])
        return torch.cat(outputs, self.axis) if len(outputs) > 1 else outputs[0]

    def __str__(self) -> str:
        return (" plus " if self.axis is None else " beside ").join(map(str, self.steps))


@dataclass(frozen=True)
class TemporalMax:
    window: int
    stride: int
    padding: int

    def fits(self, module: nn.Module, x: Tensor) -> bool:
        return x.size(2) >= self.window and (_is_channels_first(x) or _is_dense_channels_last(x))

    def run(self, module: nn.Module, x: Tensor) -> Tensor:
        y = temporal_max(x, self.window, self.stride, self.padding)
        # A CPU's autocast runs max_pool3d in float32.
        return y.float() if x.is_cpu and x.element_size() < 4 and torch.is_autocast_enabled("cpu") else y

    def __str__(self) -> str:
        return f"LMA(window={self.window}, stride={self.stride}, padding={self.padding})"


@dataclass(frozen=True)
class PowerMean:
    """GeM over `bins` equal runs of each channel's pixels, or over each row if that is None."""

    p: Path | float
    eps: float
    attention: Path | None
    bins: int | None
    # The output is `[N, C, bins, 1]`, cut to this many dimensions.
    rank: int
    # Joining tensors of three dimensions makes them contiguous, whatever the input's layout.
    is_joined: bool = False

    def fits(self, module: nn.Module, x: Tensor) -> bool:
        bins = self.bins or x.size(2)
        divides = x.size(2) * x.size(3) % bins == 0 if self.attention is None else x.size(2) == bins
        return divides and (self.is_joined or _is_channels_first(x))

    def run(self, module: nn.Module, x: Tensor) -> Tensor:
        p = _fetch(module, self.p) if isinstance(self.p, tuple) else self.p
        weight = None if self.attention is None else _fetch(module, self.attention).flatten()
        y = functional.wgem(x.reshape(*x.shape[:2], self.bins or x.size(2), -1), weight, p, self.eps)
        # A GPU's autocast runs pow in float32, as the kernel does.
        if not (x.is_cuda and torch.is_autocast_enabled("cuda")):
            y = y.to(torch.promote_types(x.dtype, p.dtype) if isinstance(p, Tensor) and p.dim() else x.dtype)
        return y.reshape((*y.shape, 1)[: self.rank])

    def __str__(self) -> str:
        return ("GeM" if self.attention is None else "WGeM") + (f"(bins={self.bins})" if self.bins else "")
