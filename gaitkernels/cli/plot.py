from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from gaitkernels.cli.arguments import add_device, add_overwrite, positive
from gaitkernels.pictures import plot_attention, plot_cycles, plot_tsne
from gaitkernels.pictures.figures import Picture


class Kind(NamedTuple):
    draw: Callable[..., Picture]
    inputs: list[str]
    options: set[str]


KINDS = {
    "attention": Kind(plot_attention, ["CHECKPOINT", "DATA"], {"walk", "device"}),
    "cycles": Kind(plot_cycles, ["DATA"], {"walk"}),
    "tsne": Kind(plot_tsne, ["EMBEDDINGS"], {"subjects"}),
}


def add_arguments(parser: ArgumentParser) -> None:
    forms = (f"%(prog)s {name} {' '.join(kind.inputs)} OUT [options]" for name, kind in KINDS.items())
    parser.usage = "\n       ".join(forms)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("inputs", nargs="+", type=Path, help="as above; EMBEDDINGS is a file from embed")
    parser.add_argument("out", type=Path, help="the .png, .pdf or .svg file to write")
    parser.add_argument(
        "--walk", default=SUPPRESS, help="for attention and cycles, such as 001/nm-01/090 (default: the first)"
    )
    parser.add_argument("--subjects", type=positive, default=SUPPRESS, help="for tsne, how many to draw (default: 20)")
    add_device(parser)
    add_overwrite(parser)


def run(arguments: Namespace) -> Picture:
    options = vars(arguments)
    name, inputs, out, device = (options.pop(key) for key in ("kind", "inputs", "out", "device"))
    kind = KINDS[name]
    if len(inputs) != len(kind.inputs):
        raise ValueError(f"plot {name} takes {' '.join(kind.inputs)} OUT, got {len(inputs) + 1} paths.")
    if unused := options.keys() - kind.options - {"overwrite"}:
        raise ValueError(f"plot {name} takes no --{min(unused)}.")
    if "device" in kind.options:
        options["device"] = device
    return kind.draw(*inputs, out, **options)
