"""What each instruction that only touches registers computes, as a C++ expression over `csrc/lanes.h`.

A rule is a pattern for the whole opcode, the types of the result and of the sources, and the result. The sources are
a, b, c and e, and A is a's register across the warp. `t` and `u` are the opcode's types, and `w` is `t` doubled.
"""

import re
from functools import cache
from typing import NamedTuple

from tests.ptxsim.errors import Unsupported

_INT = r"\.(?P<t>[sub](?:16|32|64))"
_INT_OR_PAIR = r"\.(?P<t>[su](?:16|16x2|32|64))"
_BITS = r"\.(?P<t>pred|b16|b32|b64)"
_ANY = r"\.(?P<t>pred|[subf](?:16|32|64))"
_FLOAT = r"(?:\.rn)?(?:\.ftz)?\.(?P<t>b?f16(?:x2)?|f32|f64)"
_SCALAR = r"(?:\.ftz)?\.(?P<t>b?f16|[subf](?:16|32|64))"
_APPROXIMATE = r"\.(?:approx|full|rn)(?:\.ftz)?\.(?P<t>f32|f64)"
_TO_INT, _FROM_INT = r"\.(?P<t>[su](?:8|16|32|64))", r"\.(?P<u>[su](?:8|16|32|64))"
_TO_FLOAT, _FROM_FLOAT = r"\.(?P<t>b?f16|f32|f64)", r"\.(?P<u>b?f16|f32|f64)"

