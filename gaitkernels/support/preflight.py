"""Comparing the kernels with the reference on a command's own first clips, before it spends hours on them."""

from collections.abc import Sequence
from dataclasses import asdict, replace

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from gaitkernels import functional, reference
from gaitkernels.ops.report import path_of
from gaitkernels.support.devices import autocast, device_name, is_finite

MAX_FRAMES = 30
# RMS errors, several times what rounding gives. Signs and maxima that flip within rounding move gradients by percents.
FEATURE_TOLERANCE, GRADIENT_TOLERANCE, BFLOAT16_FACTOR = 1e-2, 0.15, 4


def features_and_gradients(network: nn.Module, x: Tensor, dtype: torch.dtype, *args: object) -> list[Tensor]:
    """The output, and if gradients are on, those of the weights. The output's gradient is the same for any network."""
    with autocast(x.device, dtype):
        y = network(x, *args)
    if not y.requires_grad:
        return [y]
    # Positive, so that it does not cancel in the sums, and small enough for float16.
    grad = torch.rand(y.shape, device=y.device, generator=torch.Generator(y.device).manual_seed(0)) / 16
    return [
        y.detach(),
        *torch.autograd.grad(y, [each for each in network.parameters() if each.requires_grad], grad.to(y)),
    ]


def check_backbone(model: reference.GaitFM, clips: Sequence[Tensor], dtype: torch.dtype, train: bool = False) -> None:
    """Raises if the kernels disagree on some uint8 clips `[D, H, W]`. To `train`, the gradients must agree too."""
    device, window = model.norm.weight.device, model.config.window
    if not path_of("FPSL", device, dtype).uses_kernels:
        return
    with torch.random.fork_rng(devices=[]):
        plain = reference.GaitFM(**asdict(replace(model.config, classes=1))).backbone.to(device)
    plain.load_state_dict(model.backbone.state_dict())
    lengths = [max(min(len(clip), MAX_FRAMES), window) for clip in clips]
    x = pad_sequence([clip[torch.arange(n) % len(clip)] for clip, n in zip(clips, lengths)], batch_first=True)
    # As the command will call it: training has clips of one length.
    arguments = (x[:, None].to(device) / 255, dtype, None if train else lengths)
    with torch.set_grad_enabled(train):
        pairs = zip(features_and_gradients(model.backbone, *arguments), features_and_gradients(plain, *arguments))
    factor = BFLOAT16_FACTOR if dtype == torch.bfloat16 else 1
    names = ["the features", *(f"the gradient of backbone.{name}" for name, _ in plain.named_parameters())]
    for number, (name, (ours, theirs)) in enumerate(zip(names, pairs)):
        _compare(name, ours, theirs, factor * (GRADIENT_TOLERANCE if number else FEATURE_TOLERANCE))


def check_gei(clips: Sequence[Tensor], device: torch.device) -> None:
    if path_of("GEI", device, clips[0].dtype).uses_kernels:
        for clip in clips:
            ranges = [[0, len(clip)]]
            ours, theirs = functional.gei(clip.to(device), ranges), reference.gei(clip, ranges).to(device)
            _compare("the energy images", ours, theirs, 1e-6)


def _compare(name: str, ours: Tensor, theirs: Tensor, tolerance: float) -> None:
    theirs = theirs.float()
    error = ((ours.float() - theirs).norm() / theirs.norm().clamp(min=1e-30)).item()
    # A model that overflows in PyTorch too is not the kernels' fault, and the command has its own message for it.
    if not error <= tolerance and is_finite(theirs):
        raise FloatingPointError(
            f"On {device_name(ours.device)}, the kernels and the reference differ by {error:.1e} in {name}, where "
            f"rounding explains at most {tolerance:.0e}. Set GAITKERNELS_BACKEND=torch to run without the kernels. If "
            "the values are very large, try --precision float32. Otherwise run `gaitkernels tune`, which rejects wrong "
            "launch settings, and report this with the output of `gaitkernels doctor`."
        )
