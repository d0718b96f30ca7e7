"""Running a layer's forward on a symbol, in a world that holds nothing else.

A probe with numbers shows one path, and `torch.fx` misses whatever plain Python decides or does. Here the forward's
code runs with its globals and its `self` replaced by stand-ins. All it can reach is the operations of `symbols`, and
attributes whose values are noted. So its term is what it computes for every input, and it has no other effect.
"""

import builtins
import dis
import inspect
from collections.abc import Callable, Hashable, Iterator
from copy import deepcopy
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any, NoReturn

from torch import nn

from gaitkernels.integrations.acceleration.assumptions import Assumptions, has_hooks, is_plain_tensor, original_class
from gaitkernels.integrations.acceleration.symbols import FUNCTIONS, INPUT, Symbol, Term, Unsure

# The instructions that would get past the stand-ins, or hide their refusals.
_ESCAPES = {
    "STORE_GLOBAL": "sets a global variable",
    "DELETE_GLOBAL": "deletes a global variable",
    "IMPORT_NAME": "imports a module",
    "PUSH_EXC_INFO": "has a try or with block",
}


def trace(module: nn.Module, rank: int) -> tuple[Term, Assumptions]:
    """What `module` computes from one tensor of that rank."""
    assumptions = Assumptions(original_class(module))
    try:
        output = _StandIn(module, (), assumptions).forward(Symbol(rank, *INPUT))
    except Unsure:
        raise
    except Exception as error:
        raise Unsure(f"its forward cannot be followed from one tensor of {rank} dimensions") from error
    if not isinstance(output, Symbol):
        raise Unsure("its forward does not return one tensor")
    if not assumptions.hold(module):
        raise Unsure("its forward changes a list of its own")
    return output.term, assumptions


def _is_data(value: object, sequences: tuple[type, ...]) -> bool:
    if type(value) in sequences:
        return all(_is_data(item, sequences) for item in value)  # type: ignore[attr-defined]
    return value is None or type(value) in (bool, int, float, str)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _confined(function: FunctionType) -> Callable[..., Any]:
    """`function` with stand-ins for its globals."""
    if function.__closure__:
        raise Unsure(f"its {function.__name__} is decorated, calls super() or uses an enclosing function's variables")
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    if not all(_is_data(default, (tuple,)) for default in defaults):
        raise Unsure(f"its {function.__name__} has a default argument that can change")
    for instruction in _instructions(function.__code__):
        if instruction.opname in _ESCAPES:
            raise Unsure(f"its forward {_ESCAPES[instruction.opname]}")
        if instruction.opcode in dis.hasname and instruction.argval.startswith("__"):
            raise Unsure(f"its forward uses {instruction.argval}")
    confined = FunctionType(function.__code__, _Globals(function), argdefs=function.__defaults__)
    confined.__kwdefaults__ = function.__kwdefaults__
    return confined


def _outside(name: str, value: object) -> Any:
    """The stand-in for something that is not the module's own. Even a constant is refused: nothing watches it."""
    if isinstance(value, Hashable) and value in FUNCTIONS:
        return FUNCTIONS[value]
    if isinstance(value, ModuleType) and value.__name__ in ("torch", "torch.nn", "torch.nn.functional"):
        return _Library(value)
    if isinstance(value, FunctionType) and value.__module__.partition(".")[0] not in ("torch", "gaitkernels"):
        return _confined(value)
    raise Unsure(f"its forward uses {name}")


class _Globals(dict[str, Any]):
    def __init__(self, function: FunctionType) -> None:
        self.actual = vars(builtins) | function.__globals__

    def __missing__(self, name: str) -> Any:
        return _outside(name, self.actual[name])


class _Library:
    __slots__ = ("_library",)

    def __init__(self, library: ModuleType) -> None:
        self._library = library

    def __getattr__(self, name: str) -> Any:
        return _outside(f"{self._library.__name__}.{name}", getattr(self._library, name))


class _StandIn:
    """A module that cannot be changed, and that notes what is read from it."""

    def __init__(self, module: nn.Module, path: tuple[str, ...], assumptions: Assumptions) -> None:
        # Mangled names, which cannot be taken for attributes of the module.
        vars(self).update(_StandIn__module=module, _StandIn__path=path, _StandIn__assumptions=assumptions)

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise Unsure(f"its forward sets self.{name}")

    __delattr__ = __setattr__

    def __eq__(self, other: object) -> NoReturn:
        raise Unsure("its forward compares modules")

    def __getattr__(self, name: str) -> Any:
        module, assumptions = self.__module, self.__assumptions
        if name == "training":
            raise Unsure("its forward differs between training and evaluation")
        if (child := module._modules.get(name)) is not None:
            noted = assumptions.children.setdefault(name, Assumptions(original_class(child)))
            return _StandIn(child, (*self.__path, name), noted)
        own = {**module._modules, **module._buffers, **module._parameters, **vars(module)}
        # Statically, because a property would run the user's code outside the stand-ins.
        value: Any = own[name] if name in own else inspect.getattr_static(assumptions.kind, name)
        if is_plain_tensor(value):
            assumptions.shapes[name] = tuple(value.shape)
            return Symbol(value.dim(), "parameter", (*self.__path, name), value.shape)
        if _is_data(value, (tuple, list)):
            # The forward gets the noted copy, so that changing it breaks the assumption.
            return assumptions.values.setdefault(name, deepcopy(value))
        if name not in own and isinstance(value, FunctionType):
            assumptions.methods[name] = value
            return partial(_confined(value), self)
        if name == "forward":
            raise Unsure("its forward has been replaced")
        assumptions.values[name] = value
        return _outside(f"self.{name}", value)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if has_hooks(self.__module) or type(self.__module).__call__ is not nn.Module.__call__:
            raise Unsure(f"{'.'.join(self.__path)} has hooks, so its call cannot be left out")
        return self.forward(*args, **kwargs)

    def __members(self, method: str) -> list["_StandIn"]:
        if getattr(type(self.__module), method, None) not in (
            getattr(nn.Sequential, method),
            getattr(nn.ModuleList, method),
        ):
            raise Unsure("its forward uses a container other than Sequential and ModuleList")
        self.__assumptions.members = list(self.__module._modules)
        return [getattr(self, name) for name in self.__module._modules]

    def __iter__(self) -> Iterator["_StandIn"]:
        return iter(self.__members("__iter__"))

    def __getitem__(self, index: int) -> "_StandIn":
        return self.__members("__getitem__")[index]

    def __len__(self) -> int:
        return len(self.__members("__len__"))
