"""Writes the body of a C++ handler that applies a formula to each lane of a warp."""

from collections.abc import Sequence
from functools import cache

from tests.ptxsim.formulas import Formula, twice_as_wide


def _is_float(kind: str) -> bool:
    return "f" in kind


def _value_type(kind: str) -> str:
    if _is_float(kind):
        return "double" if kind == "f64" else "float"
    return "u8" if kind == "pred" else kind.replace("b", "u")


def _handler(results: Sequence[int], sources: Sequence[int], body: str) -> str:
    """Operands are given by their widths. Results are kept apart until every lane has read its sources."""
    lines = [f"u{8 * width} D{i}[LANES];" for i, width in enumerate(results)]
    for i, (name, width) in enumerate(zip("ABCE", sources), len(results)):
        lines.append(f"const u{8 * width}* {name} = step.operand<u{8 * width}>({i});")
    lines.append(f"for (int lane = 0; lane < LANES; lane++) {{ {body} }}")
    return "\n".join(lines + [f"step.write({i}, D{i});" for i in range(len(results))])


@cache
def computing(formula: Formula, flush: bool, results: tuple[int, ...], sources: tuple[int, ...]) -> str:
    """A register may be wider than its type. A packed type's halves go to one result, or to one predicate each."""

    def flushed(kind: str, value: str) -> str:
        return f"flush({value})" if flush and kind == "f32" else value

    def half(shift: int) -> str:
        lines = []
        for name, kind in zip("abce", formula.sources):
            bits, kind = f"{name.upper()}[lane] >> {shift}", kind.removesuffix("x2")
            lines.append(
                f"{_value_type(kind)} {name} = {flushed(kind, f'from_{kind}({bits})') if _is_float(kind) else bits};"
            )
        kind = formula.result.removesuffix("x2")
        value = f"{_value_type(kind)}({formula.expression})"
        value = f"to_{kind}({flushed(kind, value)})" if _is_float(kind) else value
        value = f"u16({value})" if formula.result.endswith("16x2") and not _is_float(kind) else value
        target = "D0[lane] =" if not shift else "D1[lane] =" if len(results) == 2 else "D0[lane] |= 65536u *"
        return f"{{ {' '.join(lines)} {target} {value}; }}"

    main = _value_type(formula.main_type.removesuffix("x2"))
    body = half(0) + half(16) * formula.main_type.endswith("x2")
    return f"using T = {main}; using W = {twice_as_wide(main)};\n" + _handler(results, sources, body)


@cache
def packing(width: int, count: int) -> str:
    parts = (f"u64({name}[lane]) << {8 * width // count * i}" for i, name in enumerate("ABCE"[:count]))
    return _handler([width], [width // count] * count, f"D0[lane] = {' | '.join(parts)};")


@cache
def unpacking(width: int, count: int) -> str:
    parts = (f"D{i}[lane] = A[lane] >> {8 * width // count * i};" for i in range(count))
    return _handler([width // count] * count, [width], " ".join(parts))
