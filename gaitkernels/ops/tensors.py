"""Layouts, sizes and uploads, for the code that launches kernels."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
# From this size on, malloc maps fresh pages for every tensor.
FRESH_PAGES_BYTES = 2**25
# A replayed CUDA graph copies from the same host buffers again, so they must outlive it.
_captured_uploads: list[Tensor] = []


def cdiv(numerator: int, denominator: int) -> int:
    return (numerator + denominator - 1) // denominator


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def memory_format(rank: int, channels_last: bool) -> torch.memory_format:
    return _CHANNELS_LAST[rank] if channels_last else torch.contiguous_format


def is_channels_last(x: Tensor) -> bool:
    """Whether channels are the innermost axis, also in a slice. A contiguous tensor never counts."""
    return x.stride(1) == 1 and x.size(1) > 1 and not x.is_contiguous()


def dense(x: Tensor, channels_last: bool) -> Tensor:
    """`x` with no gaps or repeats, in one of the two layouts that kernels address."""
    return x.contiguous(memory_format=memory_format(x.dim(), channels_last))


def empty(like: Tensor, shape: Sequence[int], channels_last: bool, dtype: torch.dtype | None = None) -> Tensor:
    layout, dtype = memory_format(len(shape), channels_last), dtype or like.dtype
    if type(like) is Tensor and like.is_cpu and (size := math.prod(shape) * dtype.itemsize) >= FRESH_PAGES_BYTES:
        # Faulting small pages in takes longer than most operators do, and numpy asks for huge ones.
        storage = torch.from_numpy(np.empty(size, np.uint8)).untyped_storage()
        strides = torch.empty(shape, device="meta", memory_format=layout).stride()
        return like.new_empty(0, dtype=dtype).set_(storage, 0, shape, strides)
    return torch.empty(shape, dtype=dtype, device=like.device, memory_format=layout)


def absent(like: Tensor) -> Tensor:
    """Stands for an output that this call does not produce: a registered operator cannot return None."""
    return like.new_empty(0)


def present(tensor: Tensor) -> Tensor | None:
    return tensor if tensor.numel() else None


def upload(values: Tensor | Sequence[int] | Sequence[Sequence[int]], device: torch.device) -> Tensor:
    """Host integers as an int64 tensor on `device`, without waiting for its stream."""
    values = torch.as_tensor(values, dtype=torch.int64, device="cpu")
    if device.type != "cuda":
        return values.to(device).contiguous()
    # Always a copy: the caller may reuse its tensor before the transfer happens.
    staged = torch.empty(values.shape, dtype=torch.int64, device="cpu", pin_memory=True).copy_(values)
    if torch.cuda.is_current_stream_capturing():
        _captured_uploads.append(staged)
    return staged.to(device, non_blocking=True)
