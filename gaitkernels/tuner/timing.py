"""Timing alternatives side by side."""

import time
from collections.abc import Callable, Mapping
from typing import TypeVar

import torch

ROUNDS, REPEATS = 3, 8
Name = TypeVar("Name")


def wait(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def race(runs: Mapping[Name, Callable[[], object]], device: torch.device) -> dict[Name, float]:
    """Each one's seconds for a call, host included. They take turns, since a card slows down as it warms up."""
    best = dict.fromkeys(runs, float("inf"))
    for _ in range(ROUNDS):
        for name, run in runs.items():
            wait(device)
            start = time.perf_counter()
            for _ in range(REPEATS):
                run()
            wait(device)
            best[name] = min(best[name], (time.perf_counter() - start) / REPEATS)
    return best
