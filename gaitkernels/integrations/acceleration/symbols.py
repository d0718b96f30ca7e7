"""Tensors with no values and no sizes, and the few operations that can be recorded on them.

A symbol's term is a nested tuple such as `("leaky_relu", ("conv3d", INPUT, weight, None), 0.01)`. Different spellings
of one operation give the same term. Whatever would need a value or a size raises `Unsure`.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import torch
import torch.nn.functional as F


class Term(tuple[Any, ...]):
    """An operation's name, then its arguments."""


INPUT = Term(["input"])
# In the window of an "average": the whole axis.
WHOLE = "whole"


class Unsure(Exception):
    """Why a layer cannot be shown to be one that the kernels cover."""


def _refusal(reason: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any) -> NoReturn:
        raise Unsure(reason)

    return refuse


class Symbol:
    __slots__ = ("rank", "term")

    def __init__(self, rank: int, *term: Any) -> None:
        self.rank, self.term = rank, Term(term_of(term))

    def __getattr__(self, name: str) -> Any:
        if name == "shape":
            return _size(self)
        if name not in _METHODS:
            raise Unsure(f"its forward uses Tensor.{name}")
        return partial(_METHODS[name], self)

    def __add__(self, other: Any) -> "Symbol":
        return Symbol(self.rank, "add", self, other)

    def __mul__(self, other: Any) -> "Symbol":
        return Symbol(self.rank, "mul", self, other)

    def __truediv__(self, other: Any) -> "Symbol":
        return Symbol(self.rank, "div", self, other)

    def __rtruediv__(self, other: Any) -> "Symbol":
        return Symbol(self.rank, "div", other, self)

    def __floordiv__(self, other: Any) -> "Symbol":
        return Symbol(self.rank, "floordiv", self, other)

    def __pow__(self, exponent: Any) -> "Symbol":
        return _pow(self, exponent)

    __radd__, __rmul__ = __add__, __mul__
    __bool__ = __index__ = __format__ = __repr__ = __len__ = __hash__ = _refusal(
        "its forward depends on the input's size or values"
    )
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __mod__ = __bool__
    __iadd__ = __imul__ = __itruediv__ = __ifloordiv__ = __ipow__ = __setitem__ = _refusal(
        "its forward changes a tensor in place"
    )
    __getitem__ = __iter__ = _refusal("its forward indexes a tensor")


def term_of(value: Any) -> Any:
    if isinstance(value, Symbol):
        return value.term
    # Finished terms are shared, since copying them would take exponential time in a deep model.
    if isinstance(value, (list, tuple)) and not isinstance(value, Term):
        return tuple(term_of(item) for item in value)
    return value


def _axis(x: Symbol, dim: int) -> int:
    return range(x.rank)[dim]


def _each_axis(value: Any, axes: int) -> tuple[Any, ...]:
    return term_of(value) if isinstance(value, (list, tuple)) else (term_of(value),) * axes


def _expect(layer: str, **options: tuple[Any, Any]) -> None:
    for name, (value, covered) in options.items():
        if value != covered:
            raise Unsure(f"the kernels cover {layer} with {name}={covered}, not {value}")


def _int(value: Any) -> Any:
    match term_of(value):
        case ("div" | "floordiv", ("size", of, dim), int(divisor)) if divisor > 0:
            return Symbol(0, "floordiv", Symbol(0, "size", of, dim), divisor)
        case ("size", _, _):
            return value
    return int(value)


def _size(x: Symbol, dim: int | None = None) -> Any:
    if dim is None:
        return tuple(_size(x, axis) for axis in range(x.rank))
    source = x.term
    while source[0] in ("clamp", "pow"):
        source = source[1]
    return Symbol(0, "size", source, _axis(x, dim))


def _strips(x: Symbol, parts: int | tuple[int, ...], dim: int) -> tuple[Symbol, ...]:
    """A count of parts stands for equal strips, and so holds only for heights that it divides."""
    if _axis(x, dim) != 3:
        raise Unsure("its forward splits along another axis than height")
    return tuple(Symbol(x.rank, "strip", x, parts, i) for i in range(parts if isinstance(parts, int) else len(parts)))


def _split(x: Symbol, split_size: Any, dim: int = 0) -> tuple[Symbol, ...]:
    match term_of(split_size):
        case ("floordiv", size, int(count)) if size == _size(x, dim).term:
            return _strips(x, count, dim)
        case tuple(heights) if all(isinstance(height, int) and height > 0 for height in heights):
            return _strips(x, heights, dim)
    raise Unsure("its forward splits into neither a fixed number of strips nor a list of heights")


def _chunk(x: Symbol, chunks: int, dim: int = 0) -> tuple[Symbol, ...]:
    return _strips(x, int(chunks), dim)


def _cat(tensors: Sequence[Symbol], dim: int = 0) -> Symbol:
    return Symbol(tensors[0].rank, "cat", tensors, _axis(tensors[0], dim))


def _view(x: Symbol, *shape: Any) -> Symbol:
    sizes = shape[0] if isinstance(shape[0], (list, tuple)) else shape
    return Symbol(len(sizes), "view", x, sizes)


