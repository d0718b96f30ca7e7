"""What every operator owes PyTorch and its users, whatever it computes."""

import copy
import gc
import pickle

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import gaitkernels
from gaitkernels import functional, reference
from gaitkernels.ops import dispatch
from tests.accuracy import DEVICE, assert_close, in_layout, needs_kernels_on_gpu, results, twins

CLIPS, IMAGES = (2, 8, 6, 4, 6), (2, 8, 4, 6)


def stack(layers):
    first, second = (layers.FPSL(8, 8, 1, algorithm="winograd") for _ in range(2))
    return layers.Stack(first, layers.LMA(), second, layers.FrameMax())


OPERATORS = {
    "FPSL": (lambda layers: layers.FPSL(8, 8, 1, bias=True, algorithm="winograd"), CLIPS),
    "LMA": (lambda layers: layers.LMA(), CLIPS),
    "FrameMax": (lambda layers: layers.FrameMax(), CLIPS),
    "WGeM": (lambda layers: layers.WGeM(8), IMAGES),
    "GeM": (lambda layers: layers.GeM(), IMAGES),
    "Stack": (stack, CLIPS),
}


@pytest.fixture(params=OPERATORS)
def case(request, device):
    build, shape = OPERATORS[request.param]
    return *twins(build, device), torch.randn(shape, device=device)


def assert_equal(got, expected):
    assert all(torch.equal(*pair) for pair in zip(got, expected, strict=True))


def test_same_initial_state_as_the_reference():
    for build, _ in OPERATORS.values():
        torch.manual_seed(0)
        ours = build(gaitkernels.nn).state_dict()
        torch.manual_seed(0)
        torch.testing.assert_close(ours, build(reference).state_dict(), rtol=0, atol=0)


def test_strides_do_not_matter(case):
    module, _, x = case
    expected, ones = results(module, x, grad=torch.ones_like(module(x))), x.new_ones(()).expand_as(module(x))
    wide = torch.nn.functional.pad(x, (10, 10))
    for view in (wide[..., 10:-10], in_layout(wide, True)[..., 10:-10], x.mT.contiguous().mT):
        assert_close(results(module, view, grad=ones), expected)


@pytest.mark.parametrize("value", [float("inf"), float("nan")])
@pytest.mark.parametrize("place", ["input", "gradient"])
def test_non_finite_values_are_not_lost(case, value, place):
    module, exact, x = case
    grad = torch.randn(module(x).shape)
    (x if place == "input" else grad)[1, 2].view(-1)[3] = value
    y, _, *gradients = zip(results(module, x, grad=grad), results(exact, x.cpu().double(), grad=grad))
    assert not (y[0].isfinite().cpu() & ~y[1].isfinite()).any()
    for got, want in gradients:
        assert want.isfinite().all() or not got.isfinite().all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_autocast_gives_the_references_dtypes(case, dtype):
    module, exact, x = case
    got, expected = (results(torch.nn.Sequential(_Autocast(each, dtype)), x) for each in (module, exact.to(x)))
    assert [result.dtype for result in got] == [result.dtype for result in expected]
    assert all(result.dtype == torch.float32 for result in got[1:])
    assert_close(got[:1], expected[:1], 10 * torch.finfo(dtype).eps)


class _Autocast(torch.nn.Module):
    """Leaves the backward pass outside the context."""

    def __init__(self, module, dtype):
        super().__init__()
        self.module, self.dtype = module, dtype

    def forward(self, x):
        with torch.autocast(x.device.type, self.dtype):
            return self.module(x)


def test_repeats_bit_for_bit(case):
    module, _, x = case
    y = module(x.requires_grad_())
    leaves, grad = [x, *module.parameters()], torch.randn_like(y)
    first = torch.autograd.grad(y, leaves, grad, retain_graph=True)
    assert_equal(torch.autograd.grad(y, leaves, grad), first)
    assert_equal(results(module, x, grad=grad), [y, *first])


def test_inference_mode_and_copies(case):
    module, _, x = case
    expected = module(x)
    with torch.inference_mode():
        assert_equal([module(x.clone())], [expected])
    assert_equal([copy.deepcopy(module)(x), pickle.loads(pickle.dumps(module))(x)], [expected] * 2)


def test_empty_batch(case):
    module, exact, x = case
    assert_close(results(module, x[:0]), results(exact, x[:0].cpu().double()))


def test_compiles_once_without_graph_breaks(case):
    module, _, x = case
    torch.compiler.reset()
    compiled = torch.compile(module, fullgraph=True, dynamic=True, backend="inductor" if x.is_cuda else "aot_eager")
    # Sizes that differ from all others, which the compiler would otherwise take for the same size.
    first, second = (
        torch.randn(clips, 8, *[frames][: x.dim() - 4], 4, 6).to(x) for clips, frames in ((3, 13), (5, 16))
    )
    assert_close(results(compiled, first), results(module, first))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_close(results(compiled, second), results(module, second))


