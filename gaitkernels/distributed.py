"""Gathering a batch across processes."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


def process_count() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, local: Tensor) -> Tensor:
        slices = [torch.empty_like(local) for _ in range(process_count())]
        dist.all_gather(slices, local)
        return torch.cat(slices)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad.chunk(process_count())[dist.get_rank()] * process_count()


def gather(local: Tensor) -> Tensor:
    """Every process's `local`, joined along the first axis in rank order. All must have the same shape.

    Each process is expected to compute the same loss from the result. It keeps the gradient of its own slice, times
    the number of processes to undo DDP's averaging, so the weights get the gradient of the global batch.
    """
    return local if process_count() == 1 else _Gather.apply(local.contiguous())
