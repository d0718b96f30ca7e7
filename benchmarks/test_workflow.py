"""The work around the model: aligning images, loading batches, training from disk and searching a gallery."""

from itertools import islice, product, repeat

import numpy as np
import pytest
import torch

pytest.importorskip("gaitkernels.training", reason="needs the workflow's libraries", exc_type=ImportError)

from benchmarks.machine import DEVICE, ON_GPU, slow_on_cpu
from gaitkernels.data import open_dataset, prepare, synthetic
from gaitkernels.data.dropped import Dropped
from gaitkernels.data.images import write_png
from gaitkernels.data.store import write_store
from gaitkernels.data.walk import Label
from gaitkernels.evaluation import Embeddings, rank1
from gaitkernels.evaluation.protocols import OU_MVLP
from gaitkernels.training.loop import Loop
from gaitkernels.training.recipes import make_recipe
from gaitkernels.training.runs import GPU_WORKERS
from gaitkernels.training.tasks import gaitfm_task


@pytest.fixture(scope="module")
def walks(tmp_path_factory, clips):
    folder = tmp_path_factory.mktemp("prepared")
    frames = np.pad(clips(128, 60).cpu().numpy(), ((0, 0), (0, 0), (0, 0), (10, 10)))
    write_store(folder, ((Label(str(i // 8), str(i % 8), ""), walk) for i, walk in enumerate(frames)))
    return open_dataset(folder)


def training_loop(walks, out, **settings):
    recipe = make_recipe({"base": "casia-b", "split": "all"} | settings)
    return Loop(gaitfm_task(recipe, walks, DEVICE, Dropped()), recipe, DEVICE, out)


def test_prepare(measure, tmp_path):
    for subject in range(10):
        masks = np.where(synthetic.walk(subject, 50, size=128) > 127, 255, 0).astype(np.uint8)
        for index, frame in enumerate(np.pad(masks, ((0, 0), (56, 56), (96, 96)))):
            write_png(tmp_path / f"raw/{subject}/{index}.png", frame)
    case = "prepare, 500 synthetic PNGs of 320 x 240, one thread"
    measure(case, "ours", lambda: prepare(tmp_path / "raw", tmp_path / "out", workers=1, overwrite=True))


def test_loading(measure, walks, tmp_path):
    batches = iter(training_loop(walks, tmp_path).loader(workers=0))
    measure("Loading a batch of 64 x 30, one thread", "ours", lambda: next(batches))


@pytest.mark.parametrize("implementation", [pytest.param(name, marks=slow_on_cpu) for name in ("ours", "bare step")])
def test_training_from_disk(measure, walks, tmp_path, implementation):
    # On a GPU, far more steps than the loader can have ready.
    steps, side, workers = (50, 8, GPU_WORKERS) if ON_GPU else (1, 2, 0)
    loop = training_loop(walks, tmp_path, batch_subjects=side, batch_walks=side)
    inputs = (loop.task.inputs(*batch) for batch in loop.loader(workers))
    source = inputs if implementation == "ours" else repeat(next(inputs))
    case = f"Training from disk, {steps} x {side * side} clips"
    measure(case, implementation, lambda: [loop.step(*batch) for batch in islice(source, steps)])


@pytest.mark.extended
def test_rank1(measure):
    """On a GPU, OU-MVLP's test set: 9 GB of embeddings on the host."""
    subjects = 5154 if ON_GPU else 50
    labels = [Label(str(subject), *rest) for subject, *rest in product(range(subjects), ("00", "01"), "abcdefghijklmn")]
    embeddings = Embeddings(torch.randn(len(labels), 256, 64), labels, "")
    measure(f"Rank-1 of {len(labels):,} walks in 14 views", "ours", lambda: rank1(embeddings, OU_MVLP))
