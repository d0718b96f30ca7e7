"""Calls that between them reach every launch configuration."""

from functools import partial
from itertools import pairwise, product

import torch

from gaitkernels import FPSL, LMA, FrameMax, GaitFM, GeM, SpatialPool, Stack, WGeM
from gaitkernels.ops.lma import temporal_max

HALF, BFLOAT, FLOAT = torch.float16, torch.bfloat16, torch.float32
LAYOUTS = (torch.contiguous_format, torch.channels_last_3d)


def step(module, x, *args):
    y = module(x, *args)
    y.backward(torch.empty_like(y))


def features(channels, dtype, layout=torch.channels_last_3d, clips=1, frames=6):
    return torch.empty(clips, channels, frames, 16, 44, dtype=dtype, memory_format=layout, requires_grad=True)


def gaitfm(variant, dtype, lengths=None):
    step(GaitFM(variant).backbone.to(dtype), torch.empty(2, 1, 6, 64, 44, dtype=dtype), lengths)


def tile_table(dtype, *channels):
    """Each layer also compiles its mirror image, as its input gradient. In a stack, few other kernels are needed."""
    stack = Stack(*[FPSL(ins, outs, algorithm="winograd") for ins, outs in pairwise(channels)], LMA(), FrameMax())
    step(stack.to(dtype), features(channels[0], dtype))


def strict_float32():
    with torch.backends.cudnn.flags(allow_tf32=False):
        step(FPSL(64, 128), features(64, FLOAT))


def odd_convolutions():
    step(FPSL(3, 5, parts=[10, 6], bias=True).half(), features(3, HALF, torch.contiguous_format))
    step(FPSL(48, 512, shared=True, negative_slope=None).half(), features(48, HALF, torch.contiguous_format))
    step(FPSL(128, 128, algorithm="direct").half(), features(128, HALF))
    layers = FPSL(8, 8, bias=True), LMA(2), SpatialPool(), FPSL(8, 8, algorithm="direct"), FrameMax()
    step(Stack(*layers).half(), features(8, HALF, frames=8).detach())


def pooling():
    for dtype, layout in [*product((HALF, FLOAT), LAYOUTS), (BFLOAT, LAYOUTS[1])]:
        x = features(128, dtype, layout)
        step(LMA(), x)
        step(FrameMax(), x, [4])
        step(WGeM(128), x[:, :, 0])
    step(partial(temporal_max, window=5, stride=3, padding=1), features(64, HALF))
    step(GeM(), torch.empty(1, 512, 1, 2816, dtype=HALF, requires_grad=True))
    step(WGeM(3), torch.empty(1, 3, 2, 1, requires_grad=True))


def many_sizes(count):
    convolution = FPSL(32, 32).half()
    for i in range(count):
        x = features(32, HALF, clips=1 + i % 17, frames=3 + i).detach()[..., :8, :2].requires_grad_()
        step(convolution, x)
        step(LMA(), x)
        step(FrameMax(), x)
        step(WGeM(32), x[:, :, 0])


WORKLOADS = {
    "casia-b": partial(gaitfm, "casia-b", HALF),
    "ou-mvlp with lengths": partial(gaitfm, "ou-mvlp", HALF, [6, 3]),
    "tiles float16": partial(tile_table, HALF, 32, 32, 64, 64, 128, 128, 32, 128),
    "tiles bfloat16": partial(tile_table, BFLOAT, 32, 64, 128),
    "tiles tf32": partial(tile_table, FLOAT, 32, 32, 64, 64, 128, 128),
    "strict float32": strict_float32,
    "odd convolutions": odd_convolutions,
    "pooling": pooling,
    "one size": partial(many_sizes, 1),
    "200 sizes": partial(many_sizes, 200),
}
