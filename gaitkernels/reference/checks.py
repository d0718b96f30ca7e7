"""Argument checks that every implementation of an operator shares."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import torch
from torch import SymInt, Tensor

Lengths = Sequence[int] | Tensor | None


def check_axes(name: str, tensor: Tensor, axes: str) -> None:
    """Require one axis for each word of `axes`, such as "N C H W"."""
    names = axes.split()
    if tensor.dim() != len(names):
        raise ValueError(f"{name} must have shape [{', '.join(names)}], got {list(tensor.shape)}")


def check_features(x: Tensor, axes: str) -> None:
    check_axes("x", x, axes)
    if not x.is_floating_point():
        raise ValueError(f"x must have a floating-point dtype, got {x.dtype}")


def check_device(name: str, tensor: Tensor, x: Tensor) -> None:
    if tensor.device != x.device:
        raise ValueError(f"{name} must be on the input's device, {x.device}, got {tensor.device}")


def has_float64(device: torch.device) -> bool:
    return device.type != "mps"


def is_integer(value: object) -> bool:
    # Checks run on every call, and an abstract class is slow to test for.
    return type(value) is int or (isinstance(value, (Integral, SymInt)) and not isinstance(value, bool))


def is_count(value: Any, least: int = 1) -> bool:
    return is_integer(value) and value >= least


def check_count(name: str, value: int, least: int = 1) -> None:
    if not is_count(value, least):
        raise ValueError(f"{name} must be an integer of at least {least}, got {value!r}")


def check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")


def check_on_host(name: str, values: object) -> None:
    if isinstance(values, Tensor) and values.device.type != "cpu":
        raise ValueError(f"{name} must be a list or a CPU tensor, so as not to stall the GPU; got {values.device}")


def clip_lengths(lengths: Lengths, clips: int, frames: int) -> list[int] | None:
    """`lengths` as a checked list, one entry per clip."""
    if frames < 1:
        raise ValueError(f"the input must have at least 1 frame, got {frames}")
    if lengths is None:
        return None
    check_on_host("lengths", lengths)
    values = lengths.tolist() if isinstance(lengths, Tensor) else lengths
    if is_integer(values) or len(values) != clips:
        raise ValueError(f"lengths must have one entry for each of the {clips} clips, got {values}")
    for length in values:
        if not is_integer(length) or not 1 <= length <= frames:
            raise ValueError(f"lengths must be integers from 1 to the input's {frames} frames, got {length!r}")
    return [int(length) for length in values] or None
