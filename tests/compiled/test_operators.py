"""Each operator, and each candidate launch setting, against float64."""

import itertools
from functools import partial

import pytest
import torch
import torch.nn.functional as F

from gaitkernels import FPSL, LMA, FrameMax, Stack, WGeM, reference
from gaitkernels.ops import hardware
from gaitkernels.ops.lma import temporal_max
from tests.accuracy import (
    SIMULATED,
    assert_accurate,
    assert_close,
    assert_matches_reference,
    assert_within,
    in_layout,
    layouts,
    results,
    sparse_features,
    twins,
)

HALF, BFLOAT, FLOAT = torch.float16, torch.bfloat16, torch.float32
slow, odd_shapes = pytest.mark.slow, pytest.mark.odd_shapes


def fpsl(*args, **options):
    return lambda layers: layers.FPSL(*args, **options)


@pytest.mark.parametrize(
    ("build", "dtype", "channels_last", "factor"),
    [
        pytest.param(fpsl(32, 64, 1), HALF, False, 10, id="float16"),
        pytest.param(fpsl(32, 32, 1), BFLOAT, True, 3, id="bfloat16"),
        pytest.param(fpsl(3, 5, parts=[10, 6]), HALF, False, 3, id="narrow", marks=[odd_shapes, slow]),
        pytest.param(fpsl(64, 128, 1), FLOAT, True, 10, id="float32", marks=[odd_shapes, slow]),
        pytest.param(fpsl(40, 136, 1, shared=True), HALF, False, 10, id="awkward", marks=[odd_shapes, slow]),
        pytest.param(fpsl(128, 128, 0, algorithm="direct"), HALF, True, 3, id="direct", marks=[odd_shapes, slow]),
    ],
)
def test_fpsl(kernels, build, dtype, channels_last, factor):
    x = in_layout(torch.randn(1, build(reference).in_channels, 6, 16, 11), channels_last)
    assert_accurate(build, kernels, x, dtype, factor)


@slow
@odd_shapes
@pytest.mark.parametrize("channels", [32, 64, 128])
def test_tf32(kernels, channels):
    torch.backends.cudnn.allow_tf32 = True
    x = in_layout(torch.randn(1, channels, 6, 8, 11), True)
    # TF32 has float16's 11 bits, and Winograd magnifies their error.
    assert_matches_reference(fpsl(channels, channels, 0, negative_slope=None), kernels, x, tolerance=5e-3)


@slow
@pytest.mark.parametrize(("ins", "outs"), list(itertools.product([32, 64, 128], repeat=2)))
def test_every_candidate(kernels, choose, ins, outs):
    x, counts = in_layout(torch.randn(1, ins, 6, 24, 11), True), []
    for number in itertools.takewhile(lambda number: number < max(counts, default=1), itertools.count()):
        choose(lambda tiles, number=number: counts.append(len(tiles)) or tiles[number % len(tiles)])
        assert_accurate(fpsl(ins, outs, 0), kernels, x, HALF, 10)
    assert number >= 2


@pytest.mark.parametrize("size", ["usual", "large"])
def test_short_sums_are_accurate_and_do_not_overflow(kernels, choose, size):
    """A large gradient cancels between two halves of the channels, either of which alone would overflow float16."""
    if hardware.describe(kernels).architecture not in (86, 89, 120):
        pytest.skip("only GeForce architectures have short sums")
    taken = []

    def short(tiles):
        taken.extend(tile for tile in tiles if getattr(tile, "short_sums", False))
        return next((tile for tile in taken if tile in tiles), tiles[0])

    choose(short)
    build, x = fpsl(32, 64, 0, negative_slope=None), in_layout(torch.randn(1, 32, 5, 4, 6), True)
    if size == "usual":
        assert_accurate(fpsl(32, 64, 0), kernels, x, HALF, 10)
    else:
        layer, exact = twins(build, kernels, HALF)
        with torch.no_grad():
            centre = exact.weight.zero_()[0, :, :, 1, 1, 1]
            centre[:32], centre[32:] = 1, -7 / 8
        layer.load_state_dict(exact.state_dict())
        dx = results(layer, x.to(kernels, HALF), grad=torch.full((1, 64, 5, 4, 6), 4000.0))[1]
        assert_close([dx], [torch.full(x.shape, 16_000.0)], 2e-2)
    assert len(set(taken)) == 1


@slow
@odd_shapes
def test_stack_with_biases_and_pooling(kernels):
    def build(layers):
        first, second = layers.FPSL(8, 8, 0, bias=True), layers.FPSL(8, 8, 0, algorithm="direct")
        return layers.Stack(first, layers.LMA(2), layers.SpatialPool(), second, layers.FrameMax())

    assert_matches_reference(build, kernels, sparse_features(2, 8, 11, 8, 9), [11, 4], input_grad=False)


@layouts
@pytest.mark.parametrize("dtype", [HALF, pytest.param(BFLOAT, marks=slow), pytest.param(FLOAT, marks=slow)], ids=str)
def test_pooling(kernels, dtype, channels_last):
    x = in_layout((torch.randint(-2, 3, (2, 128, 7, 2, 44)) / 4).to(kernels, dtype), channels_last)
    overlapping, plain = torch.nn.Module(), torch.nn.MaxPool3d((5, 1, 1), (3, 1, 1), (1, 0, 0))
    overlapping.forward = partial(temporal_max, window=5, stride=3, padding=1)
    for ours, exact, *args in ((LMA(), reference.LMA()), (FrameMax(), reference.FrameMax(), [7, 4])):
        assert_close(results(ours, x, *args), results(exact, x.cpu().double().contiguous(), *args), 0)
    ones = torch.ones(2, 128, 2, 2, 44)
    assert_close(results(overlapping, x, grad=ones), results(plain, x.cpu().double().contiguous(), grad=ones), 0)

    rows = in_layout(torch.randn(2, 128, 2, 44).to(kernels, dtype), channels_last)
    for build in (lambda layers: layers.WGeM(128), lambda layers: layers.GeM()):
        (ours, exact), pytorch, grad = twins(build, kernels), build(reference).to(kernels), torch.rand(2, 128, 2)
        pytorch.load_state_dict(ours.state_dict())
        truth = results(exact, rows.cpu().double(), grad=grad)
        if dtype == FLOAT:
            assert_close(results(ours, rows, grad=grad), truth)
        else:
            assert_within(2, results(ours, rows, grad=grad), results(pytorch, rows, grad=grad), truth)


@odd_shapes
def test_a_misaligned_input_gets_a_kernel_of_its_own(kernels):
    layer, values = FPSL(32, 32, 0).to(kernels, HALF), torch.randn(1 + 5 * 4 * 4 * 32).to(kernels, HALF)
    shifted = values[1:].view(1, 5, 4, 4, 32).movedim(4, 1)
    with torch.no_grad():
        assert torch.equal(layer(shifted.clone()), layer(shifted))


@odd_shapes
@pytest.mark.skipif(not SIMULATED, reason="only the simulator lists launches")
def test_lengths_and_batch_sizes_compile_nothing_new(kernels, launches):
    stack, pool = Stack(FPSL(1, 32, 0), FPSL(32, 32, 0)).half(), WGeM(32)

    def compilations(sizes):
        for clips, frames in sizes:
            x = LMA()(stack(torch.ones(clips, 1, frames, 4, 2, dtype=HALF)))
            pool(FrameMax()(F.leaky_relu(x))).sum().backward()
        return {launch.compiled.hash for launch in launches}

    assert compilations([(2, 7)]) == compilations([(1, 3), (1, 16), (16, 5), (17, 32), (3, 80), (1, 200)])
