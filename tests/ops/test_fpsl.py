import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gaitkernels import FPSL, functional, reference
from gaitkernels.ops import hardware
from gaitkernels.ops.fpsl import patches, products
from gaitkernels.ops.fpsl.grouped import grouped_fpsl
from tests.accuracy import (
    assert_accurate,
    assert_close,
    assert_matches_reference,
    dtypes,
    errors,
    in_layout,
    layouts,
    results,
    sparse_features,
    twins,
)


def winograd(*args, **options):
    return lambda layers: layers.FPSL(*args, **{"algorithm": "winograd", **options})


@dtypes
@layouts
@pytest.mark.parametrize("algorithm", ["winograd", "direct"])
def test_accuracy(device, dtype, channels_last, algorithm):
    factor = 10 if algorithm == "winograd" and dtype != torch.bfloat16 else 3
    x = in_layout(torch.randn(2, 32, 11, 8, 11), channels_last)
    assert_accurate(winograd(32, 48, 1, algorithm=algorithm), device, x, dtype, factor)


@pytest.mark.parametrize("parts", [[13, 1], [15, 4]], ids=["single pixels", "runs"])
def test_many_blocks_and_splits(kernels, monkeypatch, choose, parts):
    """Each group's table has several chunks of several blocks, and its weight gradient has several splits."""
    choose(lambda tiles: max(tiles, key=lambda tile: getattr(tile, "run", 1)))
    card = hardware.describe(kernels)._replace(multiprocessors=100)
    monkeypatch.setattr(hardware, "describe", lambda device: card)
    monkeypatch.setattr(products, "_table_block", lambda card, run: 64)
    monkeypatch.setattr(products, "_SERIAL_PIXELS", 0)
    monkeypatch.setattr(products, "_MAX_CHUNKS", 4)
    monkeypatch.setattr(products, "_plan", products._plan.__wrapped__)
    assert_matches_reference(
        winograd(8, 8, parts=parts, negative_slope=None), kernels, sparse_features(1, 8, 6, sum(parts), 84)
    )


def test_many_patches(portable, monkeypatch):
    monkeypatch.setattr(patches, "MIN_VALUES", 1)
    monkeypatch.setattr(patches, "MAX_VALUES", 4000)
    assert_matches_reference(winograd(4, 4, parts=[37, 3]), portable, sparse_features(2, 4, 23, 40, 9))


@settings(max_examples=12)
@given(
    ins=st.sampled_from([1, 3, 8, 48]),
    outs=st.sampled_from([1, 3, 16, 48]),
    size=st.tuples(st.integers(1, 2), st.integers(1, 12), st.integers(1, 7)),
    heights=st.lists(st.integers(1, 4), min_size=1, max_size=3),
    shared=st.booleans(),
    bias=st.booleans(),
    slope=st.sampled_from([0.01, 0.0, -0.5, None]),
    algorithm=st.sampled_from(["winograd", "direct"]),
    channels_last=st.booleans(),
)
@example(3, 3, (1, 2, 3000), [1], False, False, None, "winograd", False)
@example(512, 1, (1, 2, 1), [2], False, False, None, "winograd", True)
@example(1, 512, (1, 2, 1), [1, 1], True, True, 0.01, "winograd", False)
def test_any_shape(device, ins, outs, size, heights, shared, bias, slope, algorithm, channels_last):
    torch.manual_seed(0)
    clips, frames, width = size
    x = torch.randn(clips, ins, frames, sum(heights), width) * (torch.rand(clips, 1, frames, 1, width) < 0.8)
    build = winograd(ins, outs, parts=heights, shared=shared, bias=bias, negative_slope=slope, algorithm=algorithm)
    assert_matches_reference(build, device, in_layout(x, channels_last))


def test_strips_do_not_see_each_other(device):
    layer, x = FPSL(8, 8, 1, algorithm="winograd").to(device), torch.zeros(1, 8, 5, 8, 4, device=device)
    x[..., 3, :] = 1
    assert layer(x)[..., 2:4, :].ne(0).all()
    assert layer(x)[..., 4:, :].eq(0).all()


def test_zeros_stay_exact(device):
    x = sparse_features(2, 8, 12, 8, 8)
    x[:, :, 4:8] = 0
    y, *_ = assert_matches_reference(winograd(8, 8, 0), device, x)
    untouched = F.max_pool3d(x.abs().amax(1, keepdim=True), 3, 1, 1) == 0
    assert untouched[..., -1].any()
    assert y.cpu().masked_select(untouched).eq(0).all()


