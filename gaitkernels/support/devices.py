"""Where a command computes, in which precision, and telling the user so."""

import os
import re
import shutil
from typing import Literal, NamedTuple, get_args

import torch

from gaitkernels.ops.report import path_of
from gaitkernels.reference.checks import check_choice
from gaitkernels.support.text import say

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


def free_bytes(device: torch.device) -> int:
    """What a GPU can still give this process, including what PyTorch holds in reserve."""
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


def is_finite(tensor: torch.Tensor) -> bool:
    return not tensor.isfinite().logical_not_().any()


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    enabled = dtype != torch.float32
    # A cast cached outside a CUDA graph would be stale inside it.
    return torch.autocast(device.type, dtype if enabled else None, enabled=enabled, cache_enabled=False)


class UnusedGpu(NamedTuple):
    """Why PyTorch offers no GPU. It is a fault if there is one that a repair would bring into use."""

    reason: str
    is_fault: bool


def unused_gpu() -> UnusedGpu | None:
    if torch.cuda.is_available():
        return None
    if torch.version.cuda is None:
        advice = "; install a CUDA build to use this machine's GPU" if shutil.which("nvidia-smi") else ""
        return UnusedGpu(f"this build of PyTorch has no CUDA{advice}", False)
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) in ("", "-1"):
        return UnusedGpu(f"CUDA_VISIBLE_DEVICES={visible!r} hides every GPU", False)
    # `is_available` hides the cause, which only an attempt to start gives.
    cause = "CUDA reports no device"
    try:
        torch.cuda.init()
    except (RuntimeError, AssertionError) as error:
        cause = str(error).partition(". ")[0].strip()
    if "no NVIDIA driver" in cause or "No CUDA GPUs" in cause:
        return UnusedGpu("no NVIDIA GPU or driver was found", False)
    advice = "update the driver, or install a PyTorch built for a CUDA version that it supports"
    return UnusedGpu(f"PyTorch's CUDA {torch.version.cuda} cannot start ({cause}); {advice}", True)


def device_name(device: torch.device) -> str:
    return f"{torch.cuda.get_device_name(device)} ({device})" if device.type == "cuda" else device.type


def announce(device: torch.device, dtype: torch.dtype, operator: str, *, automatic: bool) -> None:
    """Say where a command computes and on `operator`'s path, and why not on a GPU if the choice was `automatic`."""
    path = path_of(operator, device, dtype)
    lines = [f"Running on {device_name(device)} in {str(dtype).removeprefix('torch.')}. Path: {path.name}."]
    if device.type == "cuda" and not path.uses_kernels:
        lines.append(f"The kernels are not used: {path.reason}.")
    if automatic and (unused := unused_gpu()):
        lines.append(f"No GPU is used: {unused.reason}.")
    say("\n".join(lines))
