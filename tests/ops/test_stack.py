import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

import gaitkernels
from gaitkernels import FPSL, LMA, Branches, FrameMax, SpatialPool, Stack
from gaitkernels.ops.fpsl import products
from tests.accuracy import assert_close, assert_matches_reference, results, sparse_features, twins


def forked(layers, algorithm="winograd", bias=False):
    def conv(ins, outs, parts, **options):
        return layers.FPSL(ins, outs, parts=parts, **{"algorithm": algorithm, **options})

    def branch(parts):
        return layers.Stack(conv(8, 8, parts), layers.LMA(), layers.SpatialPool(), conv(8, 4, parts))

    stem = conv(1, 8, 1, algorithm="auto", bias=bias)
    return layers.Stack(stem, layers.Branches(branch(1), branch(2)), layers.FrameMax())


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("lengths", [None, [3, 17, 9]], ids=["equal", "ragged"])
def test_forked_stack(device, choose, lengths, bias):
    if lengths:
        choose(lambda tiles: max(tiles, key=lambda tile: getattr(tile, "run", 1)))
    x = sparse_features(3, 1, 17, 8, 11)
    assert_matches_reference(lambda layers: forked(layers, bias=bias), device, x, lengths, input_grad=False)


@pytest.mark.parametrize(
    ("outs", "lengths", "slope"), [(8, None, 0.0), (40, [11, 1], 0.01), (8, [4, 7], -0.5), (8, None, None)], ids=str
)
def test_first_layer_of_one_channel(device, outs, lengths, slope):
    def build(layers):
        first = layers.FPSL(1, outs, 0, negative_slope=slope)
        return layers.Stack(first, layers.FPSL(outs, 8, 0, negative_slope=slope), layers.FrameMax())

    x = sparse_features(2, 1, 12, 5, 14)[..., 3:]
    assert_matches_reference(build, device, x, lengths, input_grad=False)