@pytest.mark.parametrize("pattern", ["constant", "alternating", "random"])
def test_float16_results_of_16000_stay_finite(kernels, pattern):
    signs = {"constant": torch.ones(20), "alternating": (-1) ** torch.arange(20), "random": torch.randn(20).sign()}
    x = 16000.0 * signs[pattern].view(1, 1, 20, 1, 1).expand(1, 8, 20, 2, 2)
    layer, exact = twins(winograd(8, 8, 0, negative_slope=None), kernels, torch.float16)
    with torch.no_grad():
        exact.weight *= min(1, 16000 / exact(x.double()).abs().max())
        layer.load_state_dict(exact.state_dict())
        assert_close([layer(x.to(kernels).half())], [exact(x.double())], 1e-2)


def test_tf32_is_rounded_not_truncated(kernels, monkeypatch):
    monkeypatch.setattr(hardware, "uses_tf32", lambda x: True)
    (layer, exact), x = (
        twins(winograd(32, 32, 0, negative_slope=None, algorithm="direct"), kernels),
        torch.rand(1, 32, 3, 4, 4),
    )
    # Rounding both operands to 11 bits gives 3e-4. Truncating them would give twice that.
    assert 1e-4 < errors(layer(x.to(kernels)), exact(x.double()))[1] < 4e-4


@pytest.mark.parametrize("frozen", ["weight", "bias"])
def test_frozen_parameters(device, frozen):
    def build(layers):
        layer = winograd(8, 8, 1, bias=True)(layers)
        getattr(layer, frozen).requires_grad_(False)
        return layer

    assert_matches_reference(build, device, sparse_features(1, 8, 4, 4, 6), input_grad=False)


@layouts
def test_output_follows_the_layout_and_may_be_changed_in_place(device, channels_last):
    x = in_layout(torch.randn(2, 8, 3, 4, 5, device=device), channels_last).requires_grad_()
    y = FPSL(8, 6, 1, algorithm="winograd").to(device)(x)
    assert y.stride() == in_layout(y, channels_last).stride()
    y.mul_(0).sum().backward()
    assert x.grad.eq(0).all()


@pytest.mark.parametrize(
    "options", [{"kernel_size": (1, 3, 3), "padding": (0, 1, 1)}, {"stride": 2}, {"padding": 0}, {"kernel_size": 5}, {}]
)
def test_float64_and_other_geometries_take_the_reference(options):
    (ours, exact), x = (
        twins(lambda layers: layers.FPSL(3, 4, 1, **options), "cpu", torch.float64),
        torch.randn(2, 3, 6, 12, 7),
    )
    assert_close(results(ours, x.double()), results(exact, x.double()), 1e-12)


def test_grouped_form():
    exact, x = reference.FPSL(3, 4, 2, bias=True).double(), torch.randn(2, 3, 4, 8, 5).double()
    exact.bias.data.normal_()
    expected = results(exact, x)
    exact.forward = lambda x: grouped_fpsl(x, exact.weight, exact.bias, 0.01)
    assert_close(results(exact, x), expected, 1e-12)


def test_one_strip_is_conv3d():
    conv, x = torch.nn.Conv3d(3, 4, 3, padding=1), torch.randn(2, 3, 4, 5, 6)
    assert_close([functional.fpsl(x, conv.weight[None], conv.bias[None], negative_slope=None)], [conv(x)])


def test_loads_the_authors_keys():
    shapes = {"weight": (4, 3, 3, 3, 3), "bias": (4,)}
    theirs = {f"0.conv3d.{i}.conv3d.{name}": torch.randn(shape) for i in range(2) for name, shape in shapes.items()}
    model = torch.nn.Sequential(FPSL(3, 4, 1, bias=True))
    model.load_state_dict(theirs)
    assert torch.equal(model[0].weight[1], theirs["0.conv3d.1.conv3d.weight"])
    assert torch.equal(model[0].bias[0], theirs["0.conv3d.0.conv3d.bias"])
    assert len(theirs) == 4


def test_each_part_starts_xavier_uniform():
    assert FPSL(32, 64).weight.abs().amax((1, 2, 3, 4, 5)).tolist() == pytest.approx(
        [(6 / 27 / 96) ** 0.5] * 8, rel=1e-3
    )
