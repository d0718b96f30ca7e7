"""The CUDA extension of `csrc/`. It takes addresses and a stream, so it loads beside any version of torch."""

from functools import cache
from importlib import import_module
from types import ModuleType

import torch
from torch import Tensor

from gaitkernels.ops import dispatch, hardware
from gaitkernels.ops.tensors import upload
from gaitkernels.reference.gei import full_scale

_ELEMENTS = {
    torch.uint8: "uint8",
    torch.bool: "uint8",
    torch.float16: "float16",
    torch.bfloat16: "bfloat16",
    torch.float32: "float32",
}


def _load() -> tuple[ModuleType | None, str | None]:
    try:
        return import_module("gaitkernels._gei_cuda"), None
    except ModuleNotFoundError:
        return None, "the CUDA extension was not built; reinstall with nvcc on PATH or CUDA_HOME set"
    except ImportError as error:
        return None, f"the CUDA extension failed to load: {error}"


module, load_problem = _load()


@cache
def runtime_problem() -> str | None:
    """The extension carries its own CUDA runtime, which may need a newer driver than torch does."""
    if module is None:
        return load_problem
    error = module.runtime_error()
    return f"the CUDA extension's runtime cannot start: {error}" if error else None


def obstacle(device: torch.device, dtype: torch.dtype) -> str | None:
    if dtype not in _ELEMENTS:
        return f"the CUDA extension does not take {dtype}"
    return dispatch.gpu_obstacle(device) or runtime_problem()


def mean_frames(frames: Tensor, ranges: Tensor | None, out: Tensor) -> None:
    """`frames` is `[T, H, W]` with `ranges`, and `[M, T, H, W]` without."""
    assert module is not None
    frames = frames.contiguous()
    on_device = None if ranges is None else upload(ranges, frames.device)
    module.mean_frames(
        frames=frames.data_ptr(),
        element=getattr(module.Element, _ELEMENTS[frames.dtype]),
        ranges=0 if on_device is None else on_device.data_ptr(),
        out=out.data_ptr(),
        images=out.size(0),
        length=frames.size(-3) if ranges is None else int((ranges[:, 1] - ranges[:, 0]).max()),
        pixels=out.size(1) * out.size(2),
        full_scale=full_scale(frames),
        multiprocessors=hardware.describe(frames.device).multiprocessors,
        device=frames.device.index or 0,
        stream=_stream(frames.device),
    )


def _stream(device: torch.device) -> int:
    return torch.cuda.current_stream(device).cuda_stream
