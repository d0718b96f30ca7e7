"""One optimiser step, in mixed precision, with no host synchronisation."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from gaitkernels.distributed import process_count
from gaitkernels.support.devices import autocast
from gaitkernels.support.text import say

WARM_UP_STEPS = 3


class Step:
    """Minimises the sum of the losses that `objective` returns, with Adam.

    Args:
        graph: On a single GPU, replay the step as a CUDA graph. The inputs' shapes must then stay fixed.
    """

    def __init__(
        self,
        objective: nn.Module,
        dtype: torch.dtype,
        learning_rate: float,
        weight_decay: float,
        *,
        graph: bool = False,
    ) -> None:
        self.device, self.dtype = next(objective.parameters()).device, dtype
        graph = graph and self.device.type == "cuda" and process_count() == 1
        self.objective = DistributedDataParallel(objective) if process_count() > 1 else objective
        # Fused Adam skips an overflowed step on the device, so loss scaling never waits for the GPU.
        self.optimizer = torch.optim.Adam(objective.parameters(), learning_rate, weight_decay=weight_decay, fused=True)
        self.learning_rate = learning_rate
        if self.device.type == "cuda":
            # A CUDA graph would keep a number as it was at capture, but reads a tensor anew.
            self.optimizer.param_groups[0]["lr"] = torch.full((), learning_rate, device=self.device)
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=dtype == torch.float16)
        self._graphed = _Graphed() if graph else None

    def __call__(self, *inputs: Tensor) -> Tensor:
        """Take a step, and return its losses on the device."""
        return self._graphed(self._step, *inputs) if self._graphed else self._step(*inputs)

    def _step(self, *inputs: Tensor) -> Tensor:
        self.optimizer.zero_grad()
        with autocast(self.device, self.dtype):
            losses = self.objective(*inputs)
        self.scaler.scale(losses.sum()).backward()
        # Adam warns if it is capturable outside a capture, and refuses the reverse.
        capturing = self.device.type == "cuda" and torch.cuda.is_current_stream_capturing()
        self.optimizer.param_groups[0]["capturable"] = capturing
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return losses.detach()

    def set_learning_rate(self, rate: float) -> None:
        group = self.optimizer.param_groups[0]
        if rate != self.learning_rate:
            group["lr"] = group["lr"].fill_(rate) if isinstance(group["lr"], Tensor) else rate
        self.learning_rate = rate

    def state_dict(self) -> dict[str, Any]:
        return {"adam": self.optimizer.state_dict()["state"], "scaler": self.scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # Only the moments: Adam's other settings follow from the recipe and from this run's device.
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state["adam"]})
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])


class _Graphed:
    """Runs `function` a few times as it is, so that it creates its state, and from then on as a CUDA graph.

    It does not keep `function`: a reference cycle would leave the graph to be freed in a forked worker.
    """

    def __init__(self) -> None:
        self.calls = 0
        self.stream = torch.cuda.Stream()
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        self.calls += 1
        if self.calls <= WARM_UP_STEPS:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                output = function(*inputs)
            self.stream.synchronize()
            return output
        if self.calls == WARM_UP_STEPS + 1:
            self._capture(function, inputs)
        if self.graph is None:
            return function(*inputs)
        for static, tensor in zip(self.inputs, inputs):
            static.copy_(tensor)
        self.graph.replay()
        return self.output.clone()

    def _capture(self, function: Callable[..., Tensor], inputs: tuple[Tensor, ...]) -> None:
        graph, self.inputs = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in inputs]
        try:
            # Thread-local, because the loader's thread pins memory meanwhile.
            with torch.cuda.graph(graph, stream=self.stream, capture_error_mode="thread_local"):
                self.output = function(*self.inputs)
        except torch.OutOfMemoryError:
            # During a capture, PyTorch cannot give up fragments of memory, so a step that has run may not fit.
            say("The step does not fit in memory as a CUDA graph, and runs without one.")
        else:
            self.graph = graph
