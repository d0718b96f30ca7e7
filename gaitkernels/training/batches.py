"""Training batches as a function of the step alone, so a resumed or distributed run sees the same ones."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from gaitkernels.data import Walk
from gaitkernels.data.cycles import cycle_ranges, pack_square
from gaitkernels.data.dropped import Dropped
from gaitkernels.data.frames import fit_width, random_window
from gaitkernels.data.walk import read_walks
from gaitkernels.training.processes import own_share
from gaitkernels.training.recipes import GaitFMRecipe, GaitViTRecipe


def _draw(rng: np.random.Generator, population: int, count: int) -> NDArray[np.int64]:
    """`count` indices, repeated only if there are too few."""
    return np.resize(rng.choice(population, min(population, count), replace=False), count)


class ClipBatches(Dataset[tuple[Tensor, ...]]):
    """P subjects by K walks: this process's uint8 clips `[n, frames, height, crop]`, and the global batch's labels."""

    def __init__(
        self, walks: Sequence[Walk], subjects: Sequence[str], height: int, crop: int, recipe: GaitFMRecipe
    ) -> None:
        by_subject = defaultdict(list)
        for walk in walks:
            by_subject[walk.subject].append(walk)
        self.classes = [by_subject[subject] for subject in subjects]
        self.height, self.crop, self.recipe = height, crop, recipe
        self.share = own_share(recipe.batch_subjects * recipe.batch_walks)

    def __getitem__(self, step: int) -> tuple[Tensor, ...]:
        recipe, rng = self.recipe, np.random.default_rng([self.recipe.seed, step])
        labels = _draw(rng, len(self.classes), recipe.batch_subjects)
        walks = [
            self.classes[label][i] for label in labels for i in _draw(rng, len(self.classes[label]), recipe.batch_walks)
        ]
        chosen = list(zip(walks, rng.random(len(walks))))[self.share]
        clips = torch.empty(len(chosen), recipe.frames, self.height, self.crop, dtype=torch.uint8)
        for clip, (walk, position) in zip(clips.numpy(), chosen):
            clip[:] = fit_width(random_window(walk.frames, recipe.frames, position), self.crop)
        return clips, torch.from_numpy(labels.repeat(recipe.batch_walks))


class Cycles:
    """The gait cycles of some walks. They are found once, and their frames are read when used."""

    def __init__(self, walks: Sequence[Walk], subjects: Sequence[str], crop: int) -> None:
        self.crop, labels = crop, {subject: index for index, subject in enumerate(subjects)}
        self.found = [
            (walk, slice(start, stop), labels[walk.subject])
            for walk, frames in read_walks(walks, Dropped(), "Finding gait cycles")
            for start, stop in cycle_ranges(fit_width(frames, crop))
        ]

    def __len__(self) -> int:
        return len(self.found)

    def pack(self, indices: Iterable[int]) -> tuple[Tensor, ...]:
        """Those cycles' packed uint8 frames, their ranges and their labels."""
        chosen = [self.found[index] for index in indices]
        # Copies, since a prepared walk's frames keep a file open.
        frames, ranges = pack_square([fit_width(walk.frames[span], self.crop).copy() for walk, span, _ in chosen])
        return frames, ranges, torch.tensor([label for *_, label in chosen])


class CycleBatches(Dataset[tuple[Tensor, ...]]):
    """This process's share of each batch of cycles, which are shuffled each epoch."""

    def __init__(self, cycles: Cycles, recipe: GaitViTRecipe) -> None:
        self.cycles, self.recipe, self.share = cycles, recipe, own_share(recipe.batch)
        self.per_epoch = -(-len(self.cycles) // recipe.batch)
        self._epoch, self._order = -1, np.empty(0, np.int64)

    def __getitem__(self, step: int) -> tuple[Tensor, ...]:
        epoch, position = divmod(step, self.per_epoch)
        if epoch != self._epoch:
            # The last batch is filled up from the first, since a CUDA graph takes one shape.
            rng = np.random.default_rng([self.recipe.seed, epoch])
            self._epoch, self._order = epoch, _draw(rng, len(self.cycles), self.per_epoch * self.recipe.batch)
        return self.cycles.pack(self._order.reshape(self.per_epoch, -1)[position, self.share])
