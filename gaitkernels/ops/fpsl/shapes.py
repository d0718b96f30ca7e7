"""What FPSL's kernels are compiled for. Clip lengths and batch sizes are not among these, so they never recompile."""

from dataclasses import dataclass

import torch

from gaitkernels.ops.fpsl.winograd import Form


@dataclass(frozen=True)
class Strips:
    """An image's strips. `groups` is their count, or 1 if they share weights."""

    heights: tuple[int, ...]
    groups: int
    width: int

    @property
    def count(self) -> int:
        return len(self.heights)

    @property
    def height(self) -> int:
        return sum(self.heights)

    @property
    def largest_group(self) -> int:
        return (max(self.heights) if self.groups > 1 else self.height) * self.width


@dataclass(frozen=True)
class Convolution:
    form: Form
    ins: int
    outs: int
    width: int
    area: int
    tf32: bool


@dataclass(frozen=True)
class Ending:
    """What follows a convolution of form `source`: see `kernels/finish.py`."""

    source: Form
    target: Form | None
    collapse: bool
    window: int
    pool: int
    height: int
    width: int
    tf32: bool

    @property
    def area(self) -> int:
        return self.height * self.width

    @property
    def out_width(self) -> int:
        return self.width // self.pool

    @property
    def out_area(self) -> int:
        return self.height // self.pool * self.out_width

    @property
    def step(self) -> int:
        return max(self.source.tile, self.target.tile if self.target else 1)

    @property
    def slabs_per_step(self) -> int:
        return self.step * self.window // self.source.tile

    @property
    def field_bits(self) -> int:
        return 1 + (self.window * self.pool**2 - 1).bit_length()

    @property
    def code_dtype(self) -> torch.dtype:
        """A collapsed code has one field, with the winning frame above it."""
        bits = 32 if self.collapse else self.step * self.field_bits
        return torch.int8 if bits <= 8 else torch.int16 if bits <= 16 else torch.int32
