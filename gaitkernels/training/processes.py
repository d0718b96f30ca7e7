"""The processes of a run under torchrun."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from gaitkernels.distributed import process_count

T = TypeVar("T")


@contextmanager
def process_group(device: torch.device) -> Iterator[None]:
    """Make `device` current, and join torchrun's other processes if there are any."""
    join = int(os.environ.get("WORLD_SIZE", 1)) > 1 and "RANK" in os.environ and not dist.is_initialized()
    with torch.cuda.device(device if device.type == "cuda" else -1):
        if join:
            dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
        yield
        # Not after an error: NCCL would wait for the other processes, which torchrun is about to end.
        if join:
            dist.destroy_process_group()


def rank() -> int:
    return dist.get_rank() if process_count() > 1 else 0


def own_share(batch: int) -> slice:
    """This process's part of a global batch."""
    if batch % process_count():
        raise ValueError(f"A batch of {batch} cannot be shared equally by {process_count()} processes.")
    size = batch // process_count()
    return slice(rank() * size, (rank() + 1) * size)


def from_first(value: T) -> T:
    """The first process's `value`, in every process."""
    shared = [value]
    if process_count() > 1:
        dist.broadcast_object_list(shared)
    return shared[0]


def total(values: Tensor) -> Tensor:
    """The sum over processes, in place."""
    if process_count() > 1:
        dist.all_reduce(values)
    return values
