import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gaitkernels.ops.temporal_max import temporal_max
from tests.accuracy import dtypes, in_layout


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
def test_equals_max_pool3d_with_ties_and_infinities(device, dtype, window, stride, padding, spare, channels_last):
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
