import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

import gaitkernels
from gaitkernels import reference
from tests.accuracy import (
    assert_close,
    assert_matches_reference,
    assert_within,
    dtypes,
    in_layout,
    layouts,
    results,
    twins,
)

kinds = pytest.mark.parametrize("weighted", [True, False], ids=["WGeM", "GeM"])


def pooling(weighted, channels, p=6.5):
    return lambda layers: layers.WGeM(channels, p) if weighted else layers.GeM(p)


def test_reference_is_the_papers_formula():
    layer, x = reference.WGeM(5).double(), torch.randn(2, 5, 3, 7).double()
    expected = results(layer, x)
    attention = torch.einsum("nchw,c->nhw", x, layer.weight).softmax(-1)
    assert_close([layer.attention(x)], [attention], 1e-12)

    def textbook(x):
        attention = torch.einsum("nchw,c->nhw", x, layer.weight).softmax(-1)[:, None]
        return (attention * x.clamp(min=1e-6) ** layer.p).mean(-1) ** (1 / layer.p)

    layer.forward = textbook
    assert_close(results(layer, x), expected, 1e-12)


@dtypes
@layouts
@kinds
def test_accuracy(device, dtype, channels_last, weighted):
    ours, exact = twins(pooling(weighted, 48), device)
    pytorch = pooling(weighted, 48)(reference).to(device)
    pytorch.load_state_dict(ours.state_dict())
    x, grad = in_layout(torch.randn(3, 48, 8, 44).to(dtype), channels_last), torch.rand(3, 48, 8)
    got = results(ours, x.to(device), grad=grad)
    assert [result.dtype for result in got[:2]] == [torch.float32, dtype]
    assert_within(2, got, results(pytorch, x.to(device), grad=grad), results(exact, x.double(), grad=grad))


@layouts
def test_gaitfms_row_size(kernels, channels_last):
    assert_matches_reference(pooling(True, 128), kernels, in_layout(torch.randn(1, 128, 2, 44), channels_last))


@settings(max_examples=15)
@given(
    st.tuples(st.integers(1, 2), st.sampled_from([1, 3, 48, 130]), st.integers(1, 3), st.integers(2, 70)),
    st.sampled_from([1.0, 3.0, 6.5, 12.0]),
    st.booleans(),
    st.booleans(),
)
@example((1, 3, 1, 3000), 6.5, True, False)
@example((2, 3, 2, 5), -2.0, False, True)
def test_any_shape(device, shape, p, weighted, channels_last):
    torch.manual_seed(0)
    x = in_layout(torch.randn(shape) + 1, channels_last)
    assert_matches_reference(pooling(weighted, shape[1], p), device, x, tolerance=2e-5)


def test_one_column_is_the_clamp(device):
    x = torch.randn(2, 3, 4, 1, device=device)
    assert_close([gaitkernels.WGeM(3).to(device)(x)], [x[..., 0].clamp(min=1e-6)], 1e-6)


@kinds
@pytest.mark.parametrize("layers", [gaitkernels.nn, reference], ids=["ours", "reference"])
@pytest.mark.parametrize(
    ("value", "dtype", "p"),
    [(6.0, torch.float16, 6.5), (0.05, torch.float16, 6.5), (1e6, torch.float32, 6.5), (-1.0, torch.float32, 8.0)],
)
def test_constant_rows_that_overflow_the_formula(device, weighted, layers, value, dtype, p):
    x = torch.full((1, 4, 2, 44), value, dtype=dtype, device=device)
    y, *gradients = results(pooling(weighted, 4, p)(layers).to(device), x)
    expected = max(x.max().item(), 1e-6) * (44 ** (-1 / p) if weighted else 1)
    assert y.flatten().tolist() == pytest.approx([expected] * 8, rel=1e-5)
    assert all(gradient.isfinite().all() for gradient in gradients)


def test_attention_far_from_the_peak(device):
    """The largest value has a weight of e ** -300, and the others' powers are below float32's range."""
    x = torch.tensor([[1e3, 1e-5, 2e-5], [-300, 0, 0]]).view(1, 2, 1, 3)
    weight = torch.tensor([0.0, 1.0])
    got = gaitkernels.functional.wgem(x.to(device), weight.to(device))[:, 0]
    assert_close([got], [reference.wgem(x.double(), weight.double())[:, 0]])
