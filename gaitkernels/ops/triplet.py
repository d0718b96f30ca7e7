"""The triplet loss from sorted distances: O(N² log N) for each strip, with no host synchronisation."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gaitkernels.ops.registry import Operator, needs_grad
from gaitkernels.ops.tensors import absent
from gaitkernels.reference.checks import has_float64
from gaitkernels.reference.triplet import check_triplet


class Settings(NamedTuple):
    margin: float
    input_grad: bool


def _distances(points: Tensor) -> Tensor:
    """`[strips, N, N]` for float64 points. In float32, `x² + y² - 2xy` would put a point 0.01 from itself."""
    products = points @ points.mT
    norms = products.diagonal(dim1=1, dim2=2)
    return (norms[:, :, None] + norms[:, None]).sub_(products, alpha=2).clamp_(min=0).sqrt_()


def _count_active(distances: Tensor, labels: Tensor, margin: float) -> tuple[Tensor, Tensor]:
    """For each anchor and other point, the active triplets with that point as the positive, and as the negative."""
    same = labels[:, None] == labels
    limits, negatives = (distances + margin).where(same, -torch.inf), distances.masked_fill(same, torch.inf)
    as_positive = torch.searchsorted(negatives.sort().values, limits)
    return as_positive, len(labels) - torch.searchsorted(limits.sort().values, negatives, right=True)


class Triplets(Operator, name="triplet_loss"):
    """The sum of active hinges is linear in the distances, so its gradient comes with it at little cost."""

    @staticmethod
    def allocate(embeddings: Tensor, labels: Tensor, settings: Settings) -> tuple[Tensor, ...]:
        loss = embeddings.new_empty((), dtype=torch.promote_types(embeddings.dtype, torch.float32))
        return loss, loss.new_empty(embeddings.shape) if settings.input_grad else absent(loss)

    @staticmethod
    def compute(outputs: Sequence[Tensor], embeddings: Tensor, labels: Tensor, settings: Settings) -> None:
        loss, gradient = outputs
        points = embeddings.permute(2, 0, 1).to(torch.float64, memory_format=torch.contiguous_format)
        distances = _distances(points)
        as_positive, as_negative = _count_active(distances, labels, settings.margin)
        active = as_positive.sum((1, 2), keepdim=True, dtype=torch.float64)
        divisors = active.clamp(min=1).mul_(len(points))
        weights = (as_positive - as_negative) / divisors
        loss.copy_((weights * distances).sum().add_((active / divisors).sum(), alpha=settings.margin))
        if settings.input_grad:
            pulls = (weights / distances).masked_fill_(distances == 0, 0)
            pulls = pulls + pulls.mT
            gradient.permute(2, 0, 1).copy_((pulls.sum(2, keepdim=True) * points).baddbmm_(pulls, points, alpha=-1))

    @staticmethod
    def keep(outputs: Sequence[Tensor], embeddings: Tensor, labels: Tensor, settings: Settings) -> Sequence[Tensor]:
        return outputs[1:]

    @staticmethod
    def backward(
        grad: Tensor, kept: Sequence[Tensor], needed: Sequence[bool], settings: Settings
    ) -> Sequence[Tensor | None]:
        return grad * kept[0], None


def triplet_loss(embeddings: Tensor, labels: Tensor, margin: float = 0.2) -> Tensor:
    """For embeddings `[N, C, strips]`: the mean over strips of the mean non-zero hinge over all triplets."""
    check_triplet(embeddings, labels)
    if not has_float64(embeddings.device):
        return triplet_loss(embeddings.cpu(), labels.cpu(), margin).to(embeddings.device)
    return Triplets.apply(embeddings, labels, Settings(float(margin), needs_grad(embeddings)))[0]