class _Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "gaitkernels":
            self.calls.append((operator, args))
        return operator(*args, **kwargs or {})


def assert_passes_opcheck(module, x, *args):
    with _Recorder() as recorder:
        results(module, x, *args)
    assert any(operator.__name__.endswith("backward.default") for operator, _ in recorder.calls)
    _check_calls(recorder.calls)


def _check_calls(calls):
    for operator, args in calls:
        differentiable = "backward" not in operator.__name__
        args = [
            arg.detach().requires_grad_(differentiable and arg.requires_grad) if torch.is_tensor(arg) else arg
            for arg in args
        ]
        torch.library.opcheck(operator, tuple(args))


@pytest.mark.parametrize("name", ["FPSL", "LMA", "WGeM"])
def test_opcheck(device, name):
    if name == "LMA" and dispatch.forced_backend() == "torch":
        pytest.skip("this path is made of PyTorch's own operators")
    build, shape = OPERATORS[name]
    assert_passes_opcheck(build(gaitkernels.nn).to(device), torch.randn(shape, device=device))


def test_a_first_layer_passes_opcheck(kernels):
    first = gaitkernels.Stack(gaitkernels.FPSL(1, 8, 0), gaitkernels.FPSL(8, 8, 0)).to(kernels)
    with _Recorder() as recorder:
        results(first, torch.randn(1, 1, 3, 4, 4, device=kernels), input_grad=False)
    own = [call for call in recorder.calls if "stem" in call[0].__name__]
    assert len(own) == 2
    _check_calls(own)


def test_gei_passes_opcheck_and_compiles():
    frames, ranges = torch.rand(9, 4, 4, device=DEVICE), torch.tensor([[0, 4], [2, 9]])
    assert_passes_opcheck(gaitkernels.GEI(), frames, ranges)
    compiled = torch.compile(gaitkernels.GEI(), fullgraph=True, dynamic=True, backend="aot_eager")
    for args in ((), (ranges,)):
        assert_close(results(compiled, frames, *args), results(reference.GEI(), frames, *args))


def test_second_derivatives_are_refused(device):
    x = torch.rand(IMAGES, device=device, requires_grad=True)
    with pytest.raises(RuntimeError, match="second derivatives"):
        torch.autograd.grad(functional.gem(x).sum(), x, create_graph=True)


@needs_kernels_on_gpu
@pytest.mark.parametrize("name", [*OPERATORS, "GEI"])
def test_side_stream_and_cuda_graph(strict, name):
    build, shape = OPERATORS.get(name, (lambda layers: layers.GEI(), IMAGES))
    module, x = build(gaitkernels.nn).cuda(), torch.randn(shape, device="cuda")
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with gaitkernels.backend("triton"):
        grad = torch.randn_like(module(x))
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            on_side = results(module, x, grad=grad)
        torch.cuda.current_stream().wait_stream(stream)
        assert_equal(on_side, results(module, x, grad=grad))
        with torch.cuda.graph(graph):
            replayed = results(module, x, grad=grad)
        x.normal_()
        graph.replay()
        assert_equal(replayed, results(module, x, grad=grad))


@needs_kernels_on_gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.parametrize("name", [*OPERATORS, "GEI"])
def test_another_gpu(strict, name):
    build, shape = OPERATORS.get(name, (lambda layers: layers.GEI(), IMAGES))
    (module, exact), x = twins(build, "cuda:1"), torch.randn(shape)
    with gaitkernels.backend("triton"):
        assert_close(results(module, x.to("cuda:1")), results(exact, x.double()))
    assert torch.cuda.current_device() == 0


HUGE = {
    "FPSL": (lambda: gaitkernels.FPSL(128, 128), (256, 128, 30, 64, 44)),
    "direct FPSL": (lambda: gaitkernels.FPSL(128, 32, algorithm="direct"), (256, 128, 30, 64, 44)),
    "LMA": (gaitkernels.LMA, (256, 128, 30, 64, 44)),
    "WGeM": (lambda: gaitkernels.WGeM(128), (256, 128, 1920, 44)),
    "GEI": (gaitkernels.GEI, (32768, 30, 64, 44)),
    "many clips": (lambda: stack(gaitkernels.nn), (70_000, 8, 3, 2, 2)),
}


@needs_kernels_on_gpu
@pytest.mark.parametrize("name", HUGE)
def test_last_sample_of_a_huge_batch(name):
    # What the last case left in PyTorch's reserve is free too.
    gc.collect()
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < 60 * 2**30:
        pytest.skip("needs 60 GiB of free GPU memory")
    build, shape = HUGE[name]
    module, x = build().cuda().half(), torch.rand(shape, dtype=torch.float16, device="cuda")
    with gaitkernels.backend("triton"):
        grad = torch.rand_like(module(x))
        whole, alone = results(module, x, grad=grad)[:2], results(module, x[-1:], grad=grad[-1:])[:2]
    assert_close([result[-1:] for result in whole], alone, 1e-3)
