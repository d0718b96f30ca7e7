"""Each operator at the shapes of GaitFM's CASIA-B step, with a smaller batch on a CPU."""

import pytest
import torch
import torch.nn.functional as F

import gaitkernels
from benchmarks import peers
from benchmarks.machine import DEVICE, DTYPE, ON_GPU
from benchmarks.peers import PASSES
from gaitkernels import reference

BATCH = 64 if ON_GPU else 4
implementations = pytest.mark.parametrize("implementation", ["ours", "eager", "compiled"])
layouts = pytest.mark.parametrize("layout", ["contiguous", "channels-last"])
passes = pytest.mark.parametrize("direction", PASSES)


def features(silhouettes, channels, layout):
    """What a first convolution makes of silhouettes `[N, D, H, W]`, with a bias, so that no background is skipped."""
    filters, bias = torch.randn(channels, 1, 3, 3, 3, device=DEVICE) / 5, torch.randn(channels, device=DEVICE) / 10
    x = F.leaky_relu(F.conv3d(silhouettes[:, None] / 255, filters, bias, padding=1)).to(DTYPE)
    return x.contiguous(memory_format=torch.channels_last_3d if layout == "channels-last" else torch.contiguous_format)


def choose(implementation, ours, eager, compiled=None):
    if implementation == "compiled":
        return torch.compile(compiled or eager, dynamic=False)
    return ours if implementation == "ours" else eager


@pytest.mark.parametrize("implementation", ["ours", "eager", "compiled", "grouped"])
@passes
@layouts
@pytest.mark.parametrize(("ins", "outs", "frames"), [(32, 64, 30), (128, 128, 10)])
def test_fpsl(measure, clips, ins, outs, frames, layout, direction, implementation):
    x = features(clips(BATCH, frames), ins, layout)
    eager = (peers.GroupedFPSL if implementation == "grouped" else reference.FPSL)(ins, outs).to(DEVICE, DTYPE)
    if layout == "channels-last":
        peers.with_channels_last_weights(eager)
    module = choose(implementation, gaitkernels.FPSL(ins, outs).to(DEVICE, DTYPE), eager)
    flops = 54 * x.numel() * outs * (1 if direction == "forward" else 3)
    measure(f"FPSL {ins} to {outs}, {layout}, {direction}", implementation, PASSES[direction](module, x), flops=flops)


@implementations
@passes
@layouts
def test_wgem(measure, clips, layout, direction, implementation):
    x = features(clips(64 if ON_GPU else 8, 2).flatten(1, 2)[:, None], 128, layout)[:, :, 0]
    module = choose(implementation, gaitkernels.WGeM(128).to(DEVICE), peers.TextbookWGeM(128).to(DEVICE))
    traffic = x.nbytes * (1 if direction == "forward" else 3)
    measure(f"WGeM, {layout}, {direction}", implementation, PASSES[direction](module, x), traffic=traffic)


@implementations
@passes
@layouts
def test_lma(measure, clips, layout, direction, implementation):
    x = features(clips(BATCH, 30), 64, layout)
    module = choose(implementation, gaitkernels.LMA(), reference.LMA(), peers.ViewLMA())
    traffic = x.nbytes * 4 / 3 * (1 if direction == "forward" else 2)
    measure(f"LMA, {layout}, {direction}", implementation, PASSES[direction](module, x), traffic=traffic)


@pytest.fixture
def walks(clips):
    return F.pad(clips(64, 80), (10, 10)).repeat(16 if ON_GPU else 2, 1, 1, 1)


@implementations
def test_gei(measure, walks, implementation):
    gei = choose(implementation, gaitkernels.GEI(), peers.plain_gei)
    measure("GEI, uint8", implementation, peers.forward(gei, walks), traffic=walks.nbytes * (1 + 4 / 80))


@pytest.mark.parametrize("implementation", ["ours", "eager"])
def test_gei_ranges(measure, walks, implementation):
    frames = walks.flatten(0, 1)
    ends = torch.randint(37, 128, (len(frames) // 37,)).cumsum(0)
    ranges = F.pad(ends[ends <= len(frames)], (1, 0)).unfold(0, 2, 1)

    def loop(frames, ranges):
        return torch.stack([peers.plain_gei(frames[start:stop]) for start, stop in ranges.tolist()])

    run = peers.forward(choose(implementation, gaitkernels.GEI(), loop), frames, ranges)
    traffic = frames[0].numel() * (int(ranges[-1, 1]) + 4 * len(ranges))
    measure("GEI, ragged ranges", implementation, run, traffic=traffic)


SMALL = {
    "FPSL": (lambda: gaitkernels.FPSL(4, 4), lambda: reference.FPSL(4, 4), (1, 4, 3, 16, 11)),
    "FPSL, one strip": (lambda: gaitkernels.FPSL(4, 4, 0), lambda: reference.FPSL(4, 4, 0), (1, 4, 3, 16, 11)),
    "WGeM": (lambda: gaitkernels.WGeM(8), lambda: peers.TextbookWGeM(8), (1, 8, 16, 11)),
    "LMA": (gaitkernels.LMA, reference.LMA, (1, 4, 6, 16, 11)),
}


@pytest.mark.parametrize("implementation", ["ours", "eager"])
@pytest.mark.parametrize("operator", SMALL)
def test_small_inputs(measure, operator, implementation):
    ours, eager, shape = SMALL[operator]
    module = choose(implementation, ours(), eager()).to(DEVICE)
    run = peers.forward_and_backward(module, torch.rand(shape, device=DEVICE))
    measure(f"Small {operator}, forward + backward", implementation, run)


@pytest.mark.parametrize("implementation", ["ours", "eager"])
def test_small_gei(measure, walks, implementation):
    gei = choose(implementation, gaitkernels.GEI(), peers.plain_gei)
    measure("Small GEI, uint8", implementation, peers.forward(gei, walks[0, :10]))
