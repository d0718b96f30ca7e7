"""One description of an operator, from which its eager and its `torch.library` forms both follow."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, get_type_hints

import torch
from torch import Tensor

_SCHEMA_TYPES = {
    Tensor: "Tensor",
    Tensor | None: "Tensor?",
    bool: "bool",
    int: "SymInt",
    float: "float",
    float | None: "float?",
    str: "str",
    list[int]: "SymInt[]",
    list[int] | None: "SymInt[]?",
}


class Operator:
    """Subclasses define static methods over some tensors and, last, a NamedTuple of settings.

    - `allocate(*tensors, settings)` returns a tuple of empty outputs. It also serves for tracing.
    - `compute(outputs, *tensors, settings)` fills them.
    - `keep(outputs, *tensors, settings)` returns the tensors that `backward` needs.
    - `backward(grad, kept, needed, settings)` returns a gradient for each tensor. Only output 0 has one.

    `apply` skips the dispatcher unless something is tracing, since it costs as much as a small kernel.
    """

    allocate: ClassVar[Callable[..., tuple[Tensor, ...]]]
    compute: ClassVar[Callable[..., None]]
    keep: ClassVar[Callable[..., Sequence[Tensor | None]]]
    backward: ClassVar[Callable[..., Sequence[Tensor | None]]]
    registered: ClassVar[Callable[..., Sequence[Tensor]]]
    _eager: ClassVar[Callable[..., Sequence[Tensor]]]

    def __init_subclass__(cls, name: str) -> None:
        cls._register(name)
        methods = {
            "forward": staticmethod(cls._forward),
            "backward": staticmethod(lambda ctx, *grads: (*cls._backward(ctx, grads, release=True), None, None)),
        }
        cls._eager = type(cls.__name__, (torch.autograd.Function,), methods).apply  # type: ignore[attr-defined]

    @classmethod
    def apply(cls, *args: Any, forked: bool = False) -> Sequence[Tensor]:
        """If `forked`, output 0 comes again at the end, for a second reader.

        `backward` may then get that reader's gradient as a fifth argument, which spares a pass to add the two.
        """
        tensors = args[:-1]
        if torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack() or torch.jit.is_tracing():
            outputs = cls.registered(*tensors, *args[-1])
        elif needs_grad(*tensors):
            return cls._eager(*args, forked)
        else:
            outputs = cls._run(*args)
        return (*outputs, outputs[0]) if forked else outputs

    @classmethod
    def _run(cls, *args: Any) -> tuple[Tensor, ...]:
        if args[0].is_cuda and args[0].get_device() != torch.cuda.current_device():
            with torch.cuda.device_of(args[0]):
                return cls._run(*args)
        outputs = cls.allocate(*args)
        cls.compute(outputs, *args)
        return tuple(outputs)

    @classmethod
    def _forward(cls, ctx: Any, *args_and_forked: Any) -> tuple[Tensor, ...]:
        *args, forked = args_and_forked
        outputs = cls._run(*args)
        cls._remember(ctx, args, outputs)
        return (*outputs, outputs[0].detach()) if forked else outputs

    @classmethod
    def _remember(cls, ctx: Any, args: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        ctx.save_for_backward(*cls.keep(outputs, *args))
        ctx.mark_non_differentiable(*outputs[1:])
        ctx.set_materialize_grads(False)
        ctx.settings, ctx.tensor_count = args[-1], len(args) - 1

    @classmethod
    def _backward(cls, ctx: Any, grads: Sequence[Tensor | None], release: bool = False) -> Sequence[Tensor | None]:
        if torch.is_grad_enabled():
            raise RuntimeError("the kernels have no second derivatives (create_graph=True); use gaitkernels.reference")
        given = [grad for grad in grads if grad is not None]
        if not given:
            return [None] * ctx.tensor_count
        kept = list(ctx.saved_tensors)
        if release:
            # Unless the graph is retained, `backward` can now free a tensor early by removing it from the list.
            ctx.maybe_clear_saved_tensors()
        return cls.backward(given[0], kept, ctx.needs_input_grad[: ctx.tensor_count], ctx.settings, *given[1:])

    @classmethod
    def _register(cls, name: str) -> None:
        tensors = get_type_hints(cls.allocate)
        del tensors["return"]
        settings = tensors.pop("settings")
        parameters = [f"{_SCHEMA_TYPES[kind]} {key}" for key, kind in (tensors | get_type_hints(settings)).items()]

        def grouped(flat: Sequence[Any]) -> tuple[Any, ...]:
            return (*flat[: len(tensors)], settings(*flat[len(tensors) :]))

        operator = torch.library.custom_op(
            f"gaitkernels::{name}",
            lambda *flat: list(cls._run(*grouped(flat))),
            mutates_args=(),
            schema=f"({', '.join(parameters)}) -> Tensor[]",
        )
        operator.register_fake(lambda *flat: list(cls.allocate(*grouped(flat))))
        if hasattr(cls, "backward"):
            operator.register_autograd(
                lambda ctx, grads: (*cls._backward(ctx, grads[:1]), *[None] * len(settings._fields)),
                setup_context=lambda ctx, inputs, output: cls._remember(ctx, grouped(inputs), output),
            )
        cls.registered = getattr(torch.ops.gaitkernels, name).default


def needs_grad(*tensors: Tensor | None) -> bool:
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor is not None and tensor.requires_grad:
                return True
    return False
