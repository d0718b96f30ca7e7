"""Measuring the sizes below which a lone operator is faster in PyTorch."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from gaitkernels import FPSL, LMA, backend
from gaitkernels.ops.fpsl.paths import flops
from gaitkernels.support.devices import autocast
from gaitkernels.support.text import say
from gaitkernels.tuner import timing

# GaitFM's third layer, whose products are compiled by then.
CHANNELS, OUTS, IMAGE, STRIPS = 32, 64, (64, 44), 8
FPSL_FRAMES = (5, 10, 20, 40, 80, 160, 320, 640)
LMA_FRAMES = (3, 6, 12, 24, 48, 96, 192, 384)


def crossover(sizes: Sequence[float], kernels_win: Callable[[int], bool]) -> float:
    """The least size from which the kernels win at every one, or if they lose at the largest, twice that."""
    least = 2 * sizes[-1]
    for index in reversed(range(len(sizes))):
        if not kernels_win(index):
            break
        least = sizes[index]
    return float(least)


def _kernels_win(layer: nn.Module, x: Tensor, dtype: torch.dtype) -> bool:
    def both_passes(name: str) -> None:
        with backend(name), autocast(x.device, dtype):
            y = layer(x)
        torch.autograd.grad(y, [x, *layer.parameters()], y.detach())

    runs = {name: partial(both_passes, name) for name in ("triton", "torch")}
    for run in runs.values():
        run()
    seconds = timing.race(runs, x.device)
    return seconds["triton"] < seconds["torch"]


def measure(device: torch.device, dtype: torch.dtype) -> dict[str, float]:
    """Values for the names in `tuning.CROSSOVERS`."""

    def clip(frames: int, place: torch.device | str = device) -> Tensor:
        return torch.randn(1, frames, *IMAGE, CHANNELS, device=place, dtype=dtype).movedim(4, 1).requires_grad_()

    def least(layer: nn.Module, frames: Sequence[int], size: Callable[[Tensor], int]) -> float:
        sizes = [size(clip(count, "meta")) for count in frames]
        found = crossover(sizes, lambda index: _kernels_win(layer.to(device), clip(frames[index]), dtype))
        say(f"{type(layer).__name__}({layer.extra_repr()}): the kernels win from a size of {found:.2g}")
        return found

    whole, in_strips = (
        least(layer, FPSL_FRAMES, partial(flops, weight=layer.weight))
        for layer in (FPSL(CHANNELS, OUTS, parts=1), FPSL(CHANNELS, OUTS, parts=STRIPS))
    )
    return {
        "fpsl_flops": whole,
        "fpsl_flops_per_strip": max(whole - in_strips, 0) / (STRIPS - 1),
        "lma_values": least(LMA(), LMA_FRAMES, Tensor.numel),
    }
