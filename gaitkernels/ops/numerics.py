"""Arithmetic that all Triton kernels share, written so that the interpreter computes what a GPU does."""

import triton
import triton.language as tl

INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)


@triton.jit
def _round_mantissa(x, DROPPED: tl.constexpr):
    """Round float32 to the nearest value, ties to even, whose last DROPPED bits are zero."""
    bits = x.to(tl.int32, bitcast=True)
    bits = (bits + ((1 << (DROPPED - 1)) - 1) + ((bits >> DROPPED) & 1)) & -(1 << DROPPED)
    return tl.where(x == x, bits.to(tl.float32, bitcast=True), x)


@triton.jit
def load_float(pointers, mask):
    """Values as float32, and zero where masked."""
    return tl.load(pointers, mask=mask, other=0.0).to(tl.float32)


@triton.jit
def rounded(values, DTYPE: tl.constexpr, TF32: tl.constexpr):
    """float32 values, rounded to nearest. Tensor cores would truncate TF32, and the interpreter bfloat16."""
    if TF32:
        values = _round_mantissa(values, 13)
    elif INTERPRETED and DTYPE.is_bf16():
        values = _round_mantissa(values, 16)
    return values.to(DTYPE)


@triton.jit
def store_float(pointers, values, mask, TF32: tl.constexpr = False):
    tl.store(pointers, rounded(values, pointers.dtype.element_ty, TF32), mask=mask)


@triton.jit
def dot(a, b, total, TF32: tl.constexpr):
    if INTERPRETED:
        # It would multiply bfloat16's bit patterns, and in float32 give equal rows unequal sums.
        a, b = a.to(tl.float32).to(tl.float64), b.to(tl.float32).to(tl.float64)
        return total + tl.dot(a, b, input_precision="ieee", out_dtype=tl.float64).to(tl.float32)
    elif a.dtype.is_fp32() and not TF32:
        # One long chain of additions would lose several times more than PyTorch does. Triton would undo a plain +.
        return tl.fma(tl.dot(a, b, input_precision="ieee"), 1.0, total)
    else:
        return tl.dot(a, b, total, input_precision="tf32" if TF32 else "ieee")


@triton.jit
def settled(total):
    """Waits for a product: the compiler cannot see that this does nothing else."""
    return total if INTERPRETED else tl.inline_asm_elementwise("", "=f,0", [total], tl.float32, True, 1)


@triton.jit
def beats(value, best):
    """As in max_pool3d: the first of equal maxima stays, and NaN wins."""
    return (value > best) | (value != value)


@triton.jit
def log2(x, FAST: tl.constexpr):
    """FAST is one instruction instead of some twenty, and is within 2 ** -22."""
    if FAST and not INTERPRETED:
        return tl.inline_asm_elementwise("lg2.approx.ftz.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1)
    else:
        return tl.log2(x)
