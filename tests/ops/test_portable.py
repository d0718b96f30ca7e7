"""The choices that the CPU paths make by size, and the branches that only large inputs reach."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import gaitkernels
from gaitkernels import LMA, FrameMax, backend, functional, reference
from gaitkernels.ops.fpsl.with_torch import _winograd_pays_on_cpu
from gaitkernels.ops.gei import portable as portable_gei
from gaitkernels.ops.lma import portable as portable_lma
from gaitkernels.ops.lma import temporal_max
from tests.accuracy import assert_close, assert_matches_reference, in_layout, layouts, results, twins


class _Backends(TorchDispatchMode):
    """Collects the kernels that PyTorch picks for convolutions."""

    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator is torch.ops.aten.convolution.default:
            self.names.add(torch._C._select_conv_backend(*args).name)
        return operator(*args, **kwargs or {})


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@layouts
@pytest.mark.parametrize("ins", [1, 16])
@pytest.mark.parametrize("strips", [{"parts": 1}, {"parts": 4}, {"parts": [3, 13]}, {"parts": 4, "shared": True}])
def test_one_small_clip_reaches_onednn(portable, ins, strips, channels_last):
    x = in_layout(torch.randn(1, ins, 4, 16, 64), channels_last)
    assert_matches_reference(lambda layers: layers.FPSL(ins, 32, bias=True, **strips), portable, x)
    with _Backends() as backends:
        gaitkernels.FPSL(ins, 32, **strips)(x)
    assert backends.names == {"Mkldnn"}


@pytest.mark.parametrize(
    ("shape", "outs", "strips", "pays"),
    [
        ((4, 32, 30, 64, 44), 64, 8, True),
        ((4, 128, 10, 64, 44), 128, 8, True),
        ((4, 128, 3, 64, 44), 128, 1, False),
        ((1, 128, 10, 16, 11), 128, 8, False),
        ((64, 1, 30, 64, 44), 512, 1, False),
    ],
)
def test_winograd_needs_channels_frames_and_pixels(shape, outs, strips, pays):
    x, weight = torch.empty(shape, device="meta"), torch.empty(strips, outs, shape[1], 3, 3, 3, device="meta")
    assert _winograd_pays_on_cpu(x, weight, strips) == pays


@pytest.mark.parametrize("slope", [0.01, 0.0, -0.5])
def test_a_direct_stacks_output_may_be_changed_in_place(portable, slope):
    def build(layers):
        convolutions = [layers.FPSL(ins, 4, 0, negative_slope=slope) for ins in (1, 4)]
        return torch.nn.Sequential(layers.Stack(*convolutions), torch.nn.Hardtanh(inplace=True))

    assert_matches_reference(build, portable, torch.randn(2, 1, 3, 4, 5))


@layouts
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("geometry", [(3, 3, 0), (5, 3, 1), (11, 11, 0), (1, 1, 0)])
@pytest.mark.parametrize("channels", [5, 65])
def test_large_pooling_equals_pytorchs(portable, monkeypatch, channels, geometry, dtype, channels_last):
    monkeypatch.setattr(portable_lma, "FRESH_PAGES_BYTES", 0)
    x = in_layout(torch.randint(-2, 3, (2, channels, 11, 4, 7)).to(dtype), channels_last).requires_grad_()
    window, stride, padding = geometry
    got = temporal_max(x, *geometry)
    expected = torch.max_pool3d(x, (window, 1, 1), (stride, 1, 1), (padding, 0, 0))
    grad = torch.randint_like(expected, 8).contiguous()
    assert torch.equal(got, expected)
    assert torch.equal(*(torch.autograd.grad(y, x, grad)[0] for y in (got, expected)))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bool], ids=str)
@pytest.mark.parametrize("shape", [(1, 9, 5, 4), (7, 9, 2, 4), (2, 600, 1, 4)])
def test_gei_on_several_threads(portable, monkeypatch, shape, dtype):
    monkeypatch.setattr(portable_gei, "BYTES_PER_THREAD", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    frames, ranges = torch.randint(0, 256, shape).to(dtype), [[0, 9], [2, 5]]
    assert torch.equal(functional.gei(frames), reference.gei(frames))
    assert torch.equal(functional.gei(frames[0], ranges), reference.gei(frames[0], ranges))


@pytest.mark.parametrize("gap", [30, 39, 41, 200])
def test_wgem_whose_attention_avoids_the_peak(portable, gap):
    ours, exact = twins(lambda layers: layers.WGeM(2), portable)
    for module in (ours, exact):
        module.weight.data[:] = torch.tensor([0.0, 1.0])
    x = torch.tensor([[1e3, 1e-5, 1e-5], [0, gap, gap]]).view(1, 2, 1, 3)
    assert_close([results(ours, x)[0][:, 0]], [results(exact, x.double())[0][:, 0]])


@layouts
@pytest.mark.parametrize("shape", [(1, 3, 1, 8, 5), (3, 3, 1, 8, 5), (3, 1, 2, 8, 5)])
@pytest.mark.parametrize("strips", [{"parts": 1}, {"parts": [3, 5]}, {"parts": 4, "shared": True}])
def test_short_clips(portable, strips, shape, channels_last):
    x = in_layout(torch.randn(shape), channels_last)
    assert_matches_reference(lambda layers: layers.FPSL(shape[1], 6, bias=True, **strips), portable, x)


@pytest.mark.parametrize("algorithm", ["winograd", "direct"])
@pytest.mark.parametrize("slope", [0.01, 0.0, -0.5, None])
@pytest.mark.parametrize("frames", [1, 13, 300])
def test_maximum_over_frames_after_a_convolution(portable, frames, slope, algorithm):
    def build(layers):
        convolution = layers.FPSL(8, 4, 1, bias=True, negative_slope=slope, algorithm=algorithm)
        return layers.Stack(convolution, layers.FrameMax())

    assert_matches_reference(build, portable, torch.randn(2, 8, frames, 4, 3))


@pytest.mark.parametrize("clips", [1, 2])
def test_choosing_by_size_compiles_without_graph_breaks(portable, clips):
    def build(layers):
        convolutions = layers.FPSL(1, 16, 0), layers.FPSL(16, 16, 1, shared=True), layers.FPSL(16, 16, 1)
        return layers.Stack(*convolutions, layers.FrameMax())

    (ours, exact), x = twins(build, portable), torch.randn(clips, 1, 7, 16, 44)
    torch.compiler.reset()
    compiled = torch.compile(ours, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_close(results(compiled, x, input_grad=False), results(exact, x.double(), input_grad=False))


@layouts
@pytest.mark.parametrize("width", [3, 300])
def test_pooling_is_the_same_on_either_side_of_the_size_that_picks_its_path(strict, width, channels_last):
    x = in_layout(torch.randint(3, (1, 4, 6, 32, width)).float().log(), channels_last)
    for layer in (LMA(), FrameMax()):
        with backend("torch"):
            expected = results(layer, x)
        assert all(map(torch.equal, results(layer, x), expected))
    assert_matches_reference(lambda layers: layers.WGeM(4), "cpu", torch.randn_like(x[:, :, 0]))
