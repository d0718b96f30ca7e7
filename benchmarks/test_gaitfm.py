"""GaitFM as a whole: a training step (forward, both losses, backward, Adam) and inference."""

import pytest
import torch
import torch.nn.functional as F

import gaitkernels
from benchmarks import peers
from benchmarks.machine import DEVICE, DTYPE, ON_GPU
from gaitkernels import reference

# Compiling the whole model for a CPU takes minutes.
slow_on_cpu = () if ON_GPU else pytest.mark.extended
COMPILED = pytest.param("compiled", marks=slow_on_cpu)


def build(implementation, variant="casia-b", **options):
    if implementation == "ours":
        return gaitkernels.GaitFM(variant, **options).to(DEVICE)
    model = peers.with_channels_last_weights(reference.GaitFM(variant).to(DEVICE))
    return torch.compile(model, dynamic=False) if implementation == "compiled" else model


def autocast(dtype=DTYPE):
    return torch.autocast(DEVICE.type, dtype, enabled=dtype != torch.float32)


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


def training_step(model, batch, dtype):
    optimizer, triplet = torch.optim.Adam(model.parameters(), 1e-4, fused=True), gaitkernels.TripletLoss()
    scaler = torch.amp.GradScaler(DEVICE.type, init_scale=1024, enabled=dtype == torch.float16)
    labels = torch.arange(len(batch), device=DEVICE) // (8 if ON_GPU else 2)

    def step():
        with autocast(dtype):
            embeddings, logits = model(batch)
        targets = labels[:, None].expand(-1, logits.size(2))
        scaler.scale(triplet(embeddings, labels) + F.cross_entropy(logits.float(), targets)).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()

    return step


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
    step = training_step(build(implementation, variant), batch, dtype)
    measure(case, implementation, step, live=live_fraction(batch, variant))


if ON_GPU:

    def test_paper_batch_in_chunks(measure, clips):
        batch = clips(256, 30)
        step = training_step(build("ours", "ou-mvlp", chunk_size=64), batch, DTYPE)
        measure("GaitFM ou-mvlp step, 256 x 30 in chunks of 64", "ours", step, live=live_fraction(batch, "ou-mvlp"))


@pytest.mark.parametrize("implementation", ["ours", "eager", COMPILED])
def test_one_clip(measure, clips, implementation):
    clip = clips(1, 80)
    run = autocast()(peers.forward(build(implementation).eval(), clip))
    measure("GaitFM inference, one 80-frame clip", implementation, run, live=live_fraction(clip))


@pytest.mark.parametrize("implementation", ["ours", "eager"])
@pytest.mark.parametrize("count", [pytest.param(32 if ON_GPU else 4, marks=slow_on_cpu)])
def test_mixed_lengths(measure, clips, count, implementation):
    """The reference takes such clips one at a time, as the authors' code must."""
    batch, lengths = clips(count, 127), torch.randint(37, 128, (count,)).tolist()
    run = autocast()(peers.forward(build(implementation).eval(), batch, lengths))
    measure(f"GaitFM inference, {count} clips of 37-127 frames", implementation, run, live=live_fraction(batch))
