"""What the launch settings need to know of a device."""

from functools import cache
from typing import NamedTuple

import torch


class Hardware(NamedTuple):
    """`architecture` is 86 for compute capability 8.6. `shared_bytes` is the most that one program may use."""

    name: str
    architecture: int
    multiprocessors: int
    shared_bytes: int

    @property
    def is_interpreter(self) -> bool:
        """Its time follows the number of programs, so it gets few, large tiles."""
        return self.architecture == 0


INTERPRETER = Hardware("interpreter", 0, 1, 0)


@cache
def describe(device: torch.device) -> Hardware:
    if device.type != "cuda":
        return INTERPRETER
    card = torch.cuda.get_device_properties(device)
    shared_bytes = card.shared_memory_per_block_optin  # type: ignore[attr-defined]
    return Hardware(card.name, 10 * card.major + card.minor, card.multi_processor_count, shared_bytes)


def uses_tf32(x: torch.Tensor) -> bool:
    """The same switch as `nn.Conv3d`'s. `torch.backends.cudnn.allow_tf32` sets it."""
    return x.dtype == torch.float32 and x.is_cuda and torch.backends.cudnn.conv.fp32_precision == "tf32"  # type: ignore[attr-defined]
