"""`accelerate`: switch the layers of someone's own model to the kernels."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from gaitkernels.integrations.acceleration.layers import Plan, current_plan, has_3d_layers, plan_for, set_plan
from gaitkernels.integrations.acceleration.symbols import Unsure
from gaitkernels.integrations.acceleration.trial import Comparison, compare

_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)
_NAMES_SHOWN = 3


@dataclass(frozen=True)
class Report:
    """By module name: what each replaced layer now runs as, and why each other one was left."""

    model: nn.Module = field(repr=False)
    replaced: dict[str, str]
    left: dict[str, str]
    comparison: Comparison | None

    def undo(self) -> None:
        undo(self.model)

    def __str__(self) -> str:
        lines = []
        for title, layers in (("Replaced", self.replaced), ("Left", self.left)):
            lines.append(f"{title}: {len(layers)}")
            groups = defaultdict(list)
            for name, note in layers.items():
                groups[note].append(name or "the model itself")
            for note, names in groups.items():
                more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
                lines.append(f"  {', '.join(names[:_NAMES_SHOWN])}{more}: {note}")
        return "\n".join(lines if self.comparison is None else [*lines, str(self.comparison)])


def accelerate(model: nn.Module, *example: Any) -> Report:
    """Switch every layer of `model` that is certain to be one of ours to the kernels, in place.

    Modules, parameters, hooks and state_dict keys all stay. With an example, `model(*example)` is also compared and
    timed before and after, on copies of the model's state; in training mode that includes the backward pass. If
    anything raises, the model is left as it was.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be an nn.Module, got {type(model).__name__}")
    plans, replaced, left = _survey(model)
    previous = [(module, current_plan(module)) for module in model.modules()]

    def switch(accelerated: bool) -> None:
        for module, _ in previous:
            set_plan(module, plans.get(id(module)) if accelerated else None)

    try:
        comparison = compare(model, example, switch) if example else None
        switch(True)
    except BaseException:
        for module, plan in previous:
            set_plan(module, plan)
        raise
    return Report(model, replaced, left, comparison)


def undo(model: nn.Module) -> None:
    """Give every layer of an accelerated model, or of a copy of one, its own forward back."""
    for module in model.modules():
        set_plan(module, None)


def _survey(model: nn.Module) -> tuple[dict[int, Plan], dict[str, str], dict[str, str]]:
    """Plans by module id, and the report's two tables.

    The layers inside a replaced one get plans too, which serve whenever it has to run its own forward.
    """
    plans, replaced, left = {}, {}, {}
    covered: set[int] = set()
    for name, module in model.named_modules():
        try:
            plans[id(module)] = plan = plan_for(module)
        except Unsure as doubt:
            if id(module) not in covered and type(module) not in _CONTAINERS:
                left[name] = _reason(module, doubt)
        else:
            if id(module) not in covered:
                replaced[name] = str(plan.step)
            covered.update(map(id, plan.assumptions.modules(module)))
    return plans, replaced, left


def _reason(module: nn.Module, doubt: Unsure) -> str:
    source = type(module).__module__
    if source.startswith(("gaitkernels.nn.", "gaitkernels.models.")):
        return "it is already a gaitkernels layer"
    if source.startswith("torch.") and not has_3d_layers(module):
        return "no kernel covers this kind of layer"
    return str(doubt)
