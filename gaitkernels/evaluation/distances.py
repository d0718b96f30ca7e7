"""Distances between embeddings: the mean over strips of each strip's Euclidean distance."""

from collections.abc import Iterator

import torch
from torch import Tensor

from gaitkernels.support.devices import free_bytes

# The most numbers in one block of embeddings or of distances: 128 MiB.
BLOCK = 2**25


def paired_distances(a: Tensor, b: Tensor) -> Tensor:
    """The distance between embeddings `[..., C, strips]` that correspond."""
    return (a - b).norm(dim=-2).mean(-1)


def room_for(embedding: Tensor, device: torch.device) -> int:
    """How many such embeddings a search may keep on `device`."""
    free = free_bytes(device) if device.type == "cuda" else 0
    return max(free // 2 // embedding.nbytes, BLOCK // embedding.numel(), 1)


def distance_blocks(
    values: Tensor, rows: Tensor, gallery: Tensor, entries: Tensor, device: torch.device
) -> Iterator[tuple[Tensor, Tensor]]:
    """For a few `rows` of `values` at a time: those rows, and their distances to the `entries` of `gallery`."""
    size = gallery[0].numel()
    pieces = entries.split(max(BLOCK // size, 1))
    # The matrix product behind cdist loses digits to any offset that the embeddings share.
    centre = gallery[pieces[0]].mean(0).to(device)

    def by_strip(embeddings: Tensor) -> Tensor:
        return (embeddings.to(device) - centre).permute(2, 0, 1).contiguous()

    resident = None
    if len(entries) <= room_for(gallery[0], device):
        resident = centre.new_empty(centre.size(1), len(entries), centre.size(0))
        for piece, place in zip(pieces, resident.split(len(pieces[0]), 1)):
            place.copy_(by_strip(gallery[piece]))

    for some in rows.split(max(BLOCK // max(size, len(entries)), 1)):
        probes, done = by_strip(values[some]), 0
        distances = probes.new_zeros(len(some), len(entries))
        for block in (by_strip(gallery[piece]) for piece in pieces) if resident is None else [resident]:
            for probe_strip, entry_strip in zip(probes, block):
                distances[:, done : done + len(entry_strip)] += torch.cdist(probe_strip, entry_strip)
            done += block.size(1)
        yield some, distances.div_(len(probes))
