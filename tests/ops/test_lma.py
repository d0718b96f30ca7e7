import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gaitkernels import LMA, FrameMax, reference
from gaitkernels.ops.lma import temporal_max
from tests.accuracy import dtypes, in_layout, layouts, results

NAN, INF = float("nan"), float("inf")


def assert_identical(ours, exact, x, device, *args):
    for got, want in zip(results(ours, x.to(device), *args), results(exact, x, *args), strict=True):
        torch.testing.assert_close(got.cpu(), want, rtol=0, atol=0, equal_nan=True)
    torch.testing.assert_close(ours(x.to(device), *args).cpu(), exact(x, *args), rtol=0, atol=0)


def tied(*shape):
    return torch.randint(-2, 3, shape) / 3


@dtypes
@layouts
def test_equals_the_reference(device, dtype, channels_last):
    x = in_layout(tied(3, 5, 11, 4, 7).to(dtype), channels_last)
    assert_identical(LMA(), reference.LMA(), x, device)
    assert_identical(FrameMax(), reference.FrameMax(), x, device)
    assert_identical(FrameMax(), reference.FrameMax(), x, device, [1, 11, 4])


@settings(max_examples=25)
@given(st.tuples(*[st.integers(1, 5)] * 4), st.sampled_from([1, 2, 3, 5, 257]), st.integers(0, 7), st.booleans())
def test_any_shape(device, shape, window, extra, channels_last):
    torch.manual_seed(0)
    x = tied(*shape[:2], window + extra, *shape[2:])
    x[0, :, window - 1] = 1
    assert_identical(LMA(window), reference.LMA(window), in_layout(x, channels_last), device)


@pytest.mark.parametrize(
    ("frames", "maximum", "gradient"),
    [
        ([1, 1, 1], 1, [1, 0, 0]),
        ([0, 2, 2], 2, [0, 1, 0]),
        ([NAN, 6, 8], NAN, [1, 0, 0]),
        ([6, NAN, 8], NAN, [0, 1, 0]),
        ([-INF, -INF, -INF], -INF, [1, 0, 0]),
        ([1, 2, 3, 9], 3, [0, 0, 1, 0]),
    ],
)
def test_ties_and_non_finite_values(device, frames, maximum, gradient):
    x = torch.tensor(frames, dtype=torch.float32, device=device).view(1, 1, -1, 1, 1)
    y, dx = results(LMA(), x, grad=torch.ones(1, 1, 1, 1, 1))
    assert y.item() == pytest.approx(maximum, nan_ok=True)
    assert dx.flatten().tolist() == gradient


def test_channels_last_windows_of_minus_infinity(device):
    x = in_layout(torch.full((1, 2, 6, 2, 2), -INF, device=device), True)
    _, dx = results(LMA(), x, grad=torch.ones(1, 2, 2, 2, 2))
    assert dx.movedim(2, -1).flatten(0, 3).tolist() == [[1, 0, 0, 1, 0, 0]] * 8


def test_padding_is_ignored(device):
    x = torch.tensor([[-3, -2, NAN, INF], [1, 2, 3, 4]], device=device).view(2, 1, 4, 1, 1)
    assert FrameMax()(x, torch.tensor([2, 4])).flatten().tolist() == [-2, 4]


def test_keeps_one_byte_for_each_output(kernels):
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: kept.append(tensor.nbytes), lambda _: None):
        y = LMA()(torch.randn(2, 4, 9, 3, 3, device=kernels, requires_grad=True))
    assert sum(kept) == y.numel()


@dtypes
@settings(max_examples=15)
@example(window=5, stride=3, padding=1, spare=6, channels_last=False)
@given(
    window=st.integers(1, 6),
    stride=st.integers(1, 4),
    padding=st.integers(0, 3),
    spare=st.integers(0, 7),
    channels_last=st.booleans(),
)
def test_overlapping_windows_equal_max_pool3d_with_ties_and_infinities(
    device, dtype, window, stride, padding, spare, channels_last
):
    padding = min(padding, window // 2)
    values = torch.tensor([0, 0, 1, 2, -torch.inf, -torch.inf, torch.inf])
    x = values[torch.randint(len(values), (2, 3, window + spare, 2, 5))].requires_grad_()
    expected = F.max_pool3d(x, (window, 1, 1), (stride, 1, 1), (padding, 0, 0))
    ours = in_layout(x.detach().to(device, dtype), channels_last).requires_grad_()
    y, grad = temporal_max(ours, window, stride, padding), torch.randint(-8, 8, expected.shape).float()
    assert y.dtype == dtype
    assert y.equal(expected.to(y))
    assert torch.autograd.grad(y, ours, grad.to(y))[0].equal(torch.autograd.grad(expected, x, grad)[0].to(y))


@pytest.mark.parametrize(("frame", "expected"), [(0, [True, False]), (3, [True, True]), (5, [False, True])])
def test_nan_reaches_every_window_that_holds_it(device, frame, expected):
    x = torch.arange(6.0, device=device).view(1, 1, 6, 1, 1)
    x[0, 0, frame] = torch.nan
    assert temporal_max(x, 5, 3, 1).isnan().flatten().tolist() == expected
