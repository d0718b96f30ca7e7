"""The terms that the kernels cover, and the step for each."""

from dataclasses import replace
from typing import Any

from gaitkernels.integrations.acceleration.steps import Branches, Convolution, PowerMean, Series, Step, TemporalMax
from gaitkernels.integrations.acceleration.symbols import INPUT, WHOLE, Term, Unsure


def step_for(term: Term, rank: int) -> Step:
    step = _pyramid(term) if rank == 4 else _temporal_max(term) or _branches(term) or _series(term)
    if step is None:
        raise Unsure("its forward is not exactly one of the covered layers")
    return step


def _temporal_max(term: Any) -> Step | None:
    match term:
        case ("temporal_max", ("input",), int(window), int(stride), int(padding)) if 0 <= 2 * padding <= window:
            return TemporalMax(window, stride, padding) if min(window, stride) > 0 else None
    return None


def _convolution(term: Any) -> tuple[Convolution, Any] | None:
    """A convolution, plain or by strips, and the term that it reads."""
    match term:
        case ("conv3d", source, ("parameter", weight, _), None):
            return Convolution((weight,), ()), source
        case ("conv3d", source, ("parameter", weight, _), ("parameter", bias, _)):
            return Convolution((weight,), (bias,)), source
        case ("leaky_relu", inner, slope) if (found := _convolution(inner)) and found[0].negative_slope is None:
            return replace(found[0], negative_slope=slope), found[1]
        case ("cat", strips, 3):
            return _by_strips(strips)
    return None


def _by_strips(strips: tuple[Any, ...]) -> tuple[Convolution, Any] | None:
    found = list(filter(None, map(_convolution, strips)))
    if len(found) != len(strips) or found[0][1][0] != "strip":
        return None
    _, source, parts, _ = found[0][1]
    count = parts if isinstance(parts, int) else len(parts)
    if [read for _, read in found] != [("strip", source, parts, i) for i in range(count)]:
        return None
    each = [convolution for convolution, _ in found]
    if {(one.parts, one.negative_slope, len(one.biases)) for one in each} != {
        (1, each[0].negative_slope, len(each[0].biases))
    }:
        return None
    filters = each[:1] if len(set(each)) == 1 else each
    weights, biases = sum((one.weights for one in filters), ()), sum((one.biases for one in filters), ())
    return Convolution(weights, biases, parts, each[0].negative_slope), source


def _series(term: Any) -> Step | None:
    convolutions: list[Convolution] = []
    while found := _convolution(term):
        convolutions.insert(0, found[0])
        term = found[1]
    if term != INPUT or not convolutions:
        return None
    # Layers with strips gain nothing from being taken together.
    return (
        Series(tuple(convolutions)) if len(convolutions) == 1 or all(one.parts == 1 for one in convolutions) else None
    )


def _branches(term: Any) -> Step | None:
    """GaitGL's global and local convolutions."""
    match term:
        case ("add", first, second):
            axis = None
        case ("cat", (first, second), 3):
            axis = 3
        case ("leaky_relu", ("cat", (first, second), 3), slope):
            return _branches(("cat", (("leaky_relu", first, slope), ("leaky_relu", second, slope)), 3))
        case _:
            return None
    steps = tuple(step for branch in (first, second) if (step := _series(branch)))
    return Branches(steps, axis) if len(steps) == 2 else None


def _pyramid(term: Any) -> Step | None:
    match term:
        case ("cat", levels, 2):
            means = [replace(mean, is_joined=mean.rank == 3) for level in levels if (mean := _power_mean(level))]
            return Branches(tuple(means), 2) if len(means) == len(levels) else None
    return _power_mean(term)


def _power_mean(term: Any) -> PowerMean | None:
    match term:
        case ("squeeze", inner, axis) if (mean := _power_mean(inner)) and axis == mean.rank - 1:
            return replace(mean, rank=axis) if axis == 3 or (axis == 2 and mean.bins == 1) else None
        case ("pow", ("average", summands, window), root):
            powers, attention = _without_attention(summands)
        case _:
            return None
    match powers:
        case ("pow", ("clamp", binned, float(eps), None), ("parameter", p, _) as power) if root == ("div", 1, power):
            pass
        case ("pow", ("clamp", binned, float(eps), None), int(p) | float(p)) if p > 0 and root == 1 / p:
            pass
        case _:
            return None
    window = tuple(WHOLE if extent == ("size", binned, axis) else extent for axis, extent in enumerate(window, 2))
    match binned, window:
        case ("input",), (1, "whole"):
            bins = None
        case ("input",), ("whole", "whole") if attention is None:
            bins = 1
        case ("view", ("input",), (("size", ("input",), 0), ("size", ("input",), 1), int(bins), -1)), (1, "whole") if (
            bins > 0
        ):
            pass
        case _:
            return None
    return PowerMean(p, eps, attention, bins, rank=4) if eps > 0 else None


def _without_attention(term: Any) -> tuple[Any, tuple[str, ...] | None]:
    """`term` without its factor `softmax_w(1x1 convolution of the input)`, and that convolution's weight."""
    if term[0] == "mul":
        for rest, factor in (term[1:], term[:0:-1]):
            match factor:
                case (
                    "softmax",
                    ("conv2d", ("input",), ("parameter", weight, (1, _, 1, 1)), None, (1, 1), (0, 0), 1),
                    3,
                ):
                    return rest, weight
    return term, None
