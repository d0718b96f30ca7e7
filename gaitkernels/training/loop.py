"""The training loop: logs, early stopping, checkpoints and the guard against divergence."""

import gc
import time
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from gaitkernels.checkpoint import Checkpoint
from gaitkernels.distributed import process_count
from gaitkernels.support.devices import choose_dtype, is_finite
from gaitkernels.support.files import MODEL_FILE, sole_writer
from gaitkernels.support.text import progress
from gaitkernels.training.processes import rank, total
from gaitkernels.training.recipes import Recipe
from gaitkernels.training.step import Step
from gaitkernels.training.tasks import Task

CHECKPOINT_FILE = "checkpoint.pt"
CHECKPOINT_SECONDS = 600
# Reading a loss stalls a GPU, so losses are read this many at a time.
STEPS_PER_READ = {"cuda": 25, "cpu": 1}
# From this many steps on, two minutes of tuning are likely to pay.
LONG_RUN_STEPS = 10_000
# From 65,536, only a long run of non-finite gradients brings the loss scale this low.
MIN_LOSS_SCALE = 2**-16


@dataclass
class Progress:
    """How far a run has come. `best_step` and `best_accuracy` are on the validation walks, if there are any."""

    step: int = 0
    losses: dict[str, float] = field(default_factory=dict)
    best_step: int = 0
    best_accuracy: float | None = None


class Loop:
    def __init__(self, task: Task, recipe: Recipe, device: torch.device, out: Path) -> None:
        self.task, self.recipe, self.device, self.out = task, recipe, device, out
        self.model = task.losses.model
        dtype = choose_dtype(recipe.precision, device)
        self.step = Step(task.losses, dtype, recipe.learning_rate, recipe.weight_decay, graph=True)
        self.progress = Progress()
        self.saved_step: int | None = None
        self.saved_at = time.monotonic()
        self.writer: Any = None
        # What was chosen for this GPU. A resumed run needs the same to reach the same bits.
        self.device_choices: dict[str, Any] = {}

    def restore(self, saved: Checkpoint) -> None:
        if any(saved.extras[key] != self.task.notes[key] for key in ("train_walks", "crop")):
            raise ValueError(f"The run in {self.out} was started on other training walks, and cannot resume on these.")
        self.model.load_state_dict(saved.state)
        self.step.load_state_dict(saved.extras["optimizer"])
        self.device_choices = saved.extras.get("device_choices", {})
        self.progress = Progress(**saved.extras["progress"])
        self.saved_step = self.progress.step

    def loader(self, workers: int) -> DataLoader[tuple[Tensor, ...]]:
        """The batches of the steps that are left."""
        return DataLoader(
            self.task.batches,
            batch_size=None,
            sampler=range(self.progress.step, self.task.steps),
            num_workers=workers,
            pin_memory=self.device.type == "cuda",
            generator=torch.Generator(),  # leaves the caller's random state alone
        )

    def run(self, workers: int, tune: bool = True) -> Progress:
        if self._finished():
            return self.progress
        task, now = self.task, self.progress
        with ExitStack() as stack:
            if rank() == 0:
                from torch.utils.tensorboard import SummaryWriter

                stack.enter_context(sole_writer(self.out))
                self.writer = stack.enter_context(SummaryWriter(str(self.out), purge_step=now.step + 1))
            self.device_choices = task.get_ready(self.step.dtype, self.device_choices, tune and self._is_long())
            if self.device.type == "cuda":
                # An earlier run's graph or pinned batches must not be freed in a forked worker, or during a capture.
                gc.collect()
            title = f"{self.recipe.base} on {len(task.notes['train_subjects']):,} subjects"
            # Shown at once, since the first step can take a minute.
            bar = stack.enter_context(progress(None, title, initial=now.step, total=task.steps, unit="step", delay=0))
            if self.saved_step is None:
                self._save_checkpoint()  # so that a run can be resumed however early it is stopped
            unread = []
            for batch in self.loader(workers):
                self.step.set_learning_rate(self._learning_rate())
                unread.append(self.step(*task.inputs(*batch)))
                now.step += 1
                validating = task.stopping is not None and now.step % task.stopping.every == 0
                due = now.step % self.recipe.checkpoint_every == 0 or now.step == task.steps
                if not (validating or due or len(unread) == STEPS_PER_READ[self.device.type]):
                    continue
                self._read(unread)
                bar.set_postfix(now.losses, refresh=False)
                bar.update(len(unread))
                unread.clear()
                if validating:
                    self._validate()
                if due or self._finished() or time.monotonic() - self.saved_at > CHECKPOINT_SECONDS:
                    if task.stopping is None:
                        self._write(MODEL_FILE)
                    self._save_checkpoint()
                if self._finished():
                    break
        return now

    def _is_long(self) -> bool:
        return self.task.steps - self.progress.step >= LONG_RUN_STEPS

    def _learning_rate(self) -> float:
        return self.recipe.learning_rate * 0.1 ** sum(self.progress.step >= step for step in self.task.milestones)

    def _finished(self) -> bool:
        now, stopping = self.progress, self.task.stopping
        return now.step >= self.task.steps or (stopping is not None and now.step - now.best_step >= stopping.patience)

    def _read(self, unread: list[Tensor]) -> None:
        """Log the losses of the last steps, and stop every process if one is not finite."""
        losses = total(torch.stack(unread)) / process_count()
        if not is_finite(losses):
            first = [is_finite(row) for row in losses].index(False)
            raise self._diverged(f"The loss is not finite at step {self.progress.step - len(losses) + 1 + first}")
        if self.step.scaler.scale(losses.new_ones(())) < MIN_LOSS_SCALE:
            raise self._diverged(f"The gradients overflow at every loss scale by step {self.progress.step}")
        self.progress.losses = dict(zip(self.task.losses.names, losses.mean(0).tolist()))
        for name, loss in self.progress.losses.items():
            self._log(f"loss/{name}", loss)
        self._log("learning_rate", self.step.learning_rate)

    def _validate(self) -> None:
        assert self.task.stopping is not None
        now, accuracy = self.progress, self.task.stopping.accuracy()
        self._log("validation/accuracy", accuracy)
        if now.best_accuracy is None or accuracy > now.best_accuracy:
            now.best_accuracy, now.best_step = accuracy, now.step
            self._write(MODEL_FILE)

    def _save_checkpoint(self) -> None:
        self._write(CHECKPOINT_FILE, optimizer=self.step.state_dict(), device_choices=self.device_choices)
        self.saved_step, self.saved_at = self.progress.step, time.monotonic()

    def _write(self, name: str, **extras: Any) -> None:
        if rank() != 0:
            return
        checkpoint = self.model.to_checkpoint()
        if not all(map(is_finite, checkpoint.state.values())):
            raise self._diverged(f"The weights are not finite after step {self.progress.step}")
        extras |= self.task.notes | {"progress": asdict(self.progress)}
        replace(checkpoint, extras=extras).save(self.out / name)

    def _log(self, tag: str, value: float) -> None:
        if self.writer is not None:
            self.writer.add_scalar(tag, value, self.progress.step)

    def _diverged(self, what: str) -> FloatingPointError:
        return FloatingPointError(
            f"{what}. {self.out / CHECKPOINT_FILE} still holds step {self.saved_step}. "
            "Resume it with --precision bfloat16 or float32, or start again with a lower --learning-rate."
        )
