from argparse import ArgumentParser, Namespace
from pathlib import Path

from gaitkernels.cli.arguments import add_device, add_overwrite, positive
from gaitkernels.pictures import plot_attention, plot_cycles, plot_tsne
from gaitkernels.pictures.figures import Picture

INPUTS = {"attention": ["CHECKPOINT", "DATA"], "cycles": ["DATA"], "tsne": ["EMBEDDINGS"]}


def add_arguments(parser: ArgumentParser) -> None:
    forms = (f"%(prog)s {kind} {' '.join(inputs)} OUT [options]" for kind, inputs in INPUTS.items())
    parser.usage = "\n       ".join(forms)
    parser.add_argument("kind", choices=INPUTS)
    parser.add_argument("inputs", nargs="+", type=Path, help="as above; EMBEDDINGS is a file from embed")
    parser.add_argument("out", type=Path, help="the .png, .pdf or .svg file to write")
    parser.add_argument("--walk", help="for attention and cycles, such as 001/nm-01/090 (default: the first)")
    parser.add_argument("--subjects", type=positive, default=20, help="for tsne, how many to draw (default: 20)")
    add_device(parser)
    add_overwrite(parser)


def run(arguments: Namespace) -> Picture:
    kind, paths, overwrite = arguments.kind, [*arguments.inputs, arguments.out], arguments.overwrite
    if len(arguments.inputs) != len(INPUTS[kind]):
        raise ValueError(f"plot {kind} takes {' '.join(INPUTS[kind])} OUT, got {len(paths)} paths.")
    if kind == "attention":
        return plot_attention(*paths, walk=arguments.walk, device=arguments.device, overwrite=overwrite)
    if kind == "cycles":
        return plot_cycles(*paths, walk=arguments.walk, overwrite=overwrite)
    return plot_tsne(*paths, subjects=arguments.subjects, overwrite=overwrite)
