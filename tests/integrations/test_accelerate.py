"""An accelerated model is still the user's model."""

import copy
import io
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from gaitkernels import accelerate, functional
from gaitkernels.integrations import undo
from tests.accuracy import assert_close, needs_gpu, results
from tests.integrations.networks import NETWORKS, EqualStrips, TwoBranches, Wrapped


@pytest.fixture
def model(strict):
    return TwoBranches(width=2, height=16)


@pytest.fixture
def clips(strict):
    return torch.rand(3, 6, 16, 6)


@pytest.fixture
def fpsl_calls(monkeypatch):
    calls, fpsl = [], functional.fpsl
    monkeypatch.setattr(functional, "fpsl", lambda *args, **options: calls.append(options) or fpsl(*args, **options))
    return calls


@pytest.mark.parametrize("name", NETWORKS)
def test_training_follows_the_original(name, clips):
    original = NETWORKS[name](width=2, height=16).double()
    model = copy.deepcopy(original)
    optimizers = [torch.optim.SGD(each.parameters(), 0.01) for each in (original, model)]
    assert accelerate(model).replaced
    for each, optimizer in zip((original, model), optimizers):
        for _ in range(3):
            optimizer.zero_grad()
            each(clips.double())[0].sum().backward()
            optimizer.step()
    torch.testing.assert_close(model.state_dict(), original.state_dict())


def test_a_whole_model_on_the_kernels(kernels):
    model, clips = TwoBranches(width=2, height=16).eval(), torch.rand(1, 6, 16, 4)
    exact = copy.deepcopy(model).double()
    accelerate(model.to(kernels))
    assert_close(results(model, clips.to(kernels)), results(exact, clips.double()), 1e-4)


def test_outputs_may_be_changed_in_place(device):
    model = nn.Sequential(nn.Conv3d(2, 2, 3, padding=1), nn.ReLU(True), nn.MaxPool3d((2, 1, 1), 1), nn.ReLU(True))
    exact, x = copy.deepcopy(model).double(), torch.randn(1, 2, 5, 4, 4)
    assert len(accelerate(model.to(device)).replaced) == 2
    assert_close(results(model, x.to(device)), results(exact, x.double()))


def test_report(model):
    report = accelerate(model)
    assert list(report.replaced) == [
        "stem", "whole.0", "whole.1", "whole.2", "whole.3", "parts.0", "parts.2", "parts.3", "pool",
    ]  # fmt: skip
    assert report.replaced["parts.0"] == "FPSL(parts=2, shared=False) with LeakyReLU"
    assert list(report.left) == ["", "head", "head.project", "head.norm"]
    assert report.comparison is None
    assert "pool: WGeM(bins=32)" in str(report)


def test_objects_and_names_stay_and_undo_restores_all(model):
    def facts():
        members = [*model.named_modules(), *model.named_parameters()]
        return [(name, id(member)) for name, member in members], list(model.state_dict()), repr(model)

    def internals():
        return [(type(module), dict(vars(module))) for module in model.modules()]

    before, untouched = facts(), internals()
    accelerate(model)
    report = accelerate(model)
    assert facts() == before
    assert isinstance(model.parts[0], EqualStrips)
    report.undo()
    assert internals() == untouched


def test_other_models_of_the_same_classes_are_untouched(model, clips, fpsl_calls):
    other = copy.deepcopy(model)
    accelerate(model)
    other(clips)
    assert not fpsl_calls


def saved_and_loaded(model):
    file = io.BytesIO()
    torch.save(model, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, saved_and_loaded])
def test_a_copy_is_accelerated_and_has_its_own_weights(duplicate, model, clips, fpsl_calls):
    accelerate(model)
    twin = duplicate(model)
    twin(clips)[0].sum().backward()
    assert len(fpsl_calls) == 8
    assert all(parameter.grad is None for parameter in model.parameters())
    assert all(parameter.grad is not None for parameter in twin.parameters())
    undo(twin)
    assert type(twin.parts[0]) is EqualStrips
    assert type(model.parts[0]) is not EqualStrips


def test_a_saved_model_follows_an_edit_of_its_class(monkeypatch):
    layer = EqualStrips(2, 2)
    accelerate(layer)
    monkeypatch.setattr(EqualStrips, "forward", lambda self, x: x)
    x = torch.randn(1, 2, 3, 4, 4)
    assert layer(x) is x
    assert saved_and_loaded(layer)(x) is x


@pytest.mark.parametrize("early", [True, False], ids=["before", "after"])
def test_every_hook_still_fires(early, model, clips):
    def trace_of(model, accelerated):
        seen = []
        if accelerated and not early:
            accelerate(model)
        for name, module in model.named_modules():
            module.register_forward_hook(lambda *_, name=name: seen.append(name))
        if accelerated and early:
            accelerate(model)
        model(clips)
        return seen

    assert trace_of(copy.deepcopy(model), True) == trace_of(model, False)


