"""Bad input is refused with its cause, by our modules and by the reference alike."""

import pytest
import torch

import gaitkernels
from gaitkernels import reference

X = torch.zeros(2, 4, 6, 8, 5)
CASES = [
    (lambda L: L.FPSL(4, 4, parts=3)(X), "height must be a positive multiple of parts=3, got 8"),
    (lambda L: L.FPSL(4, 4, parts=[4, 3])(X), r"parts \[4, 3\] must add up to the input's height, 8, got 7"),
    (lambda L: L.FPSL(4, 4, parts=[8, 0]), "parts must be a positive count or a list of positive heights"),
    (lambda L: L.FPSL(4, 4)(X[0]), r"x must have shape \[N, C, D, H, W\], got \[4, 6, 8, 5\]"),
    (lambda L: L.FPSL(3, 4)(X), "in_channels=3 channels, got 4"),
    (lambda L: L.FPSL(4, 4)(X.byte()), "floating-point dtype, got torch.uint8"),
    (lambda L: L.FPSL(4, 4)(X.to("meta")), "weight must be on the input's device, meta, got cpu"),
    (lambda L: L.FPSL(4, 4, algorithm="fft"), "algorithm must be one of 'auto', 'winograd', 'direct', got 'fft'"),
    (lambda L: L.FPSL(4, 4, stride=(1, 1)), "stride must be one or three integers"),
    (lambda L: L.LMA(7)(X), "at least window=7 frames, got 6"),
    (lambda L: L.LMA(0), "window must be an integer of at least 1, got 0"),
    (lambda L: L.FrameMax()(X, [6]), "lengths must have one entry for each of the 2 clips"),
    (lambda L: L.FrameMax()(X, [6, 7]), "lengths must be integers from 1 to the input's 6 frames, got 7"),
    (lambda L: L.FrameMax()(X, [0, 6]), "lengths must be integers from 1"),
    (lambda L: L.FrameMax()(X, torch.tensor([2.5, 6])), "lengths must be integers"),
    (lambda L: L.FrameMax()(X, torch.ones(2, device="meta")), "lengths must be a list or a CPU tensor"),
    (lambda L: L.WGeM(3)(X[:, :, 0]), r"x has 4 channels, but weight has shape \[3\]"),
    (lambda L: L.GeM()(X), r"x must have shape \[N, C, H, W\]"),
    (lambda L: L.GeM(eps=0), "eps must be positive"),
    (lambda L: L.GeM(p=0), "p must not be 0"),
    (lambda L: L.GEI()(X.long()), "frames must be uint8, bool or floating-point, got torch.int64"),
    (lambda L: L.GEI()(X[:, :, :0]), "T from 1 to"),
    (lambda L: L.GEI()(X, [(0, 1)]), r"with ranges, frames must have shape \[T, H, W\]"),
    (lambda L: L.Stack(L.FPSL(4, 4), L.LMA())(X, [2, 6]), "at least window=3 frames, got 2"),
    (lambda L: L.Stack(L.FPSL(4, 4), L.FPSL(5, 4))(X), "in_channels=5 channels, got 4"),
    (lambda L: L.Stack(L.FPSL(4, 4), L.SpatialPool())(X[..., :1]), "needs at least 2 x 2 pixels, got 8 x 1"),
    (lambda L: L.TripletLoss()(X[:, :, 0, 0], torch.zeros(3)), r"labels must have shape \[2\]"),
]


@pytest.mark.parametrize("layers", [gaitkernels.nn, reference], ids=["ours", "reference"])
@pytest.mark.parametrize(("call", "message"), CASES, ids=[message for _, message in CASES])
def test_refused(layers, call, message):
    with pytest.raises(ValueError, match=message):
        call(layers)


def test_fused_stack_checks_each_layer(kernels):
    stack = gaitkernels.Stack(gaitkernels.FPSL(4, 4), gaitkernels.LMA(), gaitkernels.FPSL(5, 4)).to(kernels)
    with pytest.raises(ValueError, match="at least window=3 frames, got 2"):
        stack(X.to(kernels), [2, 6])
    with pytest.raises(ValueError, match="in_channels=5 channels, got 4"):
        stack(X.to(kernels))


def test_too_many_pixels_are_refused_before_allocating(kernels):
    x = torch.zeros((), device=kernels).expand(2**20, 4, 5, 64, 44)
    with pytest.raises(ValueError, match="the input is too large"):
        gaitkernels.FPSL(4, 4).to(kernels)(x)


def test_mismatched_dtypes():
    with pytest.raises(ValueError, match=r"the weight's dtype, torch\.float32, got torch\.float16"):
        gaitkernels.FPSL(4, 4)(X.half())
