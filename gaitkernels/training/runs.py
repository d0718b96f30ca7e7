"""Starting and resuming a training run."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from gaitkernels.checkpoint import Checkpoint
from gaitkernels.data import open_dataset
from gaitkernels.data.dropped import Dropped
from gaitkernels.data.images import ImageWalk
from gaitkernels.data.splits import recognise
from gaitkernels.distributed import process_count
from gaitkernels.reference.checks import check_count
from gaitkernels.support.devices import announce, choose_device, choose_dtype
from gaitkernels.support.files import MODEL_FILE, check_writable
from gaitkernels.support.threads import usable_cores
from gaitkernels.training.loop import CHECKPOINT_FILE, Loop, Progress
from gaitkernels.training.processes import process_group
from gaitkernels.training.recipes import GaitFMRecipe, Recipe, make_recipe, read_settings, resumed_recipe
from gaitkernels.training.tasks import gaitfm_task, gaitvit_task

GPU_WORKERS = 4


@dataclass(frozen=True)
class Trained:
    """Where a run ended."""

    model: Path
    recipe: dict[str, Any]
    subjects: int
    progress: Progress
    seconds: float
    dropped: Dropped

    def __str__(self) -> str:
        now = self.progress
        lines = [
            f"Trained the recipe {self.recipe['base']} on {self.subjects:,} subjects to step {now.step:,} "
            f"in {self.seconds:,.0f} s",
            "Last losses: " + ", ".join(f"{name} {loss:.4f}" for name, loss in now.losses.items()),
        ]
        if now.best_accuracy is not None:
            lines.append(f"Best validation accuracy: {now.best_accuracy:.2f}%, at step {now.best_step:,}")
        return self.dropped.after("\n".join([*lines, f"Model: {self.model}"]))


def train(
    data: str | Path,
    out: str | Path | None = None,
    *,
    recipe: str | Path | None = None,
    resume: bool = False,
    device: str = "auto",
    workers: int | None = None,
    tune: bool = True,
    **settings: Any,
) -> Trained:
    """Train GaitFM or Gait-ViT on a prepared folder or an OpenGait tree.

    Args:
        out: The run's folder; by default `runs/<recipe>`. An earlier run is never replaced.
        recipe: "casia-b", "ou-mvlp", "gait-vit" or a TOML file. By default "ou-mvlp" for that data, else "casia-b".
        resume: Continue the run in `out`, to the weights that it would have reached unbroken.
        workers: Processes that load batches; by default 4 for a GPU and none for a CPU.
        tune: Before a long run on a GPU, time the launch settings of any layers that have none stored.
        settings: Changes to the recipe, such as `steps=1000`.
    """
    started, place, dropped = time.monotonic(), choose_device(device), Dropped()
    if workers is None:
        workers = min(GPU_WORKERS, usable_cores()) if place.type == "cuda" else 0
    check_count("workers", workers, least=0)
    settings = read_settings(recipe) | settings
    walks = open_dataset(data, dropped=dropped)
    if any(isinstance(walk, ImageWalk) for walk in walks):
        raise ValueError(f"{data} holds images. Align them once with `gaitkernels prepare`, and train on its output.")
    base = settings.get("base", recognise(walks) or "casia-b")
    out = Path("runs", str(base)) if out is None else Path(out)
    check_writable(out)
    saved = _earlier_run(out, resume)
    chosen = resumed_recipe(saved.extras["recipe"], settings) if saved else make_recipe({"base": base} | settings)

    operator = "FPSL" if isinstance(chosen, GaitFMRecipe) else "GEI"
    announce(place, choose_dtype(chosen.precision, place), operator, automatic=device == "auto")

    with process_group(place):
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(chosen.seed)
            if isinstance(chosen, GaitFMRecipe):
                task = gaitfm_task(chosen, walks, place, dropped)
            else:
                task = gaitvit_task(chosen, walks, place, dropped, saved.config if saved else None)
        loop = Loop(task, chosen, place, out)
        if saved:
            loop.restore(saved)
        try:
            progress = loop.run(workers, tune)
        except torch.OutOfMemoryError as error:
            advice = _smaller(chosen, loop.device_choices.get("chunk_size"))
            raise MemoryError(f"The batch does not fit in the memory of {place}: {advice}.") from error
        except KeyboardInterrupt as interrupt:
            if loop.saved_step is not None:
                interrupt.add_note(f"With --resume, the run in {out} continues from step {loop.saved_step:,}.")
            raise
    subjects = len(task.notes["train_subjects"])
    return Trained(out / MODEL_FILE, chosen.model_dump(), subjects, progress, time.monotonic() - started, dropped)


def _smaller(recipe: Recipe, automatic: int | None) -> str:
    if not isinstance(recipe, GaitFMRecipe):
        return "lower --batch"
    clips = recipe.batch_subjects * recipe.batch_walks // process_count()
    return f"--chunk-size {max(min(recipe.chunk_size or automatic or clips, clips) // 2, 1)} trains the same in less"


def _earlier_run(out: Path, resume: bool) -> Checkpoint | None:
    path = out / CHECKPOINT_FILE
    if resume and not path.exists():
        raise FileNotFoundError(f"There is no {path} to resume; give the run's folder as --out.")
    saved = Checkpoint.load(path) if path.exists() else None
    if saved and "optimizer" not in saved.extras:
        raise FileExistsError(f"{path} is not from `gaitkernels train`; give another --out.")
    # A run that failed before it saved any training has nothing to lose.
    if not resume and ((out / MODEL_FILE).exists() or (saved and saved.extras["progress"]["step"])):
        raise FileExistsError(f"{out} already holds a run. Continue it with --resume, or give another --out.")
    return saved if resume else None
