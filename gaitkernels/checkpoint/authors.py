"""The tensor names and shapes of the GaitFM authors' code, to and from ours."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

# For each of their stages, where its convolutions stand in one of our branches.
_POSITIONS = {"casia-b": {3: [0], 4: [2], 5: [3]}, "ou-mvlp": {3: [0, 1], 4: [4, 5], 5: [6, 7]}}
_ROWS_PER_STRIP = {"casia-b": 1, "ou-mvlp": 2}
_ATTENTION = "HPP.weight_matrix.0.conv.weight"
_RENAMED = {
    "project.weight": "Head0.fc_bin",
    "classify.weight": "Head1.fc_bin",
    "pool.p": "HPP.p",
    **{f"norm.{name}": f"Bn.{name}" for name in ("weight", "bias", "running_mean", "running_var")},
    "norm.num_batches_tracked": "Bn.num_batches_tracked",
}
_FIXED_OPTIONS = {"shared": False, "branches": ("global", "part"), "window": 3, "pooling": "wgem", "parts": 8}


def _convolutions(variant: str) -> Iterator[tuple[str, list[str]]]:
    """Each of our convolution weights, with the names of its parts in their code."""
    for i in (0, 1):
        yield f"backbone.{i}.weight", [f"conv3d{i + 1}.0.conv3d.weight"]
    for stage, positions in _POSITIONS[variant].items():
        for i, position in enumerate(positions):
            fpsl = f"conv3d{stage}F.{i}" if len(positions) > 1 else f"conv3d{stage}F"
            yield f"backbone.2.0.{position}.weight", [f"conv3d{stage}.{2 * i}.conv3d.weight"]
            yield f"backbone.2.1.{position}.weight", [f"{fpsl}.conv3d.{part}.conv3d.weight" for part in range(8)]


def from_authors(theirs: Mapping[str, Tensor]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The arguments of `GaitFM` and its state_dict, from the authors' state_dict."""
    if not isinstance(theirs, Mapping):
        raise ValueError(f"its model is a {type(theirs).__name__}, not a state_dict")
    left = {str(name).removeprefix("module."): tensor for name, tensor in theirs.items()}
    variant = "ou-mvlp" if "conv3d3.2.conv3d.weight" in left else "casia-b"
    try:
        state = {ours: torch.stack([left.pop(name) for name in names]) for ours, names in _convolutions(variant)}
        state |= {ours: left.pop(name) for ours, name in _RENAMED.items()}
        state["pool.weight"] = left.pop(_ATTENTION).flatten()
    except KeyError as missing:
        raise ValueError(f"it is not the GaitFM authors' network: it has no tensor {missing}") from None
    if left:
        raise ValueError(f"it is not the GaitFM authors' network: it has the extra tensor {next(iter(left))!r}")
    strips, _, classes = state["classify.weight"].shape
    height = strips // 2 * _ROWS_PER_STRIP[variant]
    return {"variant": variant, "classes": classes, "height": height, **_FIXED_OPTIONS}, state


def to_authors(config: Mapping[str, Any], state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The state_dict that the authors' code loads."""
    for option, value in _FIXED_OPTIONS.items():
        if config.get(option) != value:
            raise ValueError(f"the authors' code has only GaitFM with {option}={value!r}, got {config.get(option)!r}")
    theirs = {name: state[ours] for ours, name in _RENAMED.items()}
    for ours, names in _convolutions(config["variant"]):
        theirs |= dict(zip(names, state[ours]))
    theirs[_ATTENTION] = state["pool.weight"].view(1, -1, 1, 1)
    return theirs
