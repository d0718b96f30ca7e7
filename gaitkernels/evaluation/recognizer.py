"""Running a trained model over walks."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from gaitkernels import GaitFM, GaitViT, functional
from gaitkernels.checkpoint import Checkpoint
from gaitkernels.data.cycles import cycle_ranges, pack_square
from gaitkernels.data.dropped import Dropped
from gaitkernels.data.frames import Frames, fit_width, model_width
from gaitkernels.data.walk import Walk, read_walks
from gaitkernels.support.devices import announce, autocast, choose_device, choose_dtype, is_finite
from gaitkernels.support.files import model_file
from gaitkernels.support.preflight import check_backbone, check_gei

# Pixels in a padded batch: enough to fill a GPU, and few enough to stay near a CPU's cache.
_BATCH_PIXELS = {"cuda": 2560 * 64 * 44, "cpu": 64 * 64 * 44}
_GEI_BATCH_PIXELS = 4096 * 64 * 64


@dataclass
class Recognizer:
    """A model on its device, with the width that it was trained on and the notes in its checkpoint."""

    model: GaitFM | GaitViT
    device: torch.device
    dtype: torch.dtype
    extras: dict[str, Any]
    is_checked: bool = False

    @classmethod
    def open(cls, path: str | Path, device: str = "auto", precision: str = "auto") -> Self:
        """`path` is a run's folder, one of our checkpoints or one of the GaitFM authors'."""
        place = choose_device(device)
        dtype = choose_dtype(precision, place)
        saved = Checkpoint.load(model_file(path))
        model = GaitViT.from_checkpoint(saved) if saved.architecture == "GaitViT" else GaitFM.from_checkpoint(saved)
        announce(place, dtype, "GEI" if isinstance(model, GaitViT) else "FPSL", automatic=device == "auto")
        return cls(model.to(place), place, dtype, saved.extras)

    @property
    def height(self) -> int:
        return self.model.config["size"] if isinstance(self.model, GaitViT) else self.model.config.height

    @property
    def crop(self) -> int:
        return self.extras.get("crop", self.height if isinstance(self.model, GaitViT) else model_width(self.height))

    @cached_property
    def fingerprint(self) -> str:
        """A hash that differs between models whose embeddings cannot be compared."""
        digest = hashlib.sha256(str(self.crop).encode())
        for _, tensor in sorted(self.model.state_dict().items()):
            digest.update(tensor.cpu().contiguous().numpy().data)
        return digest.hexdigest()

    def clip(self, walk: Walk, frames: Frames) -> Frames:
        """The columns of `frames` that the model was trained on."""
        if frames.shape[1] != self.height:
            raise ValueError(
                f"{walk.name} is {frames.shape[1]} pixels high and the model takes {self.height}. "
                f"Prepare the images with --size {self.height}."
            )
        return fit_width(frames, self.crop)

    def embed(self, walks: Sequence[Walk], dropped: Dropped) -> Iterator[tuple[Walk, Tensor]]:
        """Each usable walk with its embedding `[C, strips]`. Gait-ViT's is one strip: the mean over its cycles."""
        for batch, clips in self._batches(walks, dropped):
            with torch.no_grad(), autocast(self.device, self.dtype):
                if isinstance(self.model, GaitViT):
                    images, counts = self._cycle_images(clips)
                    cycles = self.model.encode(images).float().split(counts)
                    embeddings = torch.stack([tokens.mean(0) for tokens in cycles])[..., None]
                else:
                    embeddings = self.model(_pad(clips).to(self.device), list(map(len, clips)))[0]
            yield from zip(batch, self._finite(embeddings))

    def classify(self, walks: Sequence[Walk], dropped: Dropped) -> Iterator[tuple[Walk, Tensor]]:
        """Each usable walk with Gait-ViT's logits for its cycles, `[cycles, classes]`."""
        for batch, clips in self._batches(walks, dropped):
            images, counts = self._cycle_images(clips)
            with torch.no_grad(), autocast(self.device, self.dtype):
                logits = self.model(images)
            yield from zip(batch, self._finite(logits).split(counts))

    def _batches(self, walks: Sequence[Walk], dropped: Dropped) -> Iterator[tuple[list[Walk], list[Frames]]]:
        budget = _GEI_BATCH_PIXELS if isinstance(self.model, GaitViT) else _BATCH_PIXELS[self.device.type]
        batch: list[Walk] = []
        clips: list[Frames] = []
        largest = 0
        for walk, frames in read_walks(walks, dropped, "Recognising"):
            # A copy, since a prepared walk's frames keep a file open.
            clip = self.clip(walk, frames).copy()
            if batch and (len(batch) + 1) * max(largest, clip.size) > budget:
                yield batch, self._checked(clips)
                batch, clips, largest = [], [], 0
            batch.append(walk)
            clips.append(clip)
            largest = max(largest, clip.size)
        yield batch, self._checked(clips)

    def _checked(self, clips: list[Frames]) -> list[Frames]:
        if not self.is_checked:
            first = [torch.from_numpy(clip) for clip in clips[:2]]
            if isinstance(self.model, GaitViT):
                check_gei(first, self.device)
            else:
                check_backbone(self.model, first, self.dtype)
            self.is_checked = True
        return clips

    def _cycle_images(self, clips: list[Frames]) -> tuple[Tensor, list[int]]:
        cycles = [[clip[start:stop] for start, stop in cycle_ranges(clip)] for clip in clips]
        frames, ranges = pack_square([cycle for own in cycles for cycle in own])
        return functional.gei(frames.to(self.device), ranges)[:, None], list(map(len, cycles))

    def _finite(self, outputs: Tensor) -> Tensor:
        if not is_finite(outputs):
            raise FloatingPointError(
                f"The model's outputs are not finite in {self.dtype}: it overflows or has diverged."
            )
        return outputs.float().cpu()


def _pad(clips: list[Frames]) -> Tensor:
    padded = np.zeros((len(clips), max(map(len, clips)), *clips[0].shape[1:]), np.uint8)
    for row, clip in zip(padded, clips):
        row[: len(clip)] = clip
    return torch.from_numpy(padded)
