"""Where a command computes, and in which precision."""

import os
import re
from typing import Literal, get_args

import torch

from gaitkernels.reference.checks import check_choice

Precision = Literal["auto", "float32", "float16", "bfloat16"]
PRECISIONS = get_args(Precision)


def choose_device(name: str = "auto") -> torch.device:
    """The device called `name`. "auto" is a GPU if there is one; under torchrun, each process takes its own."""
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise ValueError(f"device must be auto, cpu, cuda or cuda:N, got {name!r}")
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    index = int(name.partition(":")[2] or os.environ.get("LOCAL_RANK", "0"))
    if index >= torch.cuda.device_count():
        raise ValueError(f"There is no GPU cuda:{index}: PyTorch sees {torch.cuda.device_count()}.")
    return torch.device("cuda", index)


def choose_dtype(precision: str, device: torch.device) -> torch.dtype:
    """The dtype called `precision`. "auto" is float16 on a GPU, as GaitFM's authors train, and float32 on a CPU."""
    check_choice("precision", precision, PRECISIONS)
    if precision == "auto":
        return torch.float16 if device.type == "cuda" else torch.float32
    return getattr(torch, precision)


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    enabled = dtype != torch.float32
    # A cast cached outside a CUDA graph would be stale inside it.
    return torch.autocast(device.type, dtype if enabled else None, enabled=enabled, cache_enabled=False)
