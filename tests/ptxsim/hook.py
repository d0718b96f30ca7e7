"""Turns each launch of a Triton kernel into a compilation for a chosen card and a simulated run."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget

from tests.ptxsim.assemble import Program, assemble
from tests.ptxsim.cards import CARDS, Card
from tests.ptxsim.counters import Launch
from tests.ptxsim.errors import Fault, Unsupported
from tests.ptxsim.launch import Argument, execute
from tests.ptxsim.parse import parse

Observer = Callable[[Launch], None]


class _Driver:
    def __init__(self, architecture: int) -> None:
        self.target = GPUTarget("cuda", architecture, 32)

    def get_current_device(self) -> int:
        """Triton keeps compiled kernels by device, so each architecture is a device of its own."""
        return self.target.arch

    def get_current_stream(self, device: int) -> int:
        return 0

    def get_current_target(self) -> GPUTarget:
        return self.target


@lru_cache(maxsize=256)
def _program(ptx: str) -> Program:
    return assemble(parse(ptx))


def _passed(value: Any, kind: Any) -> Iterator[Argument]:
    """What is left of an argument once Triton has specialised on it."""
    if isinstance(kind, tuple):
        for pair in zip(value, kind, strict=True):
            yield from _passed(*pair)
    elif kind in ("fp32", "fp64"):
        yield float(value)
    elif kind[0] in "*iu":
        yield value
    elif kind != "constexpr":
        raise Unsupported(f"an argument of type {kind}")


class _Loaded:
    """A compiled kernel whose launcher is the simulator."""

    function = packed_metadata = None

    def __init__(self, compiled: Any, card: Card, observers: list[Observer]) -> None:
        metadata = compiled.metadata
        if metadata.shared > card.shared_limit:
            raise Fault(f"{compiled.name} needs {metadata.shared} bytes of shared memory, of {card.shared_limit}")
        if metadata.global_scratch_size or metadata.num_ctas > 1:
            raise Unsupported(f"{compiled.name} needs scratch memory or clusters")
        self.compiled, self.card, self.observers = compiled, card, observers
        self.asm, self.metadata = compiled.asm, metadata

    def run(self, x: int, y: int, z: int, *rest: Any) -> None:
        """As Triton's launcher, it takes the stream, the function, two kinds of metadata and two hooks first."""
        compiled, program = self.compiled, _program(self.asm["ptx"])
        signature = compiled.src.signature
        arguments = dict(zip(compiled.src.fn.arg_names, rest[6:], strict=True))
        passed = [each for name, kind in signature.items() for each in _passed(arguments[name], kind)]
        # The last two parameters point to scratch memory.
        tallies, idle_programs = execute(program, (x, y, z), self.metadata.shared, [*passed, 0, 0])
        shapes = {name: each.shape if torch.is_tensor(each) else each for name, each in arguments.items()}
        for observer in self.observers:
            observer(Launch(self.card, compiled, program, shapes, (x, y, z), tallies, idle_programs))


@contextmanager
def simulate(architecture: int, *observers: Observer) -> Iterator[list[Observer]]:
    """Inside this, Triton kernels take CPU tensors and run as the PTX that they compile to.

    It gives the list of the functions that see each launch, which may be added to.
    """
    compile_kernel, watching = triton.JITFunction.run, list(observers)

    def run(kernel: Any, *args: Any, grid: Any, warmup: bool, **options: Any) -> Any:
        compiled = compile_kernel(kernel, *args, grid=grid, warmup=True, **options)
        if warmup:
            return compiled
        bound = inspect.signature(kernel.fn).bind(*args, **{k: v for k, v in options.items() if k in kernel.arg_names})
        bound.apply_defaults()
        loaded = _Loaded(compiled, CARDS[architecture], watching)
        loaded.run(*(*(grid(bound.arguments) if callable(grid) else grid), 1, 1)[:3], *[None] * 6, *bound.args)
        return loaded

    if triton.knobs.runtime.interpret:
        raise RuntimeError("unset TRITON_INTERPRET: kernels defined under it cannot be compiled")
    with (
        mock.patch.object(triton.runtime.driver, "_active", _Driver(architecture)),
        mock.patch.object(triton.JITFunction, "run", run),
    ):
        yield watching
