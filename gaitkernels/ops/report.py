"""Which path an operator takes on a device, in words, for `doctor` and for every command's first line."""

from typing import NamedTuple

import torch

from gaitkernels.ops import dispatch
from gaitkernels.ops.gei import extension


class Path(NamedTuple):
    name: str
    reason: str
    uses_kernels: bool


def path_of(operator: str, device: torch.device, dtype: torch.dtype) -> Path:
    """GEI has the CUDA extension, and every other operator has Triton kernels."""
    obstacle = extension.obstacle(device, dtype) if operator == "GEI" else dispatch.machine_obstacle(device)
    forced = dispatch.forced_backend()
    reason = f"the backend {forced} is forced" if forced else None
    if obstacle is None and forced != "torch" and (forced or device.type == "cuda"):
        reason = reason or "the GPU is supported; PyTorch takes inputs that are too small to gain"
        return Path("CUDA extension" if operator == "GEI" else "Triton", reason, True)
    reason = obstacle or reason or "the interpreter runs only when forced"
    return Path("CPU path" if device.type == "cpu" else "reference", reason, False)
