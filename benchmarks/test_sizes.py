"""Sizes that nobody tuned for, against eager PyTorch. Each case changes one thing about a usual input."""

from typing import NamedTuple

import pytest
import torch

import gaitkernels
from benchmarks import peers
from benchmarks.machine import DEVICE, DTYPE, ON_GPU
from benchmarks.report import UNTUNED
from gaitkernels import reference

pytestmark = pytest.mark.extended


class Size(NamedTuple):
    clips: int = 8 if ON_GPU else 1
    channels: int = 64
    frames: int = 30
    height: int = 64
    width: int = 44
    dtype: torch.dtype = DTYPE
    channels_last: bool = False

    def __str__(self):
        layout = "channels-last" if self.channels_last else "contiguous"
        return f"{' x '.join(map(str, self[:5]))}, {str(self.dtype).removeprefix('torch.')}, {layout}"


SIZES = [
    Size(clips=1, channels_last=True),
    Size(clips=3),
    Size(clips=200, channels=32, frames=30 if ON_GPU else 3),
    Size(frames=7, channels_last=True),
    Size(frames=300),
    Size(height=128, width=88, channels_last=True),
    Size(channels=48),
    Size(channels=96, channels_last=True),
    Size(channels=512, frames=10 if ON_GPU else 3),
    Size(dtype=torch.bfloat16, channels_last=True),
    *([Size(dtype=torch.float32), Size(clips=640, channels=32, channels_last=True)] if ON_GPU else []),
]
OPERATORS = {
    "FPSL": lambda layers, size: layers.FPSL(size.channels, size.channels).to(size.dtype),
    "FPSL, one strip": lambda layers, size: layers.FPSL(size.channels, size.channels, 0).to(size.dtype),
    "LMA": lambda layers, size: layers.LMA(),
    "FrameMax": lambda layers, size: layers.FrameMax(),
    "WGeM": lambda layers, size: (peers.TextbookWGeM if layers is reference else layers.WGeM)(size.channels),
}
implementations = pytest.mark.parametrize("implementation", ["ours", "eager"])
passes = pytest.mark.parametrize("direction", peers.PASSES)


@implementations
@passes
@pytest.mark.parametrize("size", SIZES, ids=str)
@pytest.mark.parametrize("operator", OPERATORS)
def test_operator(measure, operator, size, direction, implementation):
    module = OPERATORS[operator](gaitkernels if implementation == "ours" else reference, size).to(DEVICE)
    x = torch.randn(size[:2] + size[3:5] if operator == "WGeM" else size[:5], dtype=size.dtype, device=DEVICE)
    if size.channels_last:
        x = x.movedim(1, -1).contiguous().movedim(-1, 1)
        if implementation == "eager":
            peers.with_channels_last_weights(module)
    measure(f"{UNTUNED}{operator}, {size}, {direction}", implementation, peers.PASSES[direction](module, x))


@implementations
@pytest.mark.parametrize("shape", [(1, 7, 64, 44), (3, 300, 64, 64), (200, 30, 128, 88), (200, 30, 63, 43)], ids=str)
@pytest.mark.parametrize("dtype", [torch.uint8, DTYPE], ids=str)
def test_gei(measure, dtype, shape, implementation):
    frames = torch.randint(256, shape, device=DEVICE).to(dtype)
    run = peers.forward(gaitkernels.GEI() if implementation == "ours" else peers.plain_gei, frames)
    measure(f"{UNTUNED}GEI, {list(shape)}, {str(dtype).removeprefix('torch.')}", implementation, run)


@implementations
@pytest.mark.parametrize("count", [3, 64, 256])
def test_triplet_loss(measure, count, implementation):
    loss = (gaitkernels if implementation == "ours" else reference).TripletLoss()
    embeddings = torch.randn(count, 128, 64 if ON_GPU else 8, device=DEVICE)
    run = peers.forward_and_backward(loss, embeddings, torch.arange(count, device=DEVICE) // 2)
    measure(f"{UNTUNED}TripletLoss, {count} clips, forward + backward", implementation, run)


@implementations
@pytest.mark.parametrize("training", [False, True], ids=["inference", "step"])
@pytest.mark.parametrize(
    ("count", "frames", "scale"), [(1, 7, 1), (3, 30, 1), (2, 300, 1), (2, 30, 2), *[(200, 30, 1)][:ON_GPU]]
)
def test_gaitfm(measure, clips, count, frames, scale, training, implementation):
    batch = clips(count, frames).repeat_interleave(scale, 2).repeat_interleave(scale, 3)
    model = peers.gaitfm(implementation, height=64 * scale).train(training)
    run = peers.training_step(model, batch, DTYPE) if training else peers.autocast()(peers.forward(model, batch))
    measure(f"{UNTUNED}GaitFM {'step' if training else 'inference'}, {list(batch.shape)}", implementation, run)