def test_a_hook_on_all_modules_sees_inner_layers():
    layer, seen = EqualStrips(2, 2), []
    accelerate(layer)
    with nn.modules.module.register_module_forward_hook(lambda module, *_: seen.append(module)):
        layer(torch.randn(1, 2, 3, 4, 4))
    assert layer.convs[1].inner in seen


def test_a_replica_uses_its_own_weights(fpsl_calls):
    layer = nn.Conv3d(2, 2, 3, padding=1, bias=False)
    accelerate(layer)
    replica = layer._replicate_for_data_parallel()
    replica.weight, replica.bias = torch.zeros_like(layer.weight), None
    assert not replica(torch.randn(1, 2, 3, 4, 4)).any()
    assert fpsl_calls


def test_distributed_data_parallel(model, clips, tmp_path):
    original = copy.deepcopy(model)
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        wrapped = nn.parallel.DistributedDataParallel(model)
        assert "module.pool" in accelerate(wrapped, clips).replaced
        for each in (wrapped, wrapped, original, original):
            each(clips)[0].sum().backward()
    finally:
        torch.distributed.destroy_process_group()
    assert_close(*([parameter.grad for parameter in each.parameters()] for each in (model, original)), 1e-3)


def test_compile_keeps_the_kernels(model, clips):
    graphs, expected = [], model(clips)
    accelerate(model)
    compiled = torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True)
    assert_close([compiled(clips)], [expected], 1e-4)
    assert "gaitkernels" in graphs[0].code


def test_exporters_and_transforms_see_the_original_operators(model, clips):
    expected = model.eval()(clips)
    accelerate(model)
    program = torch.export.export(model, (clips,))
    assert not any("gaitkernels" in str(node.target) for node in program.graph.nodes)
    torch.testing.assert_close(program.module()(clips), expected)
    torch.testing.assert_close(torch.vmap(model)(clips[None])[0], expected)


class Stateful(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner, self.calls, self.history, self.loader = inner, 0, [], (batch for batch in ())

    def forward(self, batch, scale):
        self.calls += 1
        self.history.append(random.random() + np.random.rand())
        x = nn.functional.dropout(batch["clips"].mul_(scale), 0.5) + self.history[-1]
        return {"features": [checkpoint(self.inner, x.requires_grad_(), use_reentrant=True)], "name": "walk"}


def test_an_example_is_compared_and_leaves_no_mark(model, clips):
    model = Stateful(model)
    first, *others = model.parameters()
    first.grad = torch.ones_like(first)
    first.register_hook(lambda grad: pytest.fail("a gradient reached a real parameter"))

    def state():
        tensors = [*model.state_dict().values(), first.grad, clips, torch.get_rng_state()]
        plain = model.calls, list(model.history), random.getstate(), np.random.get_state()[2], model.training
        return [tensor.tolist() for tensor in tensors], plain

    before = state()
    report = accelerate(model, {"clips": clips}, 2)
    assert state() == before
    assert all(parameter.grad is None for parameter in others)
    assert 0 < report.comparison.output_error < 1e-4
    assert 0 < report.comparison.gradient_error < 1e-3
    assert "Forward and backward" in str(report)


@pytest.mark.usefixtures("computed")
@needs_gpu
def test_an_example_on_a_gpu_leaves_its_random_numbers(model, clips, kernels):
    model, random_state = Stateful(model).cuda(), torch.cuda.get_rng_state()
    comparison = accelerate(model, {"clips": clips.cuda()}, 2).comparison
    assert torch.cuda.get_rng_state().equal(random_state)
    assert comparison.output_error < 1e-4 and comparison.gradient_error < 1e-2


def test_in_eval_mode_only_outputs_are_compared(model, clips):
    assert accelerate(model.eval(), clips).comparison.gradient_error is None


@pytest.mark.parametrize(
    ("fault", "named"),
    [(lambda y: y + 0.1, "outputs"), (lambda y: y * torch.nan, "outputs"), (lambda y: 2 * y - y.detach(), "gradients")],
)
def test_a_disagreement_raises_and_changes_nothing(fault, named, model, clips, monkeypatch):
    fpsl = functional.fpsl
    monkeypatch.setattr(functional, "fpsl", lambda *args, **options: fault(fpsl(*args, **options)))
    with pytest.raises(RuntimeError, match=f"{named} differ"):
        accelerate(model, clips)
    assert type(model.parts[0]) is EqualStrips


def test_bad_arguments(model, clips):
    with pytest.raises(TypeError, match=r"nn\.Module, got OrderedDict"):
        accelerate(model.state_dict())
    with pytest.raises(IndexError):
        accelerate(model, clips[:, :, :5])
    assert type(model.parts[0]) is EqualStrips
    with pytest.raises(ValueError, match="lazy"):
        accelerate(Wrapped(nn.LazyLinear(2)), clips)
