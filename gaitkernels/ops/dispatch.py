"""Which implementation an operator takes."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

import torch

from gaitkernels.ops import toolchain
from gaitkernels.reference.checks import check_choice

BACKENDS = ("triton", "torch")
KERNEL_DTYPES = (torch.float16, torch.bfloat16, torch.float32)
_TINY_VALUES = 2**15
HAS_TRITON = find_spec("triton") is not None
INTERPRETED = os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "y", "yes", "on", "true")

# One setting for all threads, so that autograd's and DataParallel's workers see it.
_forced = os.environ.get("GAITKERNELS_BACKEND", "").strip().lower() or None
if _forced is not None:
    check_choice("GAITKERNELS_BACKEND", _forced, BACKENDS)


@contextmanager
def backend(name: str | None) -> Iterator[None]:
    """Force "triton" (the GPU kernels) or "torch" (PyTorch's operators); None picks the fastest that applies.

    A forced backend raises where it cannot run. The default is the environment variable `GAITKERNELS_BACKEND`.
    """
    global _forced
    if name is not None:
        check_choice("backend", name, BACKENDS)
    previous, _forced = _forced, name
    try:
        yield
    finally:
        _forced = previous


def forced_backend() -> str | None:
    return _forced


def is_tiny(x: torch.Tensor) -> bool:
    """Whether the reference would finish while a CPU path was still setting up."""
    return _forced is None and not torch.compiler.is_compiling() and x.numel() < _TINY_VALUES


def is_exporting() -> bool:
    """In torch 2.11, `torch.compiler.is_exporting()` is true under `torch.compile` too."""
    return torch.compiler._is_exporting_flag


def gpu_obstacle(device: torch.device) -> str | None:
    if device.type != "cuda":
        return f"the tensors are on {device.type}, not on an NVIDIA GPU"
    if torch.version.hip is not None:
        return "the kernels need an NVIDIA GPU"
    major, minor = torch.cuda.get_device_capability(device)
    if major < 8:
        return f"the kernels need compute capability 8.0 (Ampere) or later, and this GPU has {major}.{minor}"
    return None


class KernelsUnusedWarning(RuntimeWarning):
    """This machine cannot run the kernels on its GPU."""


def machine_obstacle(device: torch.device) -> str | None:
    """Why no Triton kernel can run on `device`, or None if they can."""
    if not HAS_TRITON:
        return "Triton is not installed"
    if INTERPRETED and device.type == "cpu":
        return None
    # A subprocess cannot be traced, and Inductor has the same needs.
    return gpu_obstacle(device) or (None if torch.compiler.is_compiling() else toolchain.obstacle())


def triton_obstacle(device: torch.device, dtype: torch.dtype) -> str | None:
    """Why Triton kernels cannot run on such tensors, or None if they can. Warns if a GPU goes without them."""
    if dtype not in KERNEL_DTYPES:
        return f"the kernels take float16, bfloat16 and float32, not {dtype}"
    obstacle = machine_obstacle(device)
    if obstacle and device.type == "cuda" and _forced is None and not torch.compiler.is_compiling():
        warnings.warn(f"gaitkernels uses PyTorch's slower operators: {obstacle}", KernelsUnusedWarning, stacklevel=1)
    return obstacle


def use_kernels(operator: str, obstacle: str | None, *, faster: bool) -> bool:
    """Whether to run an operator's GPU kernels, given what prevents them and whether they would win."""
    if _forced == "triton":
        if obstacle is not None:
            raise RuntimeError(f'{operator} cannot run under backend("triton"): {obstacle}')
        return True
    return _forced is None and obstacle is None and faster
