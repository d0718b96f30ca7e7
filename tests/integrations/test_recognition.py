"""Which layers `accelerate` takes, and that it takes no layer that only looks like one."""

import copy
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from gaitkernels import FPSL, GaitFM, accelerate, backend
from tests.accuracy import assert_close, needs_gpu, results
from tests.integrations.networks import AttentivePyramid, EqualStrips, GlobalLocal, Pyramid, Regions, activated, conv

CLIPS, IMAGES = (2, 4, 7, 8, 5), (2, 4, 8, 5)
SLOPE, LOG, CALLS = 0.01, [], 0


def with_forward(layer, forward):
    """`layer` in a class that has the same name and another forward."""
    layer.__class__ = type(type(layer).__name__, (type(layer),), {"forward": forward})
    return layer


def gem(x, p, eps=1e-6):
    return F.avg_pool2d(x.clamp(min=eps).pow(p), (x.size(-2), x.size(-1))).pow(1.0 / p)


class CubicMean(nn.Module):
    def forward(self, x):
        return F.adaptive_avg_pool2d(x.clamp_min(1e-6) ** 3, 1) ** (1 / 3)


def strips(forward):
    return lambda: with_forward(EqualStrips(4, 4), forward)


def pooling(forward):
    return lambda: with_forward(Pyramid(1), forward)


COVERED = {
    "conv": (lambda: nn.Conv3d(4, 3, 3, padding=1), CLIPS),
    "same padding": (lambda: nn.Conv3d(4, 3, 3, padding="same"), CLIPS),
    "series": (lambda: nn.Sequential(activated(4, 3), conv(3, 2, bias=True), nn.LeakyReLU(0.2)), CLIPS),
    "strips": (lambda: EqualStrips(4, 3, halving=2, bias=True), CLIPS),
    "other slope": (strips(lambda self, x: F.leaky_relu(self.joined(x), 0.3, True)), CLIPS),
    "chunks": (strips(lambda self, x: torch.cat([f(s) for f, s in zip(self.convs[::-1], x.chunk(2, 3))], 3)), CLIPS),
    "regions": (lambda: Regions(4, 3, [5, 3]), CLIPS),
    "added": (lambda: GlobalLocal(4, 3), CLIPS),
    "stacked": (lambda: GlobalLocal(4, 3, stacked=True), CLIPS),
    "lma": (lambda: nn.MaxPool3d((3, 1, 1)), CLIPS),
    "overlapping": (lambda: nn.MaxPool3d((5, 1, 1), (3, 1, 1), (1, 0, 0)), CLIPS),
    "pyramid": (lambda: Pyramid(8, 5, 1), IMAGES),
    "attention": (lambda: AttentivePyramid(4, 8), IMAGES),
    "whole image": (pooling(lambda self, x: gem(x, self.p)), IMAGES),
    "fixed power": (CubicMean, IMAGES),
    "row mean": (pooling(lambda self, x: (torch.clamp(x, min=self.eps) ** self.p).mean(-1) ** (1 / self.p)), IMAGES),
    "mean": (pooling(lambda self, x: x.clamp(min=1e-6).pow(self.p).mean((-1, -2)).pow(1 / self.p)), IMAGES),
}
covered = pytest.mark.parametrize(("build", "shape"), COVERED.values(), ids=COVERED)


def runs_a_kernel(layer, x):
    """Only a gaitkernels operator objects to a backend that cannot take float64."""
    try:
        with backend("triton"):
            copy.deepcopy(layer).double()(x.double())
    except RuntimeError as error:
        return "cannot run under backend" in str(error)
    return False


@covered
def test_covered_layers_give_the_same_results(build, shape, device):
    layer, x = build(), torch.randn(shape)
    exact = copy.deepcopy(layer).double()
    assert list(accelerate(layer).replaced) == [""]
    assert runs_a_kernel(layer, x)
    assert_close(results(layer.to(device), x.to(device)), results(exact, x.double()), 2e-5)


@covered
@pytest.mark.parametrize("precision", ["autocast", "bfloat16", "float64"])
def test_dtypes_stay(build, shape, precision):
    dtype = torch.float64 if precision == "float64" else torch.bfloat16
    layer, x = build().to(torch.float32 if precision == "autocast" else dtype), torch.randn(shape).to(dtype)
    with torch.autocast("cpu", enabled=precision == "autocast"):
        before = layer(x)
        accelerate(layer)
        assert layer(x).dtype == before.dtype


LAYOUTS = {
    "contiguous": lambda x: x,
    "channels last": lambda x: x.movedim(1, -1).contiguous().movedim(-1, 1),
    "channels innermost, transposed": lambda x: x.transpose(1, -1).contiguous().transpose(1, -1),
    "frames outermost": lambda x: x.transpose(1, 2).contiguous().transpose(1, 2),
    "slice": lambda x: torch.cat([x, x], -2)[..., : x.size(-2), :],
}


