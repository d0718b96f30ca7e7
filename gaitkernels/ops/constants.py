"""Frozen dataclasses as `tl.constexpr` arguments, so that a kernel takes a few named bundles and not twenty numbers."""

import inspect
from dataclasses import fields, is_dataclass
from functools import cache, cached_property
from typing import Any

import triton
import triton.language as tl


class _Constants:
    """Triton's compiler wants each number wrapped.

    Its disk cache knows a bundle only by the repr, so that holds all that a kernel can read, the properties included.
    """

    def __init__(self, bundle: Any) -> None:
        properties = inspect.getmembers(type(bundle), lambda member: isinstance(member, property | cached_property))
        names = [field.name for field in fields(bundle)] + [name for name, _ in properties]
        self._values = {name: getattr(bundle, name) for name in names}
        shown = (f"{name}={_shown(value)}" for name, value in self._values.items())
        self._repr = f"{type(bundle).__name__}({', '.join(shown)})"

    def __getattr__(self, name: str) -> Any:
        if name not in self._values:
            raise AttributeError(name)
        value = self._values[name]
        if isinstance(value, int):
            return tl.constexpr(value)
        return tl.constexpr(_Constants(value)) if is_dataclass(value) else value

    def __repr__(self) -> str:
        return self._repr


def _shown(value: Any) -> str:
    # numpy's own repr rounds.
    return repr(_Constants(value) if is_dataclass(value) else value.tolist() if hasattr(value, "tolist") else value)


@cache
def constants(bundle: Any) -> Any:
    return bundle if triton.knobs.runtime.interpret else _Constants(bundle)
