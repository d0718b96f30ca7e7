"""Comparing against float64."""

import os

import pytest
import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

import gaitkernels
from gaitkernels import reference
from gaitkernels.ops import dispatch

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
SIMULATED = int(os.environ.get("SIMULATE", "0"))
needs_gpu = pytest.mark.skipif(DEVICE.type != "cuda", reason="needs a GPU")
needs_kernels_on_gpu = pytest.mark.skipif(
    DEVICE.type != "cuda" or dispatch.machine_obstacle(DEVICE) is not None, reason="needs a GPU that runs the kernels"
)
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


def assert_accurate(build, device, x, dtype, factor):
    """Gradients are compared given our own signs, and the signs may differ only within rounding of zero."""
    x, (ours, exact) = x.to(dtype), twins(build, device, dtype)
    pytorch = build(reference).to(device, dtype)
    pytorch.load_state_dict(ours.state_dict())
    grad = torch.randn(len(x), ours.out_channels, *x.shape[2:]).to(dtype)
    got, truth = results(ours, x.to(device), grad=grad), exact(x.double())
    assert_within(factor, got[:1], [pytorch(x.to(device))], [truth])
    positive = got[0].cpu() > 0
    assert (truth[positive != (truth > 0)].abs() <= 10 * torch.finfo(dtype).eps * truth.abs().max()).all()
    routed = torch.where(positive, grad.double(), grad.double() * 0.01)
    exact.negative_slope = pytorch.negative_slope = None
    theirs, truths = results(pytorch, x.to(device), grad=routed), results(exact, x.double(), grad=routed)
    if device.type == "cpu" and dtype == torch.float32:
        # oneDNN sums a weight gradient in an order that depends on the CPU, and its error varies fourfold with that.
        with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
            native = results(pytorch, x, grad=routed)[2]
        theirs[2] = max(theirs[2], native, key=lambda gradient: errors(gradient, truths[2]))
    assert_within(factor, got[1:], theirs[1:], truths[1:])


def sparse_features(*shape):
    """Random `[N, C, D, H, W]` with a background that differs by clip and by frame, as silhouettes' features have."""
    clips, _, frames, height, width = shape
    return torch.randn(shape) * (torch.rand(clips, 1, frames, height, width) < 0.3 * torch.linspace(-1, 1, width))


class TensorCoreConvolutions(TorchFunctionMode):
    """Half-precision operands and results with float32 sums, as on a GPU. A CPU's own float16 would take hours."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is not F.conv3d or not torch.is_autocast_enabled("cpu"):
            return function(*args, **kwargs or {})
        dtype = torch.get_autocast_dtype("cpu")
        with torch.autocast("cpu", enabled=False):
            return function(*(operand.to(dtype).float() for operand in args[:2]), *args[2:]).to(dtype)
