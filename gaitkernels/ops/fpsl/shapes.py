"""What FPSL's kernels are compiled for. Clip lengths and batch sizes are not among these, so they never recompile."""

from dataclasses import dataclass
from functools import cached_property

import torch

from gaitkernels.ops.fpsl.winograd import Form
from gaitkernels.ops.tensors import cdiv


@dataclass(frozen=True)
class Strips:
    """An image's strips. `groups` is their count, or 1 if they share weights. A table lists `run` rows as one."""

    heights: tuple[int, ...]
    groups: int
    width: int
    run: int

    @property
    def count(self) -> int:
        return len(self.heights)

    @property
    def height(self) -> int:
        return sum(self.heights)

    @property
    def runs(self) -> int:
        """In one image."""
        return sum(cdiv(height, self.run) for height in self.heights) * self.width

    @property
    def largest_group(self) -> int:
        return cdiv(max(self.heights), self.run) * self.width if self.groups > 1 else self.runs


@dataclass(frozen=True)
class Table:
    """See `kernels/table.py`. A `backward` table lists the pixels that need a gradient, which if `dense` are all."""

    strips: Strips
    form: Form
    backward: bool
    dense: bool
    block: int
    max_chunks: int


@dataclass(frozen=True)
class Weights:
    """See `kernels/weights.py`. `ins` and `outs` are those of the matrices."""

    form: Form
    groups: int
    ins: int
    outs: int
    transposed: bool
    tf32: bool
    block: int

    @property
    def pairs(self) -> int:
        return self.groups * self.outs * self.ins


@dataclass(frozen=True)
class Convolution:
    form: Form
    ins: int
    outs: int
    width: int
    area: int
    tf32: bool


@dataclass(frozen=True, eq=False)
class Ending:
    """What follows a convolution of form `source`: see `kernels/finish.py`. A `stem` is computed there too."""

    source: Form
    target: Form | None
    stem: bool
    collapse: bool
    window: int
    pool: int
    height: int
    width: int
    tf32: bool

    @cached_property
    def area(self) -> int:
        return self.height * self.width

    @cached_property
    def out_height(self) -> int:
        return self.height // self.pool

    @cached_property
    def out_width(self) -> int:
        return self.width // self.pool

    @cached_property
    def out_area(self) -> int:
        return self.out_height * self.out_width

    @cached_property
    def step(self) -> int:
        return max(self.source.tile, self.target.tile if self.target else 1)

    @cached_property
    def slabs_per_step(self) -> int:
        return self.step * self.window // self.source.tile

    @cached_property
    def field_bits(self) -> int:
        return 1 + (self.window * self.pool**2 - 1).bit_length()

    @cached_property
    def code_dtype(self) -> torch.dtype:
        """A collapsed code has one field, with the winning frame above it."""
        bits = 32 if self.collapse else self.step * self.field_bits
        return torch.int8 if bits <= 8 else torch.int16 if bits <= 16 else torch.int32
