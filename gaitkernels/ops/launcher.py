"""Launching a Triton kernel with less host time than `kernel[grid](...)`, which works out its signature each time."""

from collections.abc import Hashable, Sequence
from typing import Any

import triton
from torch import Tensor

_compiled: dict[Hashable, Any] = {}


def may_skip_checks(x: Tensor) -> bool:
    """The interpreter compiles nothing, and a profiler's hooks want the details that are left out here."""
    return x.is_cuda and not triton.knobs.runtime.launch_enter_hook.calls


def launch(
    kernel: Any,
    grid: tuple[int, int, int],
    tensors: Sequence[Any],
    sizes: Sequence[float],
    constants: tuple[Hashable, ...],
    warps: int = 4,
    stages: int = 3,
    never_spill: bool = False,
) -> None:
    """The kernel takes `tensors` or None, then `sizes`, then `constants`. The first tensor's device must be current.

    Integer sizes must fit 32 bits and be in `do_not_specialize`, so that the compiled code does not depend on them.
    ptxas may spill a few bytes to fit more programs on a multiprocessor, unless told to `never_spill`.
    """
    arguments, key = (*tensors, *sizes, *constants), None
    if may_skip_checks(tensors[0]):
        device = tensors[0].get_device()
        kinds = [None if tensor is None else (tensor.dtype, tensor.data_ptr() % 16 == 0) for tensor in tensors]
        key = (id(kernel), device, constants, warps, stages, never_spill, *kinds)
        if (compiled := _compiled.get(key)) is not None:
            stream = triton.runtime.driver.active.get_current_stream(device)
            compiled.run(*grid, stream, compiled.function, compiled.packed_metadata, None, None, None, *arguments)
            return
    compiled = kernel[grid](*arguments, num_warps=warps, num_stages=stages, maxnreg=255 if never_spill else None)
    if key is not None:
        _compiled[key] = compiled
