"""Our models in standard operators, with any batch size and clip length, for `torch.export` and ONNX."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from importlib.util import find_spec
from os import PathLike
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram
from torch.fx.experimental import _config as shapes_config

from gaitkernels import reference
from gaitkernels.atomic import replacing
from gaitkernels.models import GaitViT
from gaitkernels.reference.checks import check_choice, check_count
from gaitkernels.support.files import check_new_file

_EXAMPLE_SIZES = {"batch": 2, "frames": 30}
_OPSET = 18

Model = reference.GaitFM | GaitViT


@dataclass
class Exported:
    path: Path
    input: str
    shape: list[int | str]
    outputs: list[str]

    def __str__(self) -> str:
        shape = ", ".join(map(str, self.shape))
        return f"Wrote {self.path}: {self.input} [{shape}], float32 in 0-1, to {' and '.join(self.outputs)}."


class _UnfoldedLMA(reference.LMA):
    """torch 2.11 ties a trace of `max_pool3d` to the example's number of leftover frames."""

    def forward(self, x: Tensor) -> Tensor:
        return x.unfold(2, self.window, self.window).amax(-1)


class _AnyLength(nn.Module):
    """GaitFM repeats a short clip in a Python branch, which a trace would lose. This always repeats, mostly once."""

    def __init__(self, model: reference.GaitFM) -> None:
        super().__init__()
        self.model = model

    def forward(self, clips: Tensor) -> tuple[Tensor, Tensor]:
        frames, window = clips.size(1), self.model.config.window
        return self.model(clips.repeat(1, (window + frames - 1) // frames, 1, 1))


def _input_shape(model: Model, width: int) -> list[int | str]:
    check_count("width", width)
    if isinstance(model, GaitViT):
        return ["batch", 1, model.config["size"], model.config["size"]]
    if isinstance(model, reference.GaitFM):
        return ["batch", "frames", model.config.height, width]
    raise TypeError(f"model must be a GaitFM or a GaitViT, got {type(model).__name__}")


def _plain_copy(model: Model) -> nn.Module:
    if isinstance(model, GaitViT):
        return deepcopy(model)
    # Building a model draws its initial weights.
    with torch.random.fork_rng([]):
        plain = reference.GaitFM.from_checkpoint(model.to_checkpoint())
    for name, layer in list(plain.named_modules()):
        if isinstance(layer, reference.LMA):
            plain.set_submodule(name, _UnfoldedLMA(layer.window))
    return _AnyLength(plain)


def exported_program(model: Model, width: int = 44) -> ExportedProgram:
    """A float32 copy of `model` on the CPU, in eval mode, that runs without gaitkernels. `width` is that of clips."""
    shape = _input_shape(model, width)
    example = torch.zeros([_EXAMPLE_SIZES[size] if isinstance(size, str) else size for size in shape])
    dynamic = {axis: Dim.DYNAMIC for axis, size in enumerate(shape) if isinstance(size, str)}
    plain = _plain_copy(model).to("cpu", torch.float32).eval()
    # By default a trace assumes that no dynamic size is 1, which rules out clips that LMA pools into one frame.
    with shapes_config.patch(backed_size_oblivious=isinstance(plain, _AnyLength)):  # type: ignore[attr-defined]
        program = torch.export.export(plain, (example,), dynamic_shapes=(dynamic,), strict=isinstance(plain, GaitViT))
    # A file that gets shared should not hold the paths of the machine that wrote it.
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    return program


def export(model: Model, path: str | PathLike[str], *, width: int = 44, overwrite: bool = False) -> Exported:
    """Write `model` to an `.onnx` file, or to a `.pt2` file for `torch.export.load`."""
    path = check_new_file(Path(path), overwrite)
    check_choice("the output's suffix", path.suffix, (".onnx", ".pt2"))
    if path.suffix == ".onnx" and find_spec("onnxscript") is None:
        raise ValueError("writing ONNX needs gaitkernels' `export` extra: pip install onnx onnxscript")
    program, shape = exported_program(model, width), _input_shape(model, width)
    name, outputs = ("images", ["logits"]) if isinstance(model, GaitViT) else ("clips", ["embeddings", "logits"])
    with replacing(path) as partial:
        if path.suffix == ".pt2":
            torch.export.save(program, partial)
        else:
            axes = {axis: size for axis, size in enumerate(shape) if isinstance(size, str)}
            with _quiet_onnx_exporter():
                torch.onnx.export(
                    program, f=partial, input_names=[name], output_names=outputs, dynamic_shapes=(axes,),
                    opset_version=_OPSET, external_data=False, verbose=False,
                )  # fmt: skip
    return Exported(path, name, shape, outputs)


@contextmanager
def _quiet_onnx_exporter() -> Iterator[None]:
    """It warns of each torchvision operator that it cannot offer, though no model here has one."""
    logger = logging.getLogger("torch.onnx._internal.exporter._registration")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled
