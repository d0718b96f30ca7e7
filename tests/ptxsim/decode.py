"""A statement to the handler that executes it, with that handler's registers and literals."""

import re
from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import cache, partial
from typing import Any, NamedTuple

from tests.ptxsim import lanewise
from tests.ptxsim.errors import Unsupported
from tests.ptxsim.formulas import formula
from tests.ptxsim.parse import Address, Kernel, Register, Scalar, Statement, width_of
from tests.ptxsim.registers import Registers

PARAMETER_BYTES = 8
PRODUCT_TYPES = ("f16", "bf16", "tf32")


class Flow(IntEnum):
    PLAIN, BRANCH, EXIT, COLLECTIVE, BARRIER = range(5)


class Instruction(NamedTuple):
    """`kind` is its class in the counters, and `flops` is for one warp."""

    kind: str
    handler: str = ""
    operands: Sequence[int] = ()
    literals: Sequence[int] = ()
    flow: Flow = Flow.PLAIN
    flops: int = 0


def _width(operand: Any, otherwise: int) -> int:
    return operand.width if isinstance(operand, Register) else otherwise


def _vector(operand: Any) -> list[Scalar]:
    return operand if isinstance(operand, list) else [operand]


@cache
def _arithmetic_kind(opcode: str) -> str:
    name, *modifiers = opcode.split(".")
    if name in ("shfl", "redux", "vote"):
        return "shuffle"
    if name in ("mov", "cvta"):
        return "move"
    if name in ("div", "rem", "rcp", "sqrt", "rsqrt", "ex2", "lg2"):
        return "special"
    if name in ("setp", "selp") or "pred" in modifiers:
        return "select"
    if re.search(r"f(16|32|64)", opcode):
        return "convert" if name == "cvt" else "float"
    return "integer"


_Method = Callable[..., Instruction]
_METHODS: list[tuple[re.Pattern[str], _Method]] = []


def _decodes(pattern: str) -> Callable[[_Method], _Method]:
    """The method gets the operands, and the pattern's named groups as keywords."""

    def register(method: _Method) -> _Method:
        _METHODS.append((re.compile(pattern), method))
        return method

    return register


@cache
def _method(opcode: str) -> _Method | None:
    matches = ((pattern.fullmatch(opcode), method) for pattern, method in _METHODS)
    return next((partial(method, **match.groupdict()) for match, method in matches if match), None)


# An address with no space is taken as local, and faults if it is not.
_SPACE = r"(?:\.volatile)?(?:\.(?P<space>global|shared|local)(?:::cta)?)?"
_HINTS = r"(?:\.(?:nc|ca|cg|cs|lu|cv|wb|wt|L[12]::\w+))*"
_ELEMENTS = r"(?:\.v[24])?\.(?P<kind>[subf]\d+)"


class Decoder:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.place = kernel, Registers(kernel.threads)

    def decode(self, statement: Statement) -> Instruction:
        try:
            if method := _method(statement.opcode):
                return method(self, *statement.operands)
            return self.compute(statement.opcode, statement.operands)
        except (Unsupported, TypeError) as error:
            raise Unsupported(f"{error}, in `{statement.text}` of {self.kernel.name} at {statement.source}") from None

    def compute(self, opcode: str, operands: Sequence[Any]) -> Instruction:
        target, *sources = operands
        rule = formula(opcode + ".three" * (opcode.startswith(("min.", "max.")) and len(sources) == 3))
        results = _vector(target)
        if len(sources) != len(rule.sources) or len(results) != 1 + (rule.result == "pred" and "x2" in opcode):
            raise Unsupported("this form of the instruction")
        everything, kinds = [*results, *sources], [rule.result] * len(results) + list(rule.sources)
        # Only cvt may use part of a register.
        widths = [
            _width(each, width_of(kind)) if opcode[:4] == "cvt." else width_of(kind)
            for each, kind in zip(everything, kinds)
        ]
        body = lanewise.computing(rule, ".ftz" in opcode, tuple(widths[: len(results)]), tuple(widths[len(results) :]))
        flow = Flow.COLLECTIVE if ".sync" in opcode else Flow.PLAIN
        return Instruction(_arithmetic_kind(opcode), body, list(map(self.place, everything, widths)), flow=flow)

    @_decodes(r"mov\.(?P<kind>b16|b32|b64)")
    def move(self, target: Any, source: Any, kind: str) -> Instruction:
        width = width_of(kind)
        if isinstance(source, list):
            places = [self.place(target, width), *[self.place(each, width // len(source)) for each in source]]
            return Instruction("move", lanewise.packing(width, len(source)), places)
        if isinstance(target, list):
            places = [*[self.place(each, width // len(target)) for each in target], self.place(source, width)]
            return Instruction("move", lanewise.unpacking(width, len(target)), places)
        return self.compute(f"mov.{kind}", [target, source])

    def _access(self, name: str, handler: str, address: Address, values: Any, kind: str) -> Instruction:
        values, size, address_width = _vector(values), width_of(kind), _width(address.base, 4)
        width = max(_width(each, size) for each in values)
        places = [self.place(address.base, address_width), *[self.place(each, width) for each in values]]
        return Instruction(
            name, handler, places, [address_width, address.offset, size, len(values), width, kind[0] == "s"]
        )

    @_decodes(rf"ld\.param(?:::entry)?{_ELEMENTS}")
    def load_parameter(self, values: Any, address: Address, kind: str) -> Instruction:
        offset = list(self.kernel.parameters).index(str(address.base)) * PARAMETER_BYTES + address.offset
        return self._access("move", "load_parameter", Address("0", offset), values, kind)

    @_decodes(rf"ld{_SPACE}{_HINTS}{_ELEMENTS}")
    def load(self, values: Any, address: Address, space: str | None, kind: str) -> Instruction:
        return self._access(f"{space or 'local'} load", f"load_{space or 'local'}", address, values, kind)

    @_decodes(rf"st{_SPACE}{_HINTS}{_ELEMENTS}")
    def store(self, address: Address, values: Any, space: str | None, kind: str) -> Instruction:
        return self._access(f"{space or 'local'} store", f"store_{space or 'local'}", address, values, kind)

    @_decodes(r"atom\.global(?:\.(?:gpu|cta|sys|relaxed|acquire|release|acq_rel))*\.add\.(?P<kind>[suf]32)")
    def add_atomically(self, old: Any, address: Address, addend: Any, kind: str) -> Instruction:
        places = [self.place(address.base, 8), self.place(_vector(old)[0], 4), self.place(_vector(addend)[0], 4)]
        return Instruction("global store", "add_atomically", places, [address.offset, kind == "f32"])

    @_decodes(r"cp\.async\.(?P<level>ca|cg)\.shared(?:::cta)?\.global(?:\.L2::\d+B)?")
    def copy(self, target: Address, source: Address, size: str, wanted: Any = None, *, level: str) -> Instruction:
        width = _width(target.base, 4)
        places = [self.place(target.base, width), self.place(source.base, 8), self.place(wanted or size, 4)]
        return Instruction(f"copy.{level}", "copy_async", places, [width, target.offset, source.offset, int(size, 0)])

    @_decodes(r"(?P<unit>cp\.async|wgmma)\.commit_group(?:\.sync\.aligned)?")
    def commit(self, unit: str) -> Instruction:
        return Instruction("control", "commit_products" if unit == "wgmma" else "commit_copies", flow=Flow.COLLECTIVE)

    @_decodes(r"(?P<unit>cp\.async|wgmma)\.wait_group(?:\.sync\.aligned)?")
    def wait(self, newest: str, unit: str) -> Instruction:
        handler = "wait_for_products" if unit == "wgmma" else "wait_for_copies"
        return Instruction("control", handler, literals=[int(newest, 0)], flow=Flow.COLLECTIVE)

    @_decodes(r"(?P<way>ld|st)matrix\.sync\.aligned(?P<shape>(?:\.(?:m8n8|x[124]|trans))+)\.shared(?:::cta)?\.b16")
    def matrices(self, first: Any, second: Any, way: str, shape: str) -> Instruction:
        verb, address, values = ("load", second, first) if way == "ld" else ("store", first, second)
        width = _width(address.base, 4)
        places = [self.place(address.base, width), *[self.place(each, 4) for each in _vector(values)]]
        literals = [width, address.offset, len(places) - 1, "trans" in shape]
        return Instruction(f"shared {verb}", f"{verb}_matrices", places, literals, Flow.COLLECTIVE)

    @_decodes(r"mma\.sync\.aligned\.m16n8k(?P<k>4|8|16)\.row\.col\.f32\.(?P<kind>f16|bf16|tf32)\.(?P=kind)\.f32")
    def warp_product(self, d: Any, a: Any, b: Any, c: Any, k: str, kind: str) -> Instruction:
        places, literals = [self.place(each, 4) for each in (*d, *a, *b, *c)], [PRODUCT_TYPES.index(kind), len(b)]
        return Instruction("tensor", "warp_product", places, literals, Flow.COLLECTIVE, 2 * 16 * 8 * int(k))

    @_decodes(r"mma\.sync\.aligned\.m16n8k16\.row\.col\.f16\.f16\.f16\.f16")
    def warp_product_in_halves(self, d: Any, a: Any, b: Any, c: Any) -> Instruction:
        places = [self.place(each, 4) for each in (*d, *a, *b, *c)]
        return Instruction("tensor", "warp_product_in_halves", places, (), Flow.COLLECTIVE, 2 * 16 * 8 * 16)

    @_decodes(r"wgmma\.mma_async\.sync\.aligned\.m64n(?P<n>\d+)k(?P<k>8|16)\.f32\.(?P<kind>f16|bf16|tf32)\.(?P=kind)")
    def group_product(self, d: Any, a: Any, b: Any, add: Any, *flags: str, n: str, k: str, kind: str) -> Instruction:
        if flags[:2] != ("1", "1"):
            raise Unsupported("negated operands")
        in_registers, (*_, transpose_a, transpose_b) = isinstance(a, list), [0, 0, *map(int, flags[2:])]
        places = [
            self.place(add, 1),
            self.place(b, 8),
            *[self.place(each, 4 if in_registers else 8) for each in _vector(a)],
        ]
        places += [self.place(each, 4) for each in d]
        literals = [PRODUCT_TYPES.index(kind), int(n), in_registers, transpose_a, transpose_b]
        return Instruction("tensor", "group_product", places, literals, Flow.COLLECTIVE, 2 * 16 * int(n) * int(k))

    @_decodes(r"wgmma\.fence\.sync\.aligned|bar\.warp\.sync|fence\.proxy\.async(?:\.shared::cta)?")
    def fence(self, *members: Any) -> Instruction:
        """A warp's instructions already take effect in order, and for all its lanes at once."""
        return Instruction("control", flow=Flow.COLLECTIVE)

    @_decodes(r"bar(?:rier)?(?:\.cta)?\.sync(?:\.aligned)?")
    def barrier(self, name: str) -> Instruction:
        return Instruction("barrier", flow=Flow.BARRIER)

    @_decodes(r"bra(?:\.uni)?")
    def branch(self, label: str) -> Instruction:
        return Instruction("control", literals=[self.kernel.labels[label]], flow=Flow.BRANCH)

    @_decodes(r"ret|exit")
    def leave(self) -> Instruction:
        return Instruction("control", flow=Flow.EXIT)
