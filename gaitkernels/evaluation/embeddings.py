"""Embeddings of walks, and their file (docs/formats.md)."""

import json
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Self

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from gaitkernels.atomic import replacing
from gaitkernels.data import open_dataset
from gaitkernels.data.dropped import Dropped
from gaitkernels.data.walk import Label, Walk
from gaitkernels.evaluation.recognizer import Recognizer
from gaitkernels.support.files import check_new_file

FORMAT, VERSION = "gaitkernels embeddings", "1"


@dataclass(frozen=True)
class Embeddings:
    """float32 `values` `[walks, C, strips]`, a label for each walk, and the fingerprint of the model."""

    values: Tensor
    labels: list[Label]
    model: str

    @classmethod
    def compute(cls, recognizer: Recognizer, walks: Sequence[Walk], dropped: Dropped) -> Self:
        values = torch.empty(0)
        labels: list[Label] = []
        for walk, embedding in recognizer.embed(walks, dropped):
            # Filled in place: joining the pieces at the end would need the memory twice.
            if not labels:
                values = embedding.new_empty(len(walks), *embedding.shape)
            values[len(labels)] = embedding
            labels.append(Label(walk.subject, walk.condition, walk.view))
        return cls(values[: len(labels)], labels, recognizer.fingerprint)

    @classmethod
    def of_folder(cls, recognizer: Recognizer, folder: str | Path, dropped: Dropped) -> Self:
        return cls.compute(recognizer, open_dataset(folder, size=recognizer.height, dropped=dropped), dropped)

    def save(self, path: str | Path) -> None:
        walks = json.dumps(list(map(astuple, self.labels)))
        metadata = {"format": FORMAT, "version": VERSION, "model": self.model, "walks": walks}
        with replacing(Path(path)) as partial:
            save_file({"embeddings": self.values.contiguous()}, partial, metadata)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        if not Path(path).is_file():
            raise FileNotFoundError(f"There is no file {path}; `gaitkernels embed` writes one.")
        try:
            with safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
                found = metadata.get("format"), metadata.get("version")
                if found != (FORMAT, VERSION):
                    raise ValueError(f"its format and version are {found}, and this release reads {FORMAT, VERSION}")
                labels = [Label(*row) for row in json.loads(metadata["walks"])]
                values = file.get_tensor("embeddings")
                if values.dim() != 3 or len(values) != len(labels):
                    raise ValueError(f"it names {len(labels):,} walks and its embeddings are {list(values.shape)}")
                return cls(values, labels, metadata["model"])
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is not a file from `gaitkernels embed`: {error}") from error


@dataclass(frozen=True)
class Embedded:
    """What `embed` wrote."""

    out: Path
    shape: list[int]
    dropped: Dropped

    def __str__(self) -> str:
        walks, channels, strips = self.shape
        return self.dropped.after(
            f"Wrote {walks:,} embeddings of {channels} x {strips} to the safetensors file {self.out}"
        )


def embed(
    checkpoint: str | Path,
    data: str | Path,
    out: str | Path,
    *,
    device: str = "auto",
    precision: str = "auto",
    overwrite: bool = False,
) -> Embedded:
    """Write the embedding of every walk in `data` to the safetensors file `out`. `Embeddings.load` reads it."""
    out = check_new_file(out, overwrite)
    recognizer, dropped = Recognizer.open(checkpoint, device, precision), Dropped()
    embeddings = Embeddings.of_folder(recognizer, data, dropped)
    embeddings.save(out)
    return Embedded(out, list(embeddings.values.shape), dropped)