@covered
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("channels_last_weights", [False, True])
def test_strides_stay_so_views_keep_working(build, shape, layout, channels_last_weights):
    layer, x = build(), LAYOUTS[layout](torch.randn(shape))
    if channels_last_weights:
        layer.to(memory_format=torch.channels_last_3d if x.dim() == 5 else torch.channels_last)
    try:
        before = layer(x)
    except RuntimeError as error:
        assert "view size is not compatible" in str(error)
        return
    accelerate(layer)
    after = layer(x)
    torch.testing.assert_close(after, before)
    assert after.squeeze().stride() == before.squeeze().stride()


@needs_gpu
@covered
@pytest.mark.parametrize("layout", ["contiguous", "channels last"])
def test_dtypes_and_strides_stay_under_a_gpus_autocast(build, shape, layout, kernels):
    """A GPU's autocast and cuDNN choose both differently from a CPU."""
    layer, x = build().cuda(), LAYOUTS[layout](torch.randn(shape, device="cuda")).half()
    with torch.autocast("cuda"):
        before = layer(x)
        accelerate(layer)
        after = layer(x)
    assert (after.dtype, after.squeeze().stride()) == (before.dtype, before.squeeze().stride())


def keeps_features(self, x):
    self.features = self.joined(x)
    return F.leaky_relu(self.features)


def counts_calls(self, x):
    global CALLS
    CALLS += 1
    return F.leaky_relu(self.joined(x))


def hides_a_branch(self, x):
    y = self.joined(x)
    try:
        return y if x.size(0) > 1000 else F.leaky_relu(y)
    except Exception:
        return F.leaky_relu(y)


def changes_its_input(self, x):
    y = self.joined(x)
    F.leaky_relu(x, inplace=True)
    return y


EDITS = {
    "another activation": (lambda self, x: F.gelu(self.joined(x)), "gelu"),
    "a residual": (lambda self, x: F.leaky_relu(self.joined(x)) + x, "not exactly"),
    "a rarely reached clamp": (lambda self, x: F.leaky_relu(self.joined(x)).clamp(max=1e4), "not exactly"),
    "dropout": (lambda self, x: F.dropout(self.joined(x), 0.0), "dropout"),
    "a training branch": (lambda self, x: self.joined(x) * 2 if self.training else self.joined(x), "training"),
    "a size branch": (lambda self, x: x if x.size(2) == 1000 else self.joined(x), "size or values"),
    "a size as a number": (lambda self, x: x if int(x.shape[0]) in {999} else self.joined(x), "size or values"),
    "a value branch": (lambda self, x: x if x.isnan().any() else self.joined(x), "isnan"),
    "a dtype branch": (lambda self, x: x if x.dtype == torch.half else self.joined(x), "dtype"),
    "a random branch": (lambda self, x: x if random.random() < 1e-9 else self.joined(x), "random"),
    "a grad-mode branch": (lambda self, x: self.joined(x) if torch.is_grad_enabled() else x, "is_grad_enabled"),
    "a class branch": (lambda self, x: x if self.__class__.__name__ == "EqualStrips" else self.joined(x), "__class__"),
    "a global setting": (lambda self, x: F.leaky_relu(self.joined(x), SLOPE), "SLOPE"),
    "a detached result": (lambda self, x: self.joined(x).detach(), "detach"),
    "a log": (lambda self, x: LOG.append(x) or self.joined(x), "LOG"),
    "a kept feature": (keeps_features, "sets self.features"),
    "a counter": (counts_calls, "global"),
    "a hidden branch": (hides_a_branch, "try"),
    "a changed input": (changes_its_input, "in place"),
    "a fault": (lambda self, x: self.missing(x), "cannot be followed"),
    "two results": (lambda self, x: (self.joined(x), x), "one tensor"),
    "strips upside down": (
        lambda self, x: torch.cat([self.convs[0](s) for s in x.chunk(2, 3)[::-1]], 3),
        "not exactly",
    ),
    "a dropped strip": (lambda self, x: torch.cat([self.convs[0](s) for s in x.chunk(4, 3)[:3]], 3), "not exactly"),
    "strips of time": (lambda self, x: torch.cat([self.convs[0](s) for s in x.chunk(2, 2)], 2), "another axis"),
}


@pytest.mark.parametrize(("forward", "reason"), EDITS.values(), ids=EDITS)
def test_an_edited_forward_is_left_and_never_really_run(forward, reason):
    layer = with_forward(EqualStrips(4, 4), forward).eval()
    kind, attributes = type(layer), dict(vars(layer))
    report = accelerate(layer)
    assert reason in report.left[""]
    assert list(report.replaced) == ["convs.0", "convs.1"]
    assert (type(layer), vars(layer), LOG, CALLS) == (kind, attributes, [], 0)


