"""The batch-all triplet loss, per strip."""

import torch
from torch import Tensor, nn

from gaitkernels import distributed
from gaitkernels.reference.checks import check_axes, check_device


def check_triplet(embeddings: Tensor, labels: Tensor) -> None:
    check_axes("embeddings", embeddings, "N C strips")
    if labels.shape != (embeddings.size(0),):
        raise ValueError(f"labels must have shape [{embeddings.size(0)}], one per embedding, got {list(labels.shape)}")
    check_device("labels", labels, embeddings)


def triplet_loss(embeddings: Tensor, labels: Tensor, margin: float = 0.2) -> Tensor:
    """Per strip, the mean of the non-zero hinges over all triplets; then the mean over strips."""
    check_triplet(embeddings, labels)
    points = embeddings.permute(2, 0, 1).to(torch.promote_types(embeddings.dtype, torch.float32))
    distances = torch.cdist(points, points, compute_mode="donot_use_mm_for_euclid_dist")
    same = labels[:, None] == labels
    # Axes: strip, anchor, positive, negative. An anchor counts as its own positive.
    hinges = (distances[..., None] - distances[:, :, None] + margin).relu() * (same[..., None] & ~same[:, None])
    return (hinges.sum((1, 2, 3)) / (hinges > 0).sum((1, 2, 3)).clamp(min=1)).mean()


class TripletLoss(nn.Module):
    """The triplet loss of embeddings `[N, C, strips]` and labels `[N]`, in at least float32.

    Args:
        gather: Inside a process group, take triplets from the global batch. Every process must bring the same N.
    """

    def __init__(self, margin: float = 0.2, *, gather: bool = True) -> None:
        super().__init__()
        self.margin, self.gather = margin, gather

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        if self.gather:
            embeddings, labels = distributed.gather(embeddings), distributed.gather(labels)
        return self._loss(embeddings, labels)

    def _loss(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        return triplet_loss(embeddings, labels, self.margin)

    def extra_repr(self) -> str:
        return f"margin={self.margin}"
