"""Comparing against float64."""

import pytest
import torch

import gaitkernels
from gaitkernels import reference

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
needs_gpu = pytest.mark.skipif(DEVICE.type != "cuda", reason="needs a GPU")
dtypes = pytest.mark.parametrize(
    "dtype", [torch.float16, torch.bfloat16, torch.float32], ids=lambda dtype: str(dtype)[6:]
)
layouts = pytest.mark.parametrize("channels_last", [False, True], ids=["contiguous", "channels_last"])


def in_layout(x, channels_last):
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if channels_last else x.contiguous()


def errors(got, exact):
    """The largest and the RMS error, each relative to that size of the exact tensor."""
    assert got.shape == exact.shape
    if exact.numel() == 0:
        return 0.0, 0.0
    exact = exact.detach().cpu().double()
    difference = got.detach().cpu().double() - exact
    return tuple(
        (size(difference) / size(exact).clamp(min=1e-300)).item() for size in (lambda x: x.abs().max(), torch.norm)
    )


def assert_close(got, exact, tolerance=1e-5):
    assert len(got) == len(exact)
    for i, pair in enumerate(zip(got, exact)):
        assert errors(*pair)[0] <= tolerance, f"result {i} has errors {errors(*pair)}"


def assert_within(factor, got, pytorch, exact):
    """At most `factor` times PyTorch's own error in that dtype, or one unit in the last place."""
    for i, (ours, theirs, truth) in enumerate(zip(got, pytorch, exact, strict=True)):
        assert ours.dtype == theirs.dtype
        for error, allowance in zip(errors(ours, truth), errors(theirs, truth)):
            assert error <= max(factor * allowance, torch.finfo(ours.dtype).eps), (
                f"result {i}: {error} against {allowance}"
            )


def twins(build, device, dtype=torch.float32):
    """Our module, and the float64 reference on the CPU with the same weights. `build` takes a namespace of layers."""
    ours, exact = build(gaitkernels.nn).to(device, dtype), build(reference).double()
    with torch.no_grad():
        for name, parameter in ours.named_parameters():
            if name.endswith("bias"):
                parameter.normal_()
    exact.load_state_dict(ours.state_dict())
    return ours, exact


def results(module, x, *args, grad=None, input_grad=True):
    """The output, then the gradients of the input and of the parameters. The default `grad` is fixed noise."""
    x = x.detach().requires_grad_(input_grad)
    y = module(x, *args)
    if grad is None:
        grad = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).bfloat16()
    leaves = [leaf for leaf in (x, *module.parameters()) if leaf.requires_grad]
    return [y.detach(), *torch.autograd.grad(y, leaves, grad.to(y))]


def assert_matches_reference(build, device, x, *args, input_grad=True, tolerance=1e-5):
    ours, exact = twins(build, device)
    got = results(ours, x.to(device), *args, input_grad=input_grad)
    assert_close(got, results(exact, x.double(), *args, input_grad=input_grad), tolerance)
    return got


def sparse_features(*shape):
    """Random `[N, C, D, H, W]` with a background that differs by clip and by frame, as silhouettes' features have."""
    clips, _, frames, height, width = shape
    return torch.randn(shape) * (torch.rand(clips, 1, frames, height, width) < 0.3 * torch.linspace(-1, 1, width))
