"""Switching one module to a step, and back.

The module stays the same object, with the same attributes. Only its class changes, to a subclass, as with
`torch.nn.utils.parametrize`. A forward set on the instance would make DataParallel's replicas call the original.
"""

from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn.modules.module import _has_any_global_hook

from gaitkernels.integrations.acceleration.assumptions import ORIGINAL, Assumptions, is_plain_tensor, original_class
from gaitkernels.integrations.acceleration.patterns import step_for
from gaitkernels.integrations.acceleration.steps import Step
from gaitkernels.integrations.acceleration.symbols import Unsure
from gaitkernels.integrations.acceleration.tracing import trace
from gaitkernels.ops.dispatch import is_exporting

_PLAN = "_gaitkernels_plan"


class Plan(NamedTuple):
    step: Step
    rank: int
    assumptions: Assumptions

    def applies(self, module: nn.Module, x: Any) -> bool:
        if not is_plain_tensor(x) or x.layout != torch.strided or x.is_nested or not x.is_floating_point():
            return False
        return x.dim() == self.rank and x.numel() > 0 and self.assumptions.hold(module) and self.step.fits(module, x)


def has_3d_layers(module: nn.Module) -> bool:
    return any(isinstance(layer, (nn.Conv3d, nn.MaxPool3d)) for layer in module.modules())


def plan_for(module: nn.Module) -> Plan:
    """Raises `Unsure`, with the reason found for the likelier rank."""
    if original_class(module).__reduce__ is not object.__reduce__:
        raise Unsure("its class has its own way of being saved, which a subclass would break")
    doubts = []
    for rank in (5, 4) if has_3d_layers(module) else (4, 5):
        try:
            term, assumptions = trace(module, rank)
            return Plan(step_for(term, rank), rank, assumptions)
        except Unsure as doubt:
            doubts.append(str(doubt))
    raise Unsure(doubts[0])


def current_plan(module: nn.Module) -> Plan | None:
    return module.__dict__.get(_PLAN)


def set_plan(module: nn.Module, plan: Plan | None) -> None:
    """With None, the module is again exactly what it was."""
    if plan is not None:
        module.__class__ = _accelerated_class(original_class(module))
        module.__dict__[_PLAN] = plan
    elif isinstance(module, _Accelerated):
        module.__dict__.pop(_PLAN, None)
        module.__class__ = original_class(module)


def _needs_pytorch_operators() -> bool:
    """Exporters, `torch.func` and hooks on all modules have to see the layer as it is written."""
    if is_exporting() or torch.jit.is_tracing():
        return True
    return bool(torch._C._are_functorch_transforms_active() or _has_any_global_hook())


class _Accelerated(nn.Module):
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        plan = current_plan(self)
        if plan is None or kwargs or len(args) != 1 or _needs_pytorch_operators() or not plan.applies(self, args[0]):
            return super().forward(*args, **kwargs)
        return plan.step.run(self, args[0])

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        state = self.__getstate__()
        if isinstance(state, dict):
            state = {name: value for name, value in state.items() if name != _PLAN}
        return _blank, (original_class(self),), state

    def __setstate__(self, state: Any) -> None:
        # The class may have been edited since the model was saved, so it is read afresh.
        super().__setstate__(state)
        set_plan(self, None)
        with suppress(Unsure):
            set_plan(self, plan_for(self))


@cache
def _accelerated_class(original: type) -> type[nn.Module]:
    # The name stays, because initialisers and freezers often choose layers by it.
    return type(original.__name__, (_Accelerated, original), {ORIGINAL: original, "__doc__": original.__doc__})


def _blank(original: type) -> nn.Module:
    return object.__new__(_accelerated_class(original))
