"""Running a model on an example without leaving a mark on it, to compare and time its two forms."""

import math
import random
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

# The first round warms up.
_ROUNDS = 4
# Relative errors of outputs and of gradients. A maximum that rounding flips moves gradients by percents.
_FLOAT32_LIMITS, _LOW_PRECISION_LIMITS = (1e-3, 5e-2), (5e-2, 3e-1)


@dataclass(frozen=True)
class Comparison:
    """Errors are norms of the difference over norms of the original. Times are for one call, with its backward pass."""

    output_error: float
    gradient_error: float | None
    seconds_before: float
    seconds_after: float

    @property
    def speedup(self) -> float:
        return self.seconds_before / self.seconds_after

    def __str__(self) -> str:
        passes, errors = "Forward", f"{self.output_error:.1e} in outputs"
        if self.gradient_error is not None:
            passes, errors = "Forward and backward", f"{errors}, {self.gradient_error:.1e} in gradients"
        times = f"{1e3 * self.seconds_before:.1f} ms before, {1e3 * self.seconds_after:.1f} ms after"
        return f"Relative error: {errors}\n{passes}: {times} ({self.speedup:.2f}x)"


class _Run(NamedTuple):
    outputs: list[Tensor]
    gradients: list[Tensor]
    seconds: float


def compare(model: nn.Module, example: Sequence[Any], switch: Callable[[bool], None]) -> Comparison:
    """`switch` turns the kernels on and off. Raises if the two forms disagree."""
    # DDP would wait for the gradients of its real parameters.
    model = model.module if isinstance(model, nn.parallel.DistributedDataParallel) else model
    if any(map(nn.parameter.is_lazy, [*model.parameters(), *model.buffers()])):
        raise ValueError("the model has lazy layers; call it once before giving accelerate an example")

    def run(accelerated: bool) -> _Run:
        switch(accelerated)
        return _run(model, example)

    before, after = run(False), run(True)
    if not before.outputs:
        raise ValueError("the model returned no floating-point tensor for the example, so there is nothing to compare")
    output_error = max(_error([ours], [theirs]) for ours, theirs in zip(after.outputs, before.outputs, strict=True))
    gradient_error = _error(after.gradients, before.gradients) if before.gradients else None
    limits = _LOW_PRECISION_LIMITS if _has_low_precision(model) else _FLOAT32_LIMITS
    for name, error, limit in zip(("outputs", "gradients"), (output_error, gradient_error or 0), limits):
        if error > limit:
            raise RuntimeError(
                f"on the example, the accelerated model's {name} differ by {error:.1e}, "
                f"above the limit of {limit:.0e}. The model is unchanged."
            )
    rounds = [(run(False).seconds, run(True).seconds) for _ in range(_ROUNDS - 1)]
    return Comparison(output_error, gradient_error, *map(min, zip(*rounds)))


def _has_low_precision(model: nn.Module) -> bool:
    if torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda"):
        return True
    # A GPU convolves float32 as TF32 by default.
    return any(parameter.is_cuda or parameter.element_size() < 4 for parameter in model.parameters())


def _error(ours: list[Tensor], theirs: list[Tensor]) -> float:
    """Over the values that the original has finite, since a textbook GeM overflows where ours does not."""
    actual, expected = (torch.cat([tensor.cpu().double().flatten() for tensor in side]) for side in (ours, theirs))
    finite = expected.isfinite()
    difference = (actual - expected)[finite].norm()
    return float((difference / expected[finite].norm()).nan_to_num(math.inf)) if difference != 0 else 0.0


def _run(model: nn.Module, example: Sequence[Any]) -> _Run:
    inputs = tree_map_only(Tensor, lambda x: x.detach().clone().requires_grad_(x.requires_grad), example)
    gpus = {x.device for x in (*tree_leaves(inputs), *model.parameters()) if isinstance(x, Tensor) and x.is_cuda}

    def now() -> float:
        for gpu in gpus:
            torch.cuda.synchronize(gpu)
        return time.perf_counter()

    with _same_random_numbers(gpus), _scratch_state(model):
        start = now()
        outputs = [y for y in tree_leaves(model(*inputs)) if isinstance(y, Tensor) and y.is_floating_point()]
        seconds = now() - start
        if roots := [y for y in outputs if y.requires_grad and model.training]:
            # A plain sum has no gradient through BatchNorm.
            directions = [torch.randn(y.shape, device=y.device).to(y.dtype) for y in roots]
            start = now()
            torch.autograd.backward(roots, directions)
            seconds += now() - start
        gradients = [parameter.grad for parameter in model.parameters() if parameter.grad is not None]
    return _Run([y.detach() for y in outputs], gradients, seconds)


@contextmanager
def _same_random_numbers(gpus: set[torch.device]) -> Iterator[None]:
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(list(gpus)):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@contextmanager
def _scratch_state(model: nn.Module) -> Iterator[None]:
    """Give every module copies of its tensors and containers. A model that holds a loader has no deep copy."""
    copies: dict[int, Tensor] = {}

    def scratch(value: Any) -> Any:
        if isinstance(value, Tensor):
            if id(value) not in copies:
                clone = value.detach().clone()
                is_parameter = isinstance(value, nn.Parameter)
                copies[id(value)] = nn.Parameter(clone, value.requires_grad) if is_parameter else clone
            return copies[id(value)]
        if type(value) in (dict, OrderedDict):
            return type(value)((key, scratch(item)) for key, item in value.items())
        return [scratch(item) for item in value] if type(value) is list else value

    saved = [(vars(module), dict(vars(module))) for module in model.modules()]
    try:
        for attributes, originals in saved:
            attributes.update(scratch(originals))
        yield
    finally:
        for attributes, originals in saved:
            attributes.clear()
            attributes.update(originals)
        # Autocast would keep the copies' casts alive.
        torch.clear_autocast_cache()
