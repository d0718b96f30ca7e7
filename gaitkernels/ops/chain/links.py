"""The description of a chain."""

from typing import NamedTuple

from torch import Tensor

from gaitkernels.reference.fpsl import Parts


class Link(NamedTuple):
    """A 3x3x3 FPSL, then LMA, then spatial pooling, then with `collapse` the maximum over frames."""

    weight: Tensor
    bias: Tensor | None
    parts: Parts
    negative_slope: float | None
    algorithm: str
    window: int = 1
    pool: int = 1
    collapse: bool = False

    @property
    def keeps_order(self) -> bool:
        """Whether a maximum may be taken before the activation."""
        return self.negative_slope is None or self.negative_slope >= 0

    def resolved_algorithm(self, input_needs_grad: bool) -> str:
        """Winograd's rounding breaks ties between identical frames. Only the gradient of the chain's input notices."""
        return "direct" if input_needs_grad and self.algorithm == "auto" else self.algorithm


class Chain(NamedTuple):
    """Links in sequence, then any branches, whose outputs are joined along height."""

    links: list[Link]
    branches: list["Chain"]

    @property
    def forks(self) -> bool:
        """Whether its input has several readers."""
        return not self.links and len(self.branches) > 1

    def first_links(self) -> list[Link]:
        return self.links[:1] or [link for branch in self.branches for link in branch.first_links()]
