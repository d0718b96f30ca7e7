"""What the tables of launch settings need to know of a device."""

from functools import cache
from typing import NamedTuple

import torch


class Hardware(NamedTuple):
    family: str
    multiprocessors: int


# The interpreter's time follows the number of programs, so its tables hold few, large tiles.
INTERPRETER = Hardware("interpreter", 1)


def family(capability: tuple[int, int]) -> str:
    """Hopper has wgmma and 227 KB of shared memory. Every other card gets tiles that fit Ampere's 99 KB."""
    return "hopper" if capability[0] == 9 else "ampere"


@cache
def describe(device: torch.device) -> Hardware:
    if device.type != "cuda":
        return INTERPRETER
    card = torch.cuda.get_device_properties(device)
    return Hardware(family((card.major, card.minor)), card.multi_processor_count)
