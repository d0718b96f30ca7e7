"""The triplet loss from sorted distances: O(N² log N) for each strip, with no host synchronisation."""

import torch
from torch import Tensor

from gaitkernels.reference.triplet import check_triplet


def _distances(points: Tensor) -> Tensor:
    """`[strips, N, N]`, with zero gradient where two points coincide.

    In float32, `x² + y² - 2xy` would put a point 0.01 from itself. `torch.cdist`'s exact mode has no such error, but on
    a GPU its backward pass stores all N x N x C differences.
    """
    products = points @ points.mT
    # Not `products.diagonal()`, whose gradient Inductor gets wrong here (torch 2.14).
    norms = torch.where(torch.eye(points.size(1), dtype=torch.bool, device=points.device), products, 0).sum(2)
    squares = norms[:, :, None] + norms[:, None] - 2 * products
    coincide = squares <= 0
    return squares.masked_fill(coincide, 1).sqrt().masked_fill(coincide, 0)


def triplet_loss(embeddings: Tensor, labels: Tensor, margin: float = 0.2) -> Tensor:
    """For embeddings `[N, C, strips]`: the mean over strips of the mean non-zero hinge over all triplets."""
    check_triplet(embeddings, labels)
    points = embeddings.permute(2, 0, 1).to(torch.float64, memory_format=torch.contiguous_format)
    distances, same = _distances(points), labels[:, None] == labels
    # The sum of active hinges is linear in the distances, with each pair weighted by how many triplets it is active in.
    limits = torch.where(same, distances.detach() + margin, -torch.inf)
    negatives = torch.where(same, torch.inf, distances.detach())
    as_positive = torch.searchsorted(negatives.sort().values, limits)
    as_negative = len(labels) - torch.searchsorted(limits.sort().values, negatives, right=True)
    active = as_positive.sum((1, 2)).double()
    total = ((as_positive - as_negative) * distances).sum((1, 2)) + margin * active
    return (total / active.clamp(min=1)).mean().to(torch.promote_types(embeddings.dtype, torch.float32))