def _squeeze(x: Symbol, dim: int) -> Symbol:
    return Symbol(x.rank - 1, "squeeze", x, _axis(x, dim))


def _conv3d(
    x: Symbol, weight: Symbol, bias: Any = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1
) -> Symbol:
    ones = (1, 1, 1)
    match weight.term:
        case ("parameter", _, shape):
            _expect(
                "a convolution",
                kernel_size=(shape[2:], (3, 3, 3)),
                stride=(_each_axis(stride, 3), ones),
                dilation=(_each_axis(dilation, 3), ones),
                padding=(ones if padding == "same" else _each_axis(padding, 3), ones),
                groups=(groups, 1),
            )
            return Symbol(x.rank, "conv3d", x, weight, bias)
    raise Unsure("its forward computes a convolution's weight")


def _conv2d(
    x: Symbol, weight: Symbol, bias: Any = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1
) -> Symbol:
    return Symbol(x.rank, "conv2d", x, weight, bias, _each_axis(stride, 2), _each_axis(padding, 2), groups)


def _leaky_relu(x: Symbol, negative_slope: float = 0.01, inplace: bool = False) -> Symbol:
    y = Symbol(x.rank, "leaky_relu", x, float(negative_slope))
    if not inplace:
        return y
    if x.term[0] not in ("conv3d", "cat"):
        raise Unsure("its forward changes a tensor in place")
    x.term = y.term
    return x


def _max_pool3d(
    x: Symbol,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Symbol:
    window, step, margin = (_each_axis(value, 3) for value in (kernel_size, stride or kernel_size, padding))
    if (window[1:], step[1:], margin[1:]) != ((1, 1), (1, 1), (0, 0)):
        raise Unsure("the kernels cover max-pooling along time only")
    _expect(
        "max-pooling",
        dilation=(_each_axis(dilation, 3), (1, 1, 1)),
        ceil_mode=(ceil_mode, False),
        return_indices=(return_indices, False),
    )
    return Symbol(x.rank, "temporal_max", x, window[0], step[0], margin[0])


def _clamp(x: Symbol, min: Any = None, max: Any = None) -> Symbol:
    return Symbol(x.rank, "clamp", x, min, max)


def _pow(x: Symbol, exponent: Any) -> Symbol:
    match term_of(exponent):
        case ("parameter", _, shape) | ("div", 1, ("parameter", _, shape)) if math.prod(shape) == 1 >= len(shape):
            pass
        case tuple():
            raise Unsure("its forward raises to a power that is not one number")
    # Squeezing comes last in a term, wherever it stood in the code.
    if x.term[0] == "squeeze":
        return _squeeze(_pow(Symbol(x.rank + 1, *x.term[1]), exponent), x.term[2])
    return Symbol(x.rank, "pow", x, exponent)


def _softmax(x: Symbol, dim: int, _stacklevel: int = 3) -> Symbol:
    return Symbol(x.rank, "softmax", x, _axis(x, dim))


def _avg_pool2d(x: Symbol, kernel_size: Any) -> Symbol:
    return Symbol(x.rank, "average", x, _each_axis(kernel_size, 2))


def _adaptive_avg_pool2d(x: Symbol, output_size: Any) -> Symbol:
    windows = {(1, 1): (WHOLE, WHOLE), (None, 1): (1, WHOLE)}
    if _each_axis(output_size, 2) not in windows:
        raise Unsure("its forward averages over neither rows nor the whole image")
    return _avg_pool2d(x, windows[_each_axis(output_size, 2)])


def _mean(x: Symbol, dim: Any, keepdim: bool = False) -> Symbol:
    axes = sorted(_axis(x, axis) for axis in _each_axis(dim, 1))
    if x.rank != 4 or axes not in ([3], [2, 3]):
        raise Unsure("its forward averages over neither rows nor the whole image")
    y = _avg_pool2d(x, (WHOLE if 2 in axes else 1, WHOLE))
    for axis in [] if keepdim else reversed(axes):
        y = _squeeze(y, axis)
    return y


_METHODS: dict[str, Callable[..., Any]] = {
    "chunk": _chunk,
    "clamp": _clamp,
    "clamp_min": _clamp,
    "mean": _mean,
    "pow": _pow,
    "reshape": _view,
    "size": _size,
    "softmax": _softmax,
    "split": _split,
    "squeeze": _squeeze,
    "view": _view,
}
# What a forward may call, each with what runs in its place.
FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{getattr(torch, name): method for name, method in _METHODS.items() if name not in ("size", "view")},
    **{builtin: builtin for builtin in (enumerate, len, list, range, tuple, zip)},
    int: _int,
    torch.cat: _cat,
    torch.concat: _cat,
    F.adaptive_avg_pool2d: _adaptive_avg_pool2d,
    F.avg_pool2d: _avg_pool2d,
    F.conv2d: _conv2d,
    F.conv3d: _conv3d,
    F.leaky_relu: _leaky_relu,
    F.max_pool3d: _max_pool3d,
    F.softmax: _softmax,
}
