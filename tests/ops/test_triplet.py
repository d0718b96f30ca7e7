import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gaitkernels import TripletLoss, reference
from tests.accuracy import DEVICE, assert_close, results

losses = pytest.mark.parametrize("loss", [TripletLoss(), reference.TripletLoss()], ids=["ours", "reference"])


@losses
@pytest.mark.parametrize(
    ("points", "value", "gradient"),
    [
        ([0, 1, 0.1, 2], 0.688889, [2 / 9, 3 / 9, -6 / 9, 1 / 9]),
        ([0, 0, 0, 0], 0.2, [0] * 4),
        ([0, 0, 5, 5], 0, [0] * 4),
    ],
)
def test_known_values(loss, points, value, gradient):
    x = torch.tensor(points, dtype=torch.float32).view(4, 1, 1)
    got, dx = results(loss, x, torch.tensor([0, 0, 1, 1]), grad=torch.ones(()))
    assert got.item() == pytest.approx(value, abs=1e-6)
    assert dx.flatten().tolist() == pytest.approx(gradient, abs=1e-6)


def brute_force(x, labels, margin):
    per_strip = []
    for points in x.unbind(2):
        hinges = [
            (points[a] - points[p]).norm() - (points[a] - points[n]).norm() + margin
            for a, p, n in torch.cartesian_prod(*[torch.arange(len(x))] * 3).tolist()
            if labels[a] == labels[p] != labels[n]
        ]
        active = [hinge for hinge in hinges if hinge > 0]
        per_strip.append(sum(active) / len(active) if active else 0)
    return float(sum(per_strip) / len(per_strip))


@settings(max_examples=30)
@given(st.lists(st.integers(0, 3), min_size=1, max_size=8), st.sampled_from([0.0, 0.2, 3.0]), st.booleans())
def test_any_labels(labels, margin, repeated):
    torch.manual_seed(0)
    x, labels = torch.randn(len(labels), 5, 3), torch.tensor(labels)
    if repeated:
        x[-1] = x[0]
    got = results(TripletLoss(margin), x.to(DEVICE), labels.to(DEVICE))
    assert got[0].item() == pytest.approx(brute_force(x.double(), labels, margin), abs=1e-6)
    assert_close(got, results(reference.TripletLoss(margin), x.double(), labels), 1e-6)


def test_near_points_far_from_the_origin():
    torch.manual_seed(0)
    x, labels = 100 + torch.randn(6, 128, 2) / 100, torch.tensor([0, 0, 1, 1, 2, 2])
    assert_close(results(TripletLoss(), x, labels), results(reference.TripletLoss(), x.double(), labels))


@pytest.mark.parametrize("value", [float("nan"), float("inf")])
def test_overflow_reaches_the_loss(value):
    x = torch.randn(4, 3, 2).half()
    x[1, 0, 0] = value
    loss, dx = results(TripletLoss(), x, torch.tensor([0, 0, 1, 1]))
    assert loss.dtype == torch.float32
    assert not loss.isfinite()
    assert not dx.isfinite().all()


def test_compiled_by_inductor():
    x, labels = torch.randn(6, 8, 3, device=DEVICE), torch.arange(6, device=DEVICE) // 2
    compiled = torch.compile(TripletLoss(), fullgraph=True)
    assert_close(results(compiled, x, labels), results(TripletLoss(), x, labels))


def test_memory_is_quadratic():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        TripletLoss()(torch.randn(64, 8, 2, requires_grad=True), torch.arange(64) // 8).backward()
    matrices = 2 * 64 * 64 * torch.float64.itemsize
    assert matrices <= max(event.self_cpu_memory_usage for event in profile.events()) <= 3 * matrices


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
def test_dtypes_under_autocast_and_compile(dtype):
    x, labels = torch.randn(6, 8, 3, device=DEVICE).to(dtype), torch.arange(6, device=DEVICE) // 2
    expected = results(reference.TripletLoss(), x, labels)
    for loss in (TripletLoss(), torch.compile(TripletLoss(), fullgraph=True, backend="aot_eager")):
        with torch.autocast(DEVICE.type):
            got = results(loss, x, labels)
        assert [result.dtype for result in got] == [result.dtype for result in expected]
        assert_close(got, expected, 10 * torch.finfo(dtype).eps)
