"""`accelerate` on networks with the structure of published ones: forward and backward, as their authors run them."""

import pytest
import torch

from benchmarks.machine import DEVICE, ON_GPU, slow_on_cpu
from benchmarks.peers import autocast
from gaitkernels import accelerate
from tests.integrations.networks import NETWORKS


@pytest.mark.parametrize("implementation", ["ours", "eager", pytest.param("compiled", marks=pytest.mark.extended)])
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name == "GaitGL" else slow_on_cpu) for name in NETWORKS]
)
def test_accelerated_network(measure, clips, name, implementation):
    model = NETWORKS[name]().to(DEVICE)
    if implementation == "ours":
        accelerate(model)
    elif implementation == "compiled":
        model.compile(dynamic=False)
    # OpenGait's loader asks for the input's gradient.
    batch = (clips(64 if ON_GPU else 2, 30) / 255).requires_grad_()

    def run():
        with autocast():
            embeddings = model(batch)
        torch.autograd.grad(embeddings[0].sum(), [batch, *model.parameters()])

    measure(f"accelerate on a network like {name}, forward + backward, {len(batch)} x 30", implementation, run)
