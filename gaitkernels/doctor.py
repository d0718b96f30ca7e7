"""What is installed, which path each operator takes and why, and whether it agrees with its reference."""

import platform
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType

import torch
from torch import Tensor, nn

import gaitkernels
from gaitkernels import reference
from gaitkernels.ops import dispatch, hardware, tuning
from gaitkernels.ops.gei import extension
from gaitkernels.ops.report import path_of
from gaitkernels.support.devices import device_name, unused_gpu

# Relative to the largest value. TF32, which a GPU uses for float32 by default, needs the room.
TOLERANCE = 1e-2

# Each operator's module, built from either namespace, and its input's shape. With no activation, no sign can flip.
_CASES: dict[str, tuple[Callable[[ModuleType], nn.Module], tuple[int, ...]]] = {
    "FPSL": (lambda layers: layers.FPSL(32, 32, 1, negative_slope=None, algorithm="winograd"), (2, 32, 7, 8, 11)),
    "LMA": (lambda layers: layers.LMA(), (2, 32, 7, 8, 11)),
    "WGeM": (lambda layers: layers.WGeM(32), (2, 32, 8, 11)),
    "GEI": (lambda layers: layers.GEI(), (2, 7, 8, 12)),
}


@dataclass
class Finding:
    operator: str
    path: str
    reason: str
    error: float | None
    failure: str | None

    def __str__(self) -> str:
        return f"{self.operator:6}{self.path:16}{self.failure or f'ok, error {self.error:.0e}':18}  {self.reason}"


@dataclass
class Diagnosis:
    versions: dict[str, str]
    findings: list[Finding]
    gpu_fault: str | None

    @property
    def healthy(self) -> bool:
        return not self.gpu_fault and not any(finding.failure for finding in self.findings)

    def __str__(self) -> str:
        return "\n".join(
            [*(f"{name:16}{value}" for name, value in self.versions.items()), "", *map(str, self.findings)]
        )


def diagnose(device: str | torch.device | None = None) -> Diagnosis:
    unused = unused_gpu() if device is None else None
    try:
        device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"device {device} cannot be used: {error}") from None
    versions = {
        "gaitkernels": gaitkernels.__version__,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "triton": import_module("triton").__version__ if dispatch.HAS_TRITON else "not installed",
        "GEI extension": extension.load_problem or "loaded",
        "device": device_name(device) + (f"; no GPU is used: {unused.reason}" if unused else ""),
        "backend": dispatch.forced_backend() or "automatic",
    }
    if device.type == "cuda" and dispatch.machine_obstacle(device) is None:
        tuned = len(tuning.settings(hardware.describe(device)).launches)
        versions["tuning"] = f"settings for {tuned} launches" if tuned else "none yet; run `gaitkernels tune`"
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        findings = [_examine(operator, device) for operator in _CASES]
    return Diagnosis(versions, findings, unused.reason if unused and unused.is_fault else None)


def _examine(operator: str, device: torch.device) -> Finding:
    path, reason, uses_kernels = path_of(operator, device, torch.float32)
    try:
        with dispatch.backend("triton" if uses_kernels else "torch"):
            error = _relative_error(operator, device)
    except Exception as exception:  # whatever broke is the finding
        return Finding(operator, path, reason, None, f"FAILED: {type(exception).__name__}: {exception}")
    return Finding(operator, path, reason, error, None if error <= TOLERANCE else f"FAILED, error {error:.0e}")


@torch.enable_grad()
def _relative_error(operator: str, device: torch.device) -> float:
    build, shape = _CASES[operator]
    ours, exact, x = build(gaitkernels.nn).to(device), build(reference).double(), torch.rand(shape)
    exact.load_state_dict(ours.state_dict())

    def results(module: nn.Module, x: Tensor) -> list[Tensor]:
        y = module(x.requires_grad_())
        return [y.detach(), *torch.autograd.grad(y.square().sum(), [x, *module.parameters()])]

    pairs = zip(results(exact, x.double()), results(ours, x.to(device)))
    return torch.stack([(got.cpu().double() - want).abs().max() / want.abs().max() for want, got in pairs]).max().item()
