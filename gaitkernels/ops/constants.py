"""Frozen dataclasses as `tl.constexpr` arguments, so that a kernel takes a few named bundles and not twenty numbers."""

from dataclasses import is_dataclass
from functools import cache
from typing import Any

import triton
import triton.language as tl


class _Constants:
    """Triton's compiler wants each number wrapped. It keys its caches on the repr."""

    def __init__(self, bundle: Any) -> None:
        self._bundle = bundle

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._bundle, name)
        if isinstance(value, int):
            return tl.constexpr(value)
        return tl.constexpr(_Constants(value)) if is_dataclass(value) else value

    def __repr__(self) -> str:
        return repr(self._bundle)


@cache
def constants(bundle: Any) -> Any:
    return bundle if triton.knobs.runtime.interpret else _Constants(bundle)