def test_a_fork_after_the_first_layer_compiles_without_graph_breaks(kernels):
    stack = Stack(FPSL(1, 8, 0), Branches(FPSL(8, 8, 0), FPSL(8, 8, 1)), FrameMax()).to(kernels)
    x = sparse_features(2, 1, 6, 4, 5).to(kernels)
    torch.compiler.reset()
    compiled = torch.compile(stack, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_close(*(results(each, x, [6, 2], input_grad=False) for each in (compiled, stack)))


links = st.fixed_dictionaries(
    {
        "outs": st.sampled_from([2, 8, 12]),
        "parts": st.sampled_from([1, 1, 2]),
        "window": st.sampled_from([1, 1, 2, 3]),
        "pool": st.sampled_from([1, 1, 2]),
        "bias": st.sampled_from([False, False, True]),
        "slope": st.sampled_from([0.01, 0.2, None]),
        "algorithm": st.sampled_from(["winograd", "winograd", "direct"]),
    }
)


TIED = [
    {"outs": 8, "parts": 1, "window": window, "pool": 1, "bias": bias, "slope": 0.2, "algorithm": "winograd"}
    for window, bias in ((1, True), (3, False))
]


@example(TIED, [12], False, True)
@settings(max_examples=12)
@given(
    st.lists(links, min_size=1, max_size=2),
    st.lists(st.integers(9, 21), min_size=1, max_size=2),
    st.booleans(),
    st.booleans(),
)
def test_any_stack(device, chain, lengths, collapse, input_grad):
    def build(layers):
        stack, ins = layers.Stack(), 3
        for link in chain:
            options = {"parts": link["parts"], "negative_slope": link["slope"], "algorithm": link["algorithm"]}
            stack.append(layers.FPSL(ins, link["outs"], bias=link["bias"], **options))
            stack.extend([layers.LMA(link["window"]), layers.SpatialPool(link["pool"])])
            ins = link["outs"]
        return stack.append(layers.FrameMax()) if collapse else stack

    torch.manual_seed(0)
    x = sparse_features(len(lengths), 3, 22, 8, 9)
    if input_grad and chain[0]["bias"] and chain[-1]["algorithm"] == "winograd":
        # A bias turns the background into identical frames, whose ties Winograd breaks in its own way.
        x += torch.randn_like(x)
    assert_matches_reference(build, device, x, lengths, input_grad=input_grad)


def test_input_gradient_breaks_ties_as_the_reference_does(device):
    still = sparse_features(1, 1, 1, 8, 8).repeat(1, 1, 12, 1, 1)
    _, dx, *_ = assert_matches_reference(lambda layers: forked(layers, "auto"), device, still)
    assert dx[still.to(device) == 0].ne(0).any()


@pytest.mark.parametrize("zeroed", ["weight", "bias"])
def test_parameters_that_start_at_zero_get_their_gradients(device, zeroed):
    def build(layers):
        return layers.Stack(*[layers.FPSL(8, 8, 0, bias=zeroed == "bias", algorithm="winograd") for _ in range(2)])

    (ours, exact), x = twins(build, device), sparse_features(1, 8, 4, 4, 20)
    for stack in (ours, exact):
        torch.nn.init.zeros_(getattr(stack[0], zeroed))
    assert_close(results(ours, x.to(device), input_grad=False), results(exact, x.double(), input_grad=False))


def test_padding_may_hold_anything(device):
    stack, x = forked(gaitkernels.nn).to(device), sparse_features(2, 1, 9, 4, 6).to(device)
    alone = stack(x[:1, :, :4])
    x[0, :, 4:] = float("nan")
    assert_close([stack(x, [4, 9])[:1]], [alone], 1e-6)


@pytest.mark.usefixtures("computed")
def test_background_is_left_out_of_the_table(kernels, monkeypatch):
    listed, prepare = [], products._prepare

    def count_live_pixels(*args):
        table = prepare(*args)
        first, count, _ = table[0].tolist()
        listed.append(sum(live.bit_count() for live in table[first : first + count, 2].tolist()))
        return table

    monkeypatch.setattr(products, "_prepare", count_live_pixels)
    x = torch.zeros(1, 8, 15, 12, 9, device=kernels)
    x[:, :, 2, 4, 4] = 1
    Stack(*[FPSL(8, 8, 0) for _ in range(3)]).to(kernels)(x)
    # The reach grows by one pixel and one frame for each layer, and enters the second time tile at the third.
    assert listed == [3 * 3, 5 * 5, 2 * 7 * 7]


def test_what_is_fused():
    assert Stack(FPSL(1, 8), LMA(), SpatialPool(), torch.nn.Sequential(FPSL(8, 8)), FrameMax()).is_fused
    assert Stack(Branches(FPSL(1, 8), FPSL(1, 8))).is_fused
    assert not Stack(FPSL(1, 8), SpatialPool(), LMA()).is_fused
    assert not Stack(FPSL(1, 8, negative_slope=-1), LMA()).is_fused
    assert not Stack(FPSL(1, 8, stride=2)).is_fused
    assert not Stack(FPSL(1, 8), torch.nn.Tanh()).is_fused


def test_other_layers_run_one_by_one(device):
    def build(layers):
        return layers.Stack(layers.LMA(2), layers.FPSL(3, 4, 0), torch.nn.Tanh(), layers.FrameMax())

    assert_matches_reference(build, device, torch.randn(2, 3, 7, 3, 4), [2, 7])


def test_hooks_and_overrides_are_honoured(device):
    class Doubled(FPSL):
        def forward(self, x):
            return 2 * super().forward(x)

    stack, x = Stack(FPSL(3, 4, 0), LMA()).to(device), torch.randn(1, 3, 3, 3, 3, device=device)
    plain = stack(x)
    with stack[1].register_forward_hook(lambda module, inputs, y: y + 1):
        assert_close([stack(x)], [plain + 1])
    stack[0].__class__ = Doubled
    assert_close([stack(x)], [2 * plain])


def test_anomaly_detection_is_not_fooled_by_the_background(device):
    (ours, exact), x = twins(forked, device), sparse_features(1, 1, 6, 4, 14)
    with torch.autograd.set_detect_anomaly(True):
        assert_close(results(ours, x.to(device), input_grad=False), results(exact, x.double(), input_grad=False))
