"""GaitFM's forward and backward pass on each card's default settings. Half the height takes the same ones."""

import re

import pytest
import torch

from gaitkernels import GaitFM, reference
from gaitkernels.data import synthetic
from tests.accuracy import TensorCoreConvolutions, assert_within, errors
from tests.compiled.conftest import PRODUCTS


@pytest.mark.parametrize(
    ("variant", "dtype", "height", "lengths"),
    [
        ("casia-b", torch.float16, 32, None),
        pytest.param("casia-b", torch.float16, 64, None, marks=pytest.mark.slow),
        pytest.param("casia-b", torch.bfloat16, 64, None, marks=pytest.mark.slow),
        pytest.param("ou-mvlp", torch.float16, 64, [15, 9], marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_is_within_twice_pytorchs_error(kernels, launches, variant, dtype, height, lengths):
    """In eval mode and under a fixed gradient, since BatchNorm over so few clips would swamp the errors."""
    clips = torch.from_numpy(synthetic.clips(len(lengths or [1]), 15)[:, :, -height:].copy())
    ours, pytorch = (kind(variant, height=height, parts=height // 8).eval() for kind in (GaitFM, reference.GaitFM))
    pytorch.load_state_dict(ours.state_dict())
    grad = 64 * torch.randn(len(clips), ours.config.channels, ours.config.strips).bfloat16()

    def step(model):
        with torch.autocast(kernels.type, dtype, enabled=model.norm.weight.dtype != torch.float64):
            embeddings = model(clips.to(kernels), lengths)[0]
        gradients = torch.autograd.grad(embeddings, list(model.backbone.parameters()), grad.to(embeddings))
        return [embeddings, torch.cat([each.flatten() for each in gradients])]

    with TensorCoreConvolutions():
        theirs = step(pytorch.to(kernels))
    got, exact = step(ours.to(kernels)), step(pytorch.double())
    assert_within(2, got[:1], theirs[:1], exact[:1])
    # The gradients' largest error is that of one flipped maximum, on either side, so it is their RMS error that counts.
    assert errors(got[1], exact[1])[1] <= 2 * errors(theirs[1], exact[1])[1]

    for launch in (launch for launch in launches if launch.compiled.name in PRODUCTS):
        code = launch.compiled.asm
        # wgmma needs 64 rows, which the weight gradient of 32 output channels does not have.
        is_narrow = launch.compiled.name == "weight_grad" and launch.arguments["TILE"].outs < 64
        assert ("wgmma" if launch.card.architecture == 90 and not is_narrow else "mma.sync") in code["ptx"]
        assert not re.search(r"tt\.load .*ptr<b?f16>", code["ttgir"]), "an operand is not copied asynchronously"
