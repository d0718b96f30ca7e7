"""What a trace read from a module. Its result stands for as long as all of that is unchanged."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

# The attribute by which an accelerated class names the class that it was made from.
ORIGINAL = "_gaitkernels_original"


def original_class(module: nn.Module) -> type:
    kind = type(module)
    return kind.__dict__.get(ORIGINAL, kind)


def has_hooks(module: nn.Module) -> bool:
    return bool(
        module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or module._backward_pre_hooks
    )


def is_plain_tensor(value: object) -> bool:
    """Subclasses, such as quantised or sharded tensors, give operators meanings of their own."""
    return type(value) in (Tensor, nn.Parameter)


@dataclass
class Assumptions:
    """It holds names and no modules, so that it serves DataParallel's replicas as well."""

    kind: type
    values: dict[str, Any] = field(default_factory=dict)
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    methods: dict[str, Any] = field(default_factory=dict)
    children: dict[str, "Assumptions"] = field(default_factory=dict)
    # A container's children in order, if the trace went through them.
    members: list[str] | None = None

    def hold(self, module: nn.Module) -> bool:
        if original_class(module) is not self.kind:
            return False
        if self.members is not None and list(module._modules) != self.members:
            return False
        for name, value in self.values.items():
            current = getattr(module, name, self)
            if type(current) is not type(value) or current != value:
                return False
        for name, shape in self.shapes.items():
            tensor: Any = getattr(module, name, None)
            if not is_plain_tensor(tensor) or tensor.shape != shape:
                return False
        for name, method in self.methods.items():
            if name in module.__dict__ or getattr(self.kind, name) is not method:
                return False
        for name, assumptions in self.children.items():
            child = module._modules.get(name)
            if child is None or has_hooks(child) or not assumptions.hold(child):
                return False
        return True

    def modules(self, module: nn.Module) -> Iterator[nn.Module]:
        """`module` and the modules inside it that the trace reached."""
        yield module
        for name, assumptions in self.children.items():
            yield from assumptions.modules(module.get_submodule(name))
