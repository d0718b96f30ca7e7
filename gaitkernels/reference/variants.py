"""The networks of the GaitFM paper's Table 1, and the options that its ablations vary."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gaitkernels.reference.checks import check_choice, check_count
from gaitkernels.reference.fpsl import Parts, strip_heights


class Network(NamedTuple):
    """One branch: the (in, out) channels of each convolution of stages 3 to 5, and the pool that follows LMA."""

    stages: tuple[tuple[tuple[int, int], ...], ...]
    spatial_pool: int


STEM = ((1, 32), (32, 32))
VARIANTS = {
    "casia-b": Network((((32, 64),), ((64, 128),), ((128, 128),)), spatial_pool=1),
    "ou-mvlp": Network((((32, 64), (64, 64)), ((64, 128), (128, 128)), ((128, 256), (256, 256))), spatial_pool=2),
}
BRANCHES = ("global", "part")
POOLINGS = ("wgem", "gem", "max", "mean")


@dataclass
class GaitFMConfig:
    """The arguments of `GaitFM` that a checkpoint remembers."""

    variant: str
    classes: int
    height: int
    parts: Parts
    shared: bool
    branches: str | Sequence[str]
    window: int
    pooling: str

    def __post_init__(self) -> None:
        check_choice("variant", self.variant, list(VARIANTS))
        check_choice("pooling", self.pooling, POOLINGS)
        check_count("classes", self.classes)
        check_count("height", self.height, least=self.network.spatial_pool)
        check_count("window", self.window)
        chosen = [self.branches] if isinstance(self.branches, str) else self.branches
        if not chosen or not set(chosen) <= set(BRANCHES):
            raise ValueError(f"branches must be 'global', 'part' or both, got {self.branches!r}")
        self.branches = tuple(name for name in BRANCHES if name in chosen)
        # Plain ints, because a checkpoint refuses to load numpy's.
        self.classes, self.height, self.window = int(self.classes), int(self.height), int(self.window)
        if "part" in self.branches:
            heights, shrink = strip_heights(self.parts, self.height), self.network.spatial_pool
            if any(height % shrink for height in heights):
                raise ValueError(f"{self.variant} needs parts whose heights are multiples of {shrink}, got {heights}")
            self.parts = heights if isinstance(self.parts, Sequence) else len(heights)

    @property
    def network(self) -> Network:
        return VARIANTS[self.variant]

    @property
    def channels(self) -> int:
        return self.network.stages[-1][-1][1]

    @property
    def strips(self) -> int:
        return len(self.branches) * (self.height // self.network.spatial_pool)

    def parts_after(self, shrink: int) -> Parts:
        """`parts` for features that are `shrink` times shorter than the clips."""
        return [height // shrink for height in self.parts] if isinstance(self.parts, Sequence) else self.parts
