"""The checkpoint file: versioned, written atomically, and read without executing anything."""

import os
import pickle
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self, TypeVar

import torch
from torch import Tensor, nn

from gaitkernels.atomic import replacing
from gaitkernels.checkpoint.authors import from_authors, to_authors

FORMAT, VERSION = "gaitkernels checkpoint", 1
Model = TypeVar("Model", bound=nn.Module)


@dataclass
class Checkpoint:
    """A model's class name, arguments and state_dict. `extras` holds tensors and plain values of the caller's."""

    architecture: str
    config: dict[str, Any]
    state: dict[str, Tensor]
    extras: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Open one of our files, or one of the GaitFM authors', on the CPU."""
        with open(path, "rb") as file:
            try:
                saved = torch.load(file, map_location="cpu", weights_only=True)
            except pickle.UnpicklingError as error:
                raise ValueError(
                    f"{path} is refused: it is not a checkpoint of only tensors and plain values"
                ) from error
            except (RuntimeError, EOFError, OSError, LookupError, ValueError, struct.error) as error:
                raise ValueError(f"{path} is damaged or is not a checkpoint") from error
        if not isinstance(saved, dict):
            raise ValueError(f"{path} is not a checkpoint: it holds a {type(saved).__name__}, not a dict")
        if saved.get("format") == FORMAT:
            if saved.get("version") != VERSION:
                raise ValueError(f"{path} has format version {saved.get('version')}; upgrade gaitkernels to open it")
            if missing := {"architecture", "config", "model", "extras"} - saved.keys():
                raise ValueError(f"{path} is damaged: it has no {min(missing)!r}")
            return cls(saved["architecture"], saved["config"], saved["model"], saved["extras"])
        try:
            return cls("GaitFM", *from_authors(saved.get("model", saved)))
        except ValueError as error:
            raise ValueError(f"{path} is not a gaitkernels checkpoint, and {error}") from None

    def save(self, path: str | os.PathLike[str]) -> None:
        contents = {"architecture": self.architecture, "config": self.config, "model": self.state}
        _write({"format": FORMAT, "version": VERSION, **contents, "extras": self.extras}, Path(path))

    def save_for_authors(self, path: str | os.PathLike[str]) -> None:
        """Write GaitFM's weights as the authors' code saves and restores them."""
        _write({"model": to_authors(self.config, self.state)}, Path(path))

    def restore(self, architecture: str, build: Callable[..., Model]) -> Model:
        """Build the model and load its weights, in eval mode."""
        if self.architecture != architecture:
            raise ValueError(f"expected a {architecture} checkpoint, got a {self.architecture} one")
        try:
            model = build(**self.config)
            model.load_state_dict(self.state)
        except (RuntimeError, TypeError) as error:
            raise ValueError(f"the checkpoint does not fit {architecture}({self.config}): {error}") from None
        return model.eval()


def _write(contents: dict[str, Any], path: Path) -> None:
    with replacing(path) as partial:
        with partial.open("wb") as file:
            torch.save(contents, file)
        # Otherwise a good checkpoint could be replaced by one that `load` refuses.
        if unsafe := torch.serialization.get_unsafe_globals_in_checkpoint(partial):
            raise ValueError(f"a checkpoint may hold only tensors and plain values, got {', '.join(unsafe)}")
