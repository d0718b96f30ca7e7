"""A Gait-ViT training step, as `gaitkernels train` takes it and as plain PyTorch would."""

import pytest
import torch
import torch.nn.functional as F

pytest.importorskip("gaitkernels.training", reason="needs the workflow's libraries", exc_type=ImportError)

from benchmarks.machine import DEVICE, DTYPE, ON_GPU, slow_on_cpu
from gaitkernels import GaitViT, functional
from gaitkernels.training.step import WARM_UP_STEPS, Step
from gaitkernels.training.tasks import GaitViTLosses

# The gain is a CUDA graph's, which a CPU does not have.
pytestmark = slow_on_cpu
BATCH, CLASSES = 32, 124


def our_step(model, images, labels):
    step = Step(GaitViTLosses(model, 0.0), DTYPE, 1e-4, 0.0, graph=True)
    for _ in range(WARM_UP_STEPS + 1 if ON_GPU else 0):
        step(images, labels)
    return lambda: step(images, labels)


def eager_step(model, images, labels):
    """Plain float32 PyTorch, with fused Adam."""
    optimizer = torch.optim.Adam(model.parameters(), 1e-4, fused=True)

    def step():
        F.cross_entropy(model(images), labels).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


@pytest.mark.parametrize(
    ("implementation", "make_step"), [("ours", our_step), ("eager", eager_step)], ids=["ours", "eager"]
)
def test_training_step(measure, clips, implementation, make_step):
    images = F.pad(functional.gei(clips(BATCH, 30)), (10, 10))[:, None]
    step = make_step(GaitViT(CLASSES).to(DEVICE), images, torch.arange(BATCH, device=DEVICE))
    measure(f"Gait-ViT step, {BATCH} images", implementation, step)
