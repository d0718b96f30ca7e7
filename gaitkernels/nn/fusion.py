"""Reading a `Stack`'s layers as a chain that the kernels can fuse."""

from collections.abc import Iterable

from torch import nn

from gaitkernels import reference
from gaitkernels.nn.operators import FPSL, LMA, FrameMax
from gaitkernels.ops.chain import Chain, Link
from gaitkernels.ops.fpsl.layer import MAX_POOL, MAX_WINDOW
from gaitkernels.ops.fpsl.paths import geometry_obstacle


def _is_plain(layer: nn.Module, kind: type[nn.Module]) -> bool:
    """Whether leaving out the call to `layer` would go unnoticed: it has that class's forward, and no hooks."""
    if type(layer).forward is not kind.forward or "forward" in layer.__dict__:
        return False
    return not (layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks or layer._backward_pre_hooks)


def _flatten(layers: Iterable[nn.Module], stack: type[nn.Module]) -> list[nn.Module]:
    flat = []
    for layer in layers:
        nested = isinstance(layer, nn.Sequential) and (_is_plain(layer, stack) or _is_plain(layer, nn.Sequential))
        flat += _flatten(layer, stack) if nested else [layer]  # type: ignore[arg-type]
    return flat


def _absorb(link: Link, layer: nn.Module) -> Link | None:
    """`link` followed by a pooling layer, if one kernel can do both."""
    if link.collapse:
        return None
    if _is_plain(layer, FrameMax):
        return link._replace(collapse=True)
    if link.pool > 1 or not link.keeps_order:
        return None
    if isinstance(layer, LMA) and _is_plain(layer, LMA) and link.window == 1 and layer.window <= MAX_WINDOW:
        return link._replace(window=layer.window)
    if isinstance(layer, reference.SpatialPool) and _is_plain(layer, reference.SpatialPool) and layer.size <= MAX_POOL:
        return link._replace(pool=layer.size)
    return None


def as_chain(layers: Iterable[nn.Module], stack: type[nn.Module]) -> Chain | None:
    """The layers as a chain, or None if any of them does not fit. Nested layers of class `stack` are opened."""
    flat = _flatten(layers, stack)
    links: list[Link] = []
    for i, layer in enumerate(flat):
        is_open = not (links and links[-1].collapse)
        if is_open and isinstance(layer, FPSL) and _is_plain(layer, FPSL):
            weight = layer.weight
            if geometry_obstacle(weight.shape[3:], layer.stride, layer.padding):
                return None
            links.append(Link(weight, layer.bias, layer.parts, layer.negative_slope, layer.algorithm))
        elif is_open and isinstance(layer, reference.Branches) and _is_plain(layer, reference.Branches):
            # A maximum over frames is the same before the join as after it.
            after = flat[i + 1 :]
            if not all(_is_plain(later, FrameMax) for later in after):
                return None
            chains = [as_chain([branch, *after], stack) for branch in layer]
            branches = [chain for chain in chains if chain is not None]
            return Chain(links, branches) if 0 < len(branches) == len(layer) else None
        elif links and (absorbed := _absorb(links[-1], layer)) is not None:
            links[-1] = absorbed
        else:
            return None
    return Chain(links, []) if links else None