@pytest.mark.parametrize(
    "forward",
    [
        lambda self, x: x.clamp(min=1e-6, max=50.0).pow(self.p).mean(-1).pow(1 / self.p),
        lambda self, x: x.clamp(min=0.0).pow(self.p).mean(-1).pow(1 / self.p),
        lambda self, x: x.clamp(min=1e-6).pow(self.p).mean(-1).pow(2 / self.p),
        lambda self, x: x.clamp(min=1e-6).pow(self.p).mean(-1).pow(1 / 6.5),
        lambda self, x: x.clamp(min=1e-6).pow(self.p).mean(-2).pow(1 / self.p),
        lambda self, x: F.avg_pool2d(x.clamp(min=1e-6).pow(self.p), (1, 5)).pow(1 / self.p),
        lambda self, x: F.avg_pool2d(x.clamp(min=1e-6).pow(self.p), (1, x.size(2))).pow(1 / self.p),
        lambda self, x: x.clamp(min=1e-6).pow(self.p).mean(-1).pow(1 / self.p).squeeze(-1),
        lambda self, x: self.bins.append(1) or gem(x, self.p),
    ],
)
def test_near_misses_of_gem_are_left(forward):
    layer = with_forward(Pyramid(1), forward)
    assert not accelerate(layer).replaced
    assert layer.bins == [1]


@pytest.mark.parametrize(
    ("layer", "reason"),
    [
        (nn.Conv3d(4, 4, (3, 1, 1)), "kernel_size"),
        (nn.Conv3d(4, 4, 3, 2, 1), "stride"),
        (nn.Conv3d(4, 4, 3), "padding"),
        (nn.Conv3d(4, 4, 3, padding=1, dilation=2), "dilation"),
        (nn.Conv3d(4, 4, 3, padding=1, groups=2), "groups"),
        (nn.Conv3d(4, 4, 3, padding=1, padding_mode="reflect"), "pad"),
        (nn.LazyConv3d(4, 3, padding=1), "self.weight"),
        (nn.utils.parametrizations.weight_norm(nn.Conv3d(4, 4, 3, padding=1)), "self.weight"),
        (nn.MaxPool3d(2), "time only"),
        (nn.MaxPool3d((3, 1, 1), ceil_mode=True), "ceil_mode"),
        (nn.MaxPool3d((3, 1, 1), return_indices=True), "return_indices"),
        (nn.BatchNorm3d(4), "no kernel"),
        (FPSL(4, 4), "already"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_uncovered_options_are_left_with_their_reason(layer, reason):
    report = accelerate(layer)
    assert not report.replaced
    assert reason in report.left[""]


def test_a_class_with_its_own_pickling_is_left():
    report = accelerate(torch.fx.symbolic_trace(conv(4, 4)))
    assert "being saved" in report.left[""]
    assert list(report.replaced) == ["inner"]


def test_our_own_model_stays_fused():
    model = GaitFM(classes=2, height=8)
    assert not accelerate(model).replaced
    assert model.backbone.is_fused


LATER_CHANGES = {
    "a setting": lambda layer: setattr(layer, "halving", 0),
    "a child's option": lambda layer: setattr(layer.convs[1].inner, "padding_mode", "circular"),
    "a child": lambda layer: layer.convs.__setitem__(1, nn.Identity()),
    "a new child": lambda layer: layer.convs.insert(0, conv(4, 4)),
    "a bias": lambda layer: setattr(layer.convs[0].inner, "bias", nn.Parameter(torch.ones(4))),
    "a weight": lambda layer: setattr(layer.convs[0].inner, "weight", nn.Parameter(torch.ones(4, 4, 3, 3, 3))),
    "a method": lambda layer: setattr(layer, "joined", torch.tanh),
    "a child's forward": lambda layer: setattr(layer.convs[0], "forward", torch.tanh),
    "a hook": lambda layer: layer.convs[0].inner.register_forward_hook(lambda module, args, y: -y),
    "a parametrization": lambda layer: nn.utils.parametrize.register_parametrization(
        layer.convs[0].inner, "weight", nn.Tanh()
    ),
}


@pytest.mark.parametrize("change", LATER_CHANGES.values(), ids=LATER_CHANGES)
def test_changes_made_afterwards_take_effect(change):
    original, x = EqualStrips(4, 4), torch.randn(CLIPS)
    layer = copy.deepcopy(original)
    accelerate(layer)
    for each in (original, layer):
        torch.manual_seed(0)
        change(each)
    torch.testing.assert_close(layer(x), original(x))


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (GlobalLocal(4, 4, parts=2), (2, 4, 3, 7, 5)),
        (nn.Conv3d(4, 4, 3, padding=1), (4, 3, 7, 5)),
        (nn.Conv3d(4, 4, 3, padding=1), (0, 4, 3, 7, 5)),
        (AttentivePyramid(4, 5), (2, 4, 1, 5)),
        (Pyramid(2), (2, 4, 3, 4, 5)),
    ],
    ids=["a leftover strip", "no batch axis", "empty", "bins that are not rows", "another rank"],
)
def test_inputs_outside_the_pattern_take_the_layers_own_forward(layer, shape):
    x = torch.randn(shape)
    before = layer(x)
    assert accelerate(layer).replaced
    torch.testing.assert_close(layer(x), before)
