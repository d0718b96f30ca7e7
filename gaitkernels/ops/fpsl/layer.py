"""One fused layer's settings, and the clips that pass through it."""

from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gaitkernels.ops.fpsl.shapes import Ending
from gaitkernels.ops.fpsl.winograd import FORMS
from gaitkernels.ops.tensors import cdiv, upload

# The unrolled pooling and its packed codes go this far.
MAX_WINDOW, MAX_POOL = 8, 2


class Clips(NamedTuple):
    """`count` clips of `frames` frames, or of `lengths` if they differ."""

    count: int  # type: ignore[assignment]
    frames: int
    lengths: list[int] | None

    def slabs(self, tile: int) -> int:
        if self.lengths is None:
            return self.count * cdiv(self.frames, tile)
        return sum([cdiv(length, tile) for length in self.lengths])

    def pooled(self, window: int) -> "Clips":
        return Clips(self.count, self.frames // window, self.lengths and [length // window for length in self.lengths])

    def spans(
        self, device: torch.device, tile: int, window: int = 1, next_tile: int = 1, step: int = 1
    ) -> Tensor | None:
        """Each clip's length, and its first slab, output slab and step."""
        if self.lengths is None:
            return None
        pooled = [length // window for length in self.lengths]
        starts = [
            accumulate([cdiv(length, size) for length in lengths], initial=0)
            for lengths, size in ((self.lengths, tile), (pooled, next_tile), (pooled, step))
        ]
        return upload(list(zip(self.lengths, *starts)), device)


class Layer(NamedTuple):
    """A convolution, then max-pooling over `window` frames and `pool` x `pool` pixels, then LeakyReLU."""

    clip_count: int
    frames: int
    lengths: list[int] | None
    heights: list[int]
    # The input: planes of this tile size, or for a `stem` clips of one channel.
    tile: int
    stem: bool
    negative_slope: float | None
    window: int
    pool: int
    # The output: planes of this tile size; or if 0, dense frames or with `collapse` their maximum.
    next_tile: int
    collapse: bool
    channels_last: bool
    # Whether gradients must also reach the background, as the gradient of the user's input does.
    dense_grad: bool
    input_grad: bool
    weight_grad: bool
    bias_grad: bool

    @property
    def clips(self) -> Clips:
        return Clips(self.clip_count, self.frames, self.lengths)

    @property
    def slope(self) -> float:
        return 1.0 if self.negative_slope is None else float(self.negative_slope)

    @property
    def keeps_codes(self) -> bool:
        selects = self.negative_slope is not None or self.window > 1 or self.pool > 1 or self.collapse
        return selects and (self.input_grad or self.weight_grad or self.bias_grad)

    def ending(self, height: int = 0, width: int = 0, tf32: bool = False) -> Ending:
        """Tracing leaves the size out, since a symbol cannot be looked up."""
        forms = int(self.tile), int(self.next_tile)
        return _ending(*forms, self.stem, self.collapse, int(self.window), int(self.pool), height, width, tf32)


@cache
def _ending(tile: int, next_tile: int, *rest: Any) -> Ending:
    return Ending(FORMS[tile], FORMS.get(next_tile), *rest)
