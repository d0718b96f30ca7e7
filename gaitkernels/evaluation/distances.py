"""Distances between embeddings: the mean over strips of each strip's Euclidean distance."""

from collections.abc import Iterator

import torch
from torch import Tensor

# The most numbers in one block of embeddings or of distances: 128 MiB.
BLOCK = 2**25


def paired_distances(a: Tensor, b: Tensor) -> Tensor:
    """The distance between embeddings `[..., C, strips]` that correspond."""
    return (a - b).norm(dim=-2).mean(-1)


def distance_blocks(
    values: Tensor, rows: Tensor, gallery: Tensor, device: torch.device
) -> Iterator[tuple[Tensor, Tensor]]:
    """For a few of `rows` at a time: those rows, and their distances `[rows, len(gallery)]` on `device`."""
    size = gallery[0].numel()
    # The matrix product behind cdist loses digits to any offset that the embeddings share.
    centre = gallery.mean(0).to(device)

    def by_strip(embeddings: Tensor) -> Tensor:
        return (embeddings.to(device) - centre).permute(2, 0, 1).contiguous()

    for some in rows.split(max(BLOCK // max(size, len(gallery)), 1)):
        probes = by_strip(values[some])
        distances = probes.new_zeros(len(some), len(gallery))
        step = max(BLOCK // size, 1)
        for entries, total in zip(gallery.split(step), distances.split(step, 1)):
            for probe_strip, entry_strip in zip(probes, by_strip(entries)):
                total += torch.cdist(probe_strip, entry_strip)
        yield some, distances.div_(len(probes))
