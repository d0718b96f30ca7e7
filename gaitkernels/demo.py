"""The whole workflow on synthetic walkers, small enough for a CPU."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from gaitkernels.data import prepare, synthetic
from gaitkernels.data.images import write_png
from gaitkernels.evaluation import embed, evaluate
from gaitkernels.evaluation.cross_view import Rank1
from gaitkernels.pictures import plot_attention, plot_cycles, plot_heat_map, plot_tsne
from gaitkernels.support.devices import choose_device
from gaitkernels.support.files import check_writable
from gaitkernels.support.text import progress
from gaitkernels.training import train
from gaitkernels.training.runs import Trained

OUT = "gaitkernels-demo"
SUBJECTS, STEPS = 24, 80
# Views far enough apart that an untrained network confuses people across them.
TAKES, VIEWS, FRAMES = 2, (0, 30, 60, 90), 27
SIZE = 16  # a sixteenth of the papers' pixels
DRAWN_SIZE = 32
# The walk in the pictures is from the side, and long enough for several gait cycles.
SHOWN, SHOWN_FRAMES = "synthetic-00/take-1/090", 90
RECIPE: dict[str, Any] = {"batch_subjects": 4, "batch_walks": 3, "frames": 9, "parts": 4, "learning_rate": 1e-3}


@dataclass(frozen=True)
class Demo:
    training: Trained
    first_step: Rank1
    evaluation: Rank1
    pictures: list[Path]

    def __str__(self) -> str:
        note = "The walkers are synthetic: these figures say nothing about accuracy on people."
        tables = f"After one step:\n{self.first_step}", f"After training:\n{self.evaluation}"
        return "\n\n".join([str(self.training), *tables, note, "\n".join(map(str, ["Pictures:", *self.pictures]))])


def demo(out: str | Path = OUT, *, steps: int = STEPS, device: str = "auto") -> Demo:
    """Draw synthetic walkers into the new folder `out`, then prepare, train, evaluate, embed and plot there."""
    out = Path(out)
    check_writable(out)
    choose_device(device)  # a slip shows before the drawing fills `out`
    if out.exists() and any(out.iterdir()):
        raise FileExistsError(f"{out} is not empty; give the demo a new folder.")
    raw, data, run, embeddings = (out / name for name in ("silhouettes", "prepared", "run", "embeddings.safetensors"))
    for subject, take, view in progress(list(product(range(SUBJECTS), range(TAKES), VIEWS)), "Drawing", unit="walk"):
        name = f"synthetic-{subject:02}/take-{take + 1}/{view:03}"
        frames = SHOWN_FRAMES if name == SHOWN else FRAMES
        for index, frame in enumerate(synthetic.walk(subject, frames, view=view, seed=take, size=DRAWN_SIZE)):
            write_png(raw / name / f"{index:03}.png", frame)
    prepare(raw, data, size=SIZE)

    first_step = evaluate(train(data, run, device=device, steps=1, **RECIPE).model, data, device=device)
    training = train(data, run, resume=True, device=device, steps=steps)
    evaluation = evaluate(training.model, data, device=device)
    assert isinstance(first_step, Rank1) and isinstance(evaluation, Rank1)
    embed(training.model, data, embeddings, device=device)
    pictures = [
        plot_heat_map(evaluation, out / "views.png"),
        plot_attention(training.model, data, out / "attention.png", walk=SHOWN, device=device),
        plot_tsne(embeddings, out / "tsne.png"),
        plot_cycles(raw, out / "cycles.png", walk=SHOWN),
    ]
    return Demo(training, first_step, evaluation, [picture.out for picture in pictures])