_COMPARISONS = {
    **{"eq": "a == b", "ne": "a < b || a > b", "lt": "a < b", "le": "a <= b", "gt": "a > b", "ge": "a >= b"},
    **{"lo": "a < b", "ls": "a <= b", "hi": "a > b", "hs": "a >= b"},
    **{"equ": "!(a < b || a > b)", "neu": "a != b", "ltu": "!(a >= b)", "leu": "!(a > b)"},
    **{"gtu": "!(a <= b)", "geu": "!(a < b)", "num": "a == a && b == b", "nan": "a != a || b != b"},
}
_ROUNDINGS = {"rni": "nearbyint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_LOGIC = {"and": "&", "or": "|", "xor": "^"}
_REDUCTIONS = {
    "add": ("0", "x + y"),
    "min": ("saturate<T>(1e30)", "x < y ? x : y"),
    "max": ("saturate<T>(-1e30)", "x > y ? x : y"),
    "and": ("-1", "x & y"),
    "or": ("0", "x | y"),
    "xor": ("0", "x ^ y"),
}


def _on_both_halves(formula: str) -> str:
    """For Blackwell's pairs of float32, each in one 64-bit register."""
    low, high = (re.sub(r"\b([abc])\b", rf"from_f32(\1 >> {shift})", formula) for shift in (0, 32))
    return f"to_f32({low}) | u64(to_f32({high})) << 32"


_RULES = [
    *[
        (rf"{name}(?:\.rn)?\.f32x2", "u64 u64 u64", _on_both_halves(f"a {sign} b"))
        for name, sign in (("add", "+"), ("sub", "-"), ("mul", "*"))
    ],
    (r"fma\.rn\.f32x2", "u64 u64 u64 u64", _on_both_halves("fused(a, b, c)")),
    (r"min\.f32\.three", "f32 f32 f32 f32", "lesser(lesser(a, b), c)"),
    (r"max\.f32\.three", "f32 f32 f32 f32", "greater(greater(a, b), c)"),
    (r"max\.NaN\.f32\.three", "f32 f32 f32 f32", "a != a || b != b || c != c ? a + b + c : greater(greater(a, b), c)"),
    (rf"mov{_ANY}", "t t", "a"),
    (r"cvta\.(?:to\.)?(?:global|local)\.u64", "u64 u64", "a"),
    (rf"selp{_ANY}", "t t t pred", "c ? a : b"),
    *[(rf"{name}{_BITS}", "t t t", f"a {sign} b") for name, sign in _LOGIC.items()],
    (r"not\.pred", "pred pred", "!a"),
    (rf"not{_BITS}", "t t", "~a"),
    *[(rf"add{kind}", "t t t", "a + b") for kind in (_INT_OR_PAIR, _FLOAT)],
    *[(rf"sub{kind}", "t t t", "a - b") for kind in (_INT, _FLOAT)],
    *[(rf"neg{kind}", "t t", "-a") for kind in (_INT, _FLOAT)],
    (rf"abs{_INT}", "t t", "a < 0 ? -a : a"),
    (rf"mul\.lo{_INT}", "t t t", "a * b"),
    (rf"mul\.hi{_INT}", "t t t", "W(a) * W(b) >> BITS<T>"),
    (rf"mul\.wide{_INT}", "w t t", "W(a) * W(b)"),
    (rf"mad\.lo{_INT}", "t t t t", "a * b + c"),
    (rf"mad\.hi{_INT}", "t t t t", "(W(a) * W(b) >> BITS<T>) + c"),
    (rf"mad\.wide{_INT}", "w t t w", "W(a) * W(b) + c"),
    (rf"div{_INT}", "t t t", "quotient(a, b)"),
    (rf"rem{_INT}", "t t t", "a - quotient(a, b) * b"),
    (rf"min{_INT_OR_PAIR}", "t t t", "a < b ? a : b"),
    (rf"max{_INT_OR_PAIR}", "t t t", "a > b ? a : b"),
    (r"min(?:\.relu\.s32|\.s32\.relu)", "s32 s32 s32", "a < 0 || b < 0 ? 0 : a < b ? a : b"),
    (r"max(?:\.relu\.s32|\.s32\.relu)", "s32 s32 s32", "a < 0 && b < 0 ? 0 : a > b ? a : b"),
    (rf"shl{_INT}", "t t u32", "shift_left(a, b)"),
    (rf"shr{_INT}", "t t u32", "shift_right(a, b)"),
    (r"shf\.l\.wrap\.b32", "u32 u32 u32 u32", "(u64(b) << 32 | a) << (c & 31) >> 32"),
    (r"shf\.r\.wrap\.b32", "u32 u32 u32 u32", "(u64(b) << 32 | a) >> (c & 31)"),
    (r"shf\.l\.clamp\.b32", "u32 u32 u32 u32", "(u64(b) << 32 | a) << (c < 32 ? c : 32) >> 32"),
    (r"shf\.r\.clamp\.b32", "u32 u32 u32 u32", "(u64(b) << 32 | a) >> (c < 32 ? c : 32)"),
    (rf"bfe{_INT}", "t t u32 u32", "extract_field(a, b, c)"),
    (rf"bfi{_INT}", "t t t u32 u32", "insert_field(a, b, c, e)"),
    (r"prmt\.b32", "u32 u32 u32 u32", "permute_bytes(a, b, c)"),
    (r"lop3\.b32", "u32 u32 u32 u32 u32", "look_up_bits(a, b, c, e)"),
    (rf"popc{_INT}", "u32 t", "__builtin_popcountll(a)"),
    (rf"clz{_INT}", "u32 t", "a ? __builtin_clzll(a) - 64 + BITS<T> : BITS<T>"),
    (rf"abs{_FLOAT}", "t t", "__builtin_fabs(a)"),
    (rf"mul{_FLOAT}", "t t t", "a * b"),
    (rf"fma{_FLOAT}", "t t t t", "fused(a, b, c)"),
    (rf"min{_FLOAT}", "t t t", "lesser(a, b)"),
    (rf"max{_FLOAT}", "t t t", "greater(a, b)"),
    (rf"min(?:\.ftz)?\.NaN{_FLOAT}", "t t t", "a != a || b != b ? a + b : lesser(a, b)"),
    (rf"max(?:\.ftz)?\.NaN{_FLOAT}", "t t t", "a != a || b != b ? a + b : greater(a, b)"),
    (rf"copysign{_FLOAT}", "t t t", "__builtin_copysign(b, a)"),
    (r"div\.approx(?:\.ftz)?\.f32", "f32 f32 f32", "a * flush(1 / b)"),
    (rf"div{_APPROXIMATE}", "t t t", "a / b"),
    (rf"rcp{_APPROXIMATE}", "t t", "1 / a"),
    (rf"sqrt{_APPROXIMATE}", "t t", "__builtin_sqrt(a)"),
    (rf"rsqrt{_APPROXIMATE}", "t t", "1 / __builtin_sqrt(a)"),
    (rf"ex2{_APPROXIMATE}", "t t", "__builtin_exp2f(a)"),
    (rf"lg2{_APPROXIMATE}", "t t", "__builtin_log2f(a)"),
    *[(rf"setp\.{name}{_SCALAR}", "pred t t", test) for name, test in _COMPARISONS.items()],
    *[
        (rf"setp\.{name}\.{logic}{_SCALAR}", "pred t t pred", f"({test}) {sign} c")
        for name, test in _COMPARISONS.items()
        for logic, sign in _LOGIC.items()
    ],
    *[(rf"setp\.{name}(?:\.ftz)?\.(?P<t>b?f16x2)", "pred t t", test) for name, test in _COMPARISONS.items()],
    (rf"cvt{_TO_INT}{_FROM_INT}", "t u", "a"),
    (rf"cvt\.rn{_TO_FLOAT}{_FROM_INT}", "t u", "a"),
    (rf"cvt(?:\.rn)?(?:\.ftz)?{_TO_FLOAT}{_FROM_FLOAT}", "t u", "a"),
    (r"cvt\.rn\.f16x2\.f32", "u32 f32 f32", "u32(to_f16(a)) << 16 | to_f16(b)"),
    (r"cvt\.rn\.bf16x2\.f32", "u32 f32 f32", "u32(to_bf16(a)) << 16 | to_bf16(b)"),
    (r"cvt\.rna\.tf32\.f32", "u32 f32", "a != a ? 0x7fffffff : (to_f32(a) + 0x1000) & 0xffffe000"),
    *[
        (rf"cvt\.{mode}(?:\.ftz)?{kind}{_FROM_FLOAT}", "t u", result.format(f"__builtin_{function}(a)"))
        for mode, function in _ROUNDINGS.items()
        for kind, result in ((_TO_INT, "saturate<T>({})"), (_TO_FLOAT, "{}"))
    ],
    *[
        (rf"shfl\.sync\.{mode}\.b32", "u32 u32 u32 u32 u32", f"A[source_lane(Shuffle::{mode}, lane, b, c)]")
        for mode in ("up", "down", "bfly", "idx")
    ],
    *[
        (
            rf"redux\.sync\.{name}\.(?P<t>[sub]32)",
            "t t u32",
            f"reduce_lanes<T>(A, b, {start}, [](T x, T y) {{ return {f}; }})",
        )
        for name, (start, f) in _REDUCTIONS.items()
    ],
    (r"vote\.sync\.ballot\.b32", "u32 pred u32", "ballot(A) & b"),
    (r"vote\.sync\.any\.pred", "pred pred u32", "(ballot(A) & b) != 0"),
    (r"vote\.sync\.all\.pred", "pred pred u32", "(ballot(A) & b) == b"),
]


class Formula(NamedTuple):
    result: str
    sources: tuple[str, ...]
    expression: str
    main_type: str


def twice_as_wide(kind: str) -> str:
    return re.sub(r"\d+", lambda bits: str(2 * int(bits[0])), kind)


@cache
def formula(opcode: str) -> Formula:
    name = opcode.partition(".")[0]
    for pattern, signature, expression in _RULES:
        if pattern.startswith(name) and (match := re.fullmatch(pattern, opcode)):
            kinds = {"t": "u32"} | match.groupdict()
            if name in ("mov", "selp"):
                kinds["t"] = kinds["t"].replace("f", "b")
            kinds["w"] = twice_as_wide(kinds["t"])
            result, *sources = (kinds.get(kind, kind) for kind in signature.split())
            return Formula(result, tuple(sources), expression, kinds["t"])
    raise Unsupported(f"the instruction {opcode}")
