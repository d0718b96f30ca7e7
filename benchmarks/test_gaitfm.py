"""GaitFM as a whole: a training step (forward, both losses, backward, Adam) and inference."""

import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

from benchmarks import peers
from benchmarks.machine import DTYPE, ON_GPU, slow_on_cpu
from benchmarks.report import START_UP
from gaitkernels import reference
from gaitkernels.support.preflight import FEATURE_TOLERANCE, GRADIENT_TOLERANCE

# Compiling the whole model for a CPU takes minutes.
COMPILED = pytest.param("compiled", marks=slow_on_cpu)


def live_fraction(batch, variant="casia-b"):
    """The share of the global branch's multiplications that lie in time tiles and pixels that a silhouette reaches."""
    *stem, branches = reference.GaitFM(variant).backbone
    reached, live, total = (batch[:, None] != 0).float(), 0, 0
    for layer in [*stem, *branches[0]]:
        if isinstance(layer, reference.FPSL):
            reached, work = F.max_pool3d(F.pad(reached, (1,) * 6), 3, 1), layer.weight.numel() * reached.numel()
            live, total = live + work * F.max_pool3d(reached, (5, 1, 1), ceil_mode=True).mean().item(), total + work
        else:
            reached = layer(reached)
    return live / total


if ON_GPU:

    def test_values(benchmark, clips):
        """A time means nothing if the step is wrong. The benchmark's own batch, against float32 PyTorch in chunks."""
        batch, ours = clips(64, 30), peers.gaitfm("ours")
        exact = peers.gaitfm("eager", chunk_size=16)
        exact.load_state_dict(ours.state_dict())

        def step(model, dtype):
            with peers.autocast(dtype):
                embeddings, logits = model(batch)
            loss = peers.losses(embeddings, logits, torch.arange(len(batch), device=batch.device) // 8)
            return [loss, embeddings, *torch.autograd.grad(1024 * loss, list(model.backbone.parameters()))]

        got = benchmark.pedantic(step, (ours, DTYPE))
        with torch.backends.cudnn.flags(enabled=torch.backends.cudnn.enabled, allow_tf32=False):
            errors = [((a - b).norm() / b.norm()).item() for a, b in zip(got, step(exact, torch.float32))]
        print("RMS errors of the loss, the embeddings and each layer's gradient:", *(f"{each:.1e}" for each in errors))
        assert all(error <= FEATURE_TOLERANCE for error in errors[:2])
        assert all(error <= GRADIENT_TOLERANCE for error in errors[2:])


STEPS = [
    pytest.param("casia-b", 64, DTYPE, True, id="casia-b"),
    pytest.param("casia-b", 64, DTYPE, False, id="casia-b-full", marks=slow_on_cpu),
    pytest.param("ou-mvlp", 32, DTYPE, True, id="ou-mvlp", marks=slow_on_cpu),
    *([("casia-b", 64, torch.bfloat16, True), ("casia-b", 64, torch.float32, True)] if ON_GPU else []),
]


@pytest.mark.parametrize("implementation", ["ours", "eager", COMPILED])
@pytest.mark.parametrize(("variant", "count", "dtype", "background"), STEPS, ids=str)
def test_training_step(measure, clips, variant, count, dtype, background, implementation):
    batch = clips(count if ON_GPU else 4, 30).clamp(min=0 if background else 1)
    case = f"GaitFM {variant} step, {len(batch)} x 30"
    case += ("" if dtype == DTYPE else f", {str(dtype).removeprefix('torch.')}") + (
        "" if background else ", no background"
    )
    step = peers.training_step(peers.gaitfm(implementation, variant), batch, dtype)
    measure(case, implementation, step, live=live_fraction(batch, variant))


if ON_GPU:

    def test_paper_batch_in_chunks(measure, clips):
        batch = clips(256, 30)
        step = peers.training_step(peers.gaitfm("ours", "ou-mvlp", chunk_size=64), batch, DTYPE)
        measure("GaitFM ou-mvlp step, 256 x 30 in chunks of 64", "ours", step, live=live_fraction(batch, "ou-mvlp"))


@pytest.mark.parametrize("implementation", ["ours", "eager", COMPILED])
def test_one_clip(measure, clips, implementation):
    clip = clips(1, 80)
    run = peers.autocast()(peers.forward(peers.gaitfm(implementation).eval(), clip))
    measure("GaitFM inference, one 80-frame clip", implementation, run, live=live_fraction(clip))


@pytest.mark.parametrize("implementation", ["ours", "eager"])
@pytest.mark.parametrize("count", [pytest.param(32 if ON_GPU else 4, marks=slow_on_cpu)])
def test_mixed_lengths(measure, clips, count, implementation):
    """The reference takes such clips one at a time, as the authors' code must."""
    batch, lengths = clips(count, 127), torch.randint(37, 128, (count,)).tolist()
    run = peers.autocast()(peers.forward(peers.gaitfm(implementation).eval(), batch, lengths))
    measure(f"GaitFM inference, {count} clips of 37-127 frames", implementation, run, live=live_fraction(batch))


FIRST_STEP = """
import torch
from benchmarks import peers
from benchmarks.machine import DEVICE, DTYPE
peers.training_step(peers.gaitfm({!r}), torch.rand(4, 30, 64, 44, device=DEVICE), DTYPE)()
"""


@pytest.mark.extended
@pytest.mark.parametrize("implementation", ["ours", "eager"])
def test_first_step(benchmark, record, tmp_path, implementation):
    """A new process, with its imports: first with an empty Triton cache, then with what that left in it."""
    cache = {"TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", FIRST_STEP.format(implementation)]
    benchmark.pedantic(subprocess.run, [command], {"env": os.environ | cache, "check": True}, rounds=2)
    for state, taken in zip(("empty", "full"), [] if benchmark.disabled else benchmark.stats.stats.data):
        record(f"{START_UP}GaitFM's first step, {state} cache", implementation, taken)
