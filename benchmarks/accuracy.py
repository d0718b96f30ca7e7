"""What the fused backbone does to GaitFM's numbers: `python -m benchmarks.accuracy {errors,losses}`.

`errors` prints each dtype's error against float64 beside PyTorch's own. Without a GPU it needs `--simulate`.
`losses` trains our model and the reference from one seed on the same batches.
"""

import argparse
from contextlib import nullcontext

import torch

from benchmarks.machine import DEVICE, DTYPE, ON_GPU
from benchmarks.peers import losses
from gaitkernels import GaitFM, backend, reference
from gaitkernels.data import sample_clips, synthetic
from tests.accuracy import TensorCoreConvolutions
from tests.ptxsim.cards import CARDS
from tests.ptxsim.device import simulated_card

LOSS_SCALE, CLASSES = 1024, 16


def build(kind):
    torch.manual_seed(0)
    return kind(classes=CLASSES).to(DEVICE)


def batch(walks, step, count, frames):
    """Two stretches of each of `count // 2` walks. A walk is a class."""
    generator = torch.Generator().manual_seed(step)
    labels = torch.randperm(len(walks), generator=generator)[: count // 2].repeat_interleave(2)
    starts = torch.randint(walks.size(1) - frames + 1, (count,), generator=generator)
    return torch.stack([walks[i, start : start + frames] for i, start in zip(labels, starts)]).to(DEVICE), labels.to(
        DEVICE
    )


def backward(model, clips, labels, dtype):
    with torch.autocast(DEVICE.type, dtype) if dtype.itemsize == 2 else nullcontext():
        embeddings, logits = model(clips)
    loss = losses(embeddings, logits, labels)
    model.zero_grad()
    (LOSS_SCALE * loss).backward()
    return loss.item(), [embeddings.detach(), *(weight.grad for weight in model.backbone.parameters())]


def print_errors(clips, labels):
    exact = backward(build(reference.GaitFM).double(), clips, labels, torch.float64)[1]
    print("RMS error against float64: embeddings; weight gradients of the worst layer")
    for dtype in (torch.float16, torch.bfloat16, torch.float32):
        for name, kind in (("PyTorch", reference.GaitFM), ("ours", GaitFM)):
            with backend("triton") if name == "ours" else nullcontext() if ON_GPU else TensorCoreConvolutions():
                results = backward(build(kind), clips, labels, dtype)[1]
            errors = [((got - want).norm() / want.norm()).item() for got, want in zip(results, exact)]
            print(f"{dtype!s:16}{name:9}{errors[0]:.1e}  {max(errors[1:]):.1e}", flush=True)


def print_losses(batches, learning_rate):
    print("Mean loss over each quarter of the steps")
    for name, kind in (("PyTorch", reference.GaitFM), ("ours", GaitFM)):
        model, curve = build(kind), []
        optimizer = torch.optim.Adam(model.parameters(), learning_rate)
        for clips, labels in batches:
            curve.append(backward(model, clips, labels, DTYPE)[0])
            optimizer.step()
        print(f"{name:9}" + "  ".join(f"{quarter.mean():.4f}" for quarter in torch.tensor(curve).chunk(4)), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["errors", "losses"])
    parser.add_argument("--silhouettes", metavar="DIR", help="use real frames instead of synthetic walkers")
    parser.add_argument("--simulate", type=int, choices=list(CARDS), help="run this card's compiled kernels on the CPU")
    parser.add_argument("--clips", type=int, default=32 if ON_GPU else 4)
    parser.add_argument("--frames", type=int, default=30 if ON_GPU else 15)
    parser.add_argument("--steps", type=int, default=400 if ON_GPU else 64)
    parser.add_argument("--learning-rate", type=float, default=1e-4)
    parser.add_argument("--walks", type=int, default=CLASSES, choices=range(2, CLASSES + 1), metavar="2-16")
    options = parser.parse_args()
    walks = torch.from_numpy(
        sample_clips(options.silhouettes, options.walks, 60)
        if options.silhouettes
        else synthetic.clips(options.walks, 60)
    )
    torch.backends.cudnn.allow_tf32 = False
    batches = [batch(walks, step, options.clips, options.frames) for step in range(options.steps)]
    if options.check == "errors":
        with simulated_card(options.simulate) if options.simulate else nullcontext():
            print_errors(*batches[0])
    else:
        print_losses(batches, options.learning_rate)


if __name__ == "__main__":
    main()
