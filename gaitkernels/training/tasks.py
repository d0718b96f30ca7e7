"""What differs between training GaitFM and Gait-ViT: the split, the model, the batches and the losses."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.utils.data import Dataset

from gaitkernels import GaitFM, GaitViT, TripletLoss, functional
from gaitkernels.data import Walk
from gaitkernels.data.dropped import Dropped
from gaitkernels.data.frames import model_width
from gaitkernels.data.splits import choose_split, split_walks, walks_of
from gaitkernels.data.store import StoredWalk
from gaitkernels.data.walk import read_walks
from gaitkernels.distributed import gather, process_count
from gaitkernels.support.devices import autocast, choose_dtype
from gaitkernels.support.names import distinct
from gaitkernels.support.preflight import check_gei
from gaitkernels.training.batches import ClipBatches, CycleBatches, Cycles
from gaitkernels.training.fitting import fit_to_device
from gaitkernels.training.processes import rank, total
from gaitkernels.training.recipes import GaitFMRecipe, GaitViTRecipe, Recipe

VALIDATION_BATCH = 256


class GaitFMLosses(nn.Module):
    names = ("triplet", "cross_entropy")

    def __init__(self, model: GaitFM, margin: float, label_smoothing: float) -> None:
        super().__init__()
        self.model, self.label_smoothing = model, label_smoothing
        self.triplet = TripletLoss(margin, gather=False)

    def forward(self, clips: Tensor, labels: Tensor) -> Tensor:
        """`clips` are this process's, and `labels` the global batch's."""
        # One gather gives both BatchNorm and the triplet loss the global batch, on any backend.
        embeddings, logits = self.model.head(gather(self.model.strip_features(clips)))
        # As rows, because CUDA's loss over a further axis is not deterministic.
        rows, targets = logits.float().mT.flatten(0, 1), labels[:, None].expand(-1, logits.size(2)).flatten()
        identity = cross_entropy(rows, targets, label_smoothing=self.label_smoothing)
        return torch.stack([self.triplet(embeddings, labels), identity])


class GaitViTLosses(nn.Module):
    names = ("cross_entropy",)

    def __init__(self, model: GaitViT, label_smoothing: float) -> None:
        super().__init__()
        self.model, self.label_smoothing = model, label_smoothing

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        return cross_entropy(self.model(images).float(), labels, label_smoothing=self.label_smoothing)[None]


@dataclass(frozen=True)
class EarlyStopping:
    """Measure `accuracy` `every` so many steps, and stop `patience` steps after its best."""

    accuracy: Callable[[], float]
    every: int
    patience: int


@dataclass(frozen=True)
class Task:
    """`inputs` turns a batch into the arguments of `losses`, on the device. `notes` go into every checkpoint.

    `get_ready` checks the kernels and fits the model to the device. It takes the dtype, what it chose when the run
    began, and whether to tune, and returns its choices.
    """

    losses: GaitFMLosses | GaitViTLosses
    batches: Dataset[tuple[Tensor, ...]]
    inputs: Callable[..., tuple[Tensor, ...]]
    get_ready: Callable[[torch.dtype, dict[str, Any], bool], dict[str, Any]]
    steps: int
    notes: dict[str, Any]
    milestones: Sequence[int] = ()
    stopping: EarlyStopping | None = None


def gaitfm_task(recipe: GaitFMRecipe, walks: list[Walk], device: torch.device, dropped: Dropped) -> Task:
    split = choose_split(recipe.split, walks)
    walks, height, width = _usable(walks_of(split.train, walks, "training", dropped), dropped)
    notes = _notes(recipe, walks, min(width, model_width(height)))
    notes["test_subjects"] = split.test
    subjects = notes["train_subjects"]
    options = recipe.model_dump(include={"shared", "branches", "window", "pooling", "chunk_size"})
    parts = recipe.parts[0] if len(recipe.parts) == 1 else recipe.parts
    model = GaitFM(recipe.variant, len(subjects), height=height, parts=parts, **options).to(device)
    batches = ClipBatches(walks, subjects, height, notes["crop"], recipe)
    return Task(
        GaitFMLosses(model, recipe.margin, recipe.label_smoothing),
        batches,
        lambda *batch: tuple(tensor.to(device, non_blocking=True) for tensor in batch),
        lambda *choosing: fit_to_device(model, batches[0][0], *choosing),
        recipe.steps,
        notes,
        milestones=recipe.milestones,
    )


def gaitvit_task(
    recipe: GaitViTRecipe, walks: list[Walk], device: torch.device, dropped: Dropped, config: dict[str, Any] | None
) -> Task:
    """With the `config` of a model that is being resumed, no pretrained weights are fetched."""
    walks, height, width = _usable(walks, dropped)
    walks, validation, test = split_walks(walks, recipe.seed)
    notes = _notes(recipe, walks, min(width, height))
    notes["test_walks"] = [walk.name for walk in test]
    subjects = notes["train_subjects"]
    if config is not None:
        model = GaitViT(**config)
    elif recipe.pretrained.lower() == "none":
        model = GaitViT(len(subjects), size=height)
    else:
        model = GaitViT.from_pretrained(len(subjects), recipe.pretrained, size=height)
    model.to(device)
    batches = CycleBatches(Cycles(walks, subjects, notes["crop"]), recipe)
    held_out = Cycles(validation, subjects, notes["crop"])

    def inputs(frames: Tensor, ranges: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        images = functional.gei(frames.to(device, non_blocking=True), ranges)
        return images[:, None], labels.to(device, non_blocking=True)

    @torch.no_grad()
    def accuracy() -> float:
        own = range(rank(), len(held_out), process_count())
        right = torch.zeros((), dtype=torch.int64, device=device)
        model.eval()
        for start in range(0, len(own), VALIDATION_BATCH):
            images, labels = inputs(*held_out.pack(own[start : start + VALIDATION_BATCH]))
            with autocast(device, choose_dtype(recipe.precision, device)):
                right += (model(images).argmax(1) == labels).sum()
        model.train()
        return 100 * total(right).item() / len(held_out)

    def get_ready(*_: object) -> dict[str, Any]:
        frames, ranges, _labels = batches[0]
        check_gei([frames[start:stop] for start, stop in ranges[:2].tolist()], device)
        return {}

    epoch = batches.per_epoch
    return Task(
        GaitViTLosses(model, recipe.label_smoothing),
        batches,
        inputs,
        get_ready,
        recipe.epochs * epoch,
        notes,
        stopping=EarlyStopping(accuracy, epoch, recipe.patience * epoch),
    )


def _usable(walks: list[Walk], dropped: Dropped) -> tuple[list[Walk], int, int]:
    """The walks that can be read, their height and their width. A bad pickle is met now, not hours into the run."""
    if isinstance(walks[0], StoredWalk):
        return walks, *walks[0].shape[1:]
    shapes = {walk: frames.shape[1:] for walk, frames in read_walks(walks, dropped, "Checking")}
    by_height = {height: walk.path for walk, (height, _) in shapes.items()}
    if len(by_height) > 1:
        raise ValueError(f"The walks must have one height, got {by_height}.")
    height, width = min(shapes.values())
    return list(shapes), height, width


def _notes(recipe: Recipe, walks: list[Walk], default_crop: int) -> dict[str, Any]:
    subjects = distinct(walk.subject for walk in walks)
    if len(subjects) < 2:
        raise ValueError(f"Training needs at least two subjects, and the split leaves only {subjects[0]!r}.")
    return {
        "recipe": recipe.model_dump(),
        "crop": recipe.crop or default_crop,
        "train_subjects": subjects,
        "train_walks": hashlib.sha256(ascii([walk.name for walk in walks]).encode()).hexdigest(),
    }
