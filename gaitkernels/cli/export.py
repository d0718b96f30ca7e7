from argparse import ArgumentParser, Namespace
from pathlib import Path

from gaitkernels.cli.arguments import add_checkpoint, add_overwrite
from gaitkernels.evaluation.recognizer import Recognizer
from gaitkernels.integrations.export import Exported, export


def add_arguments(parser: ArgumentParser) -> None:
    add_checkpoint(parser)
    parser.add_argument("out", type=Path, help="the .onnx file to write, or a .pt2 file for torch.export.load")
    add_overwrite(parser)


def run(arguments: Namespace) -> Exported:
    recognizer = Recognizer.open(arguments.checkpoint, "cpu")
    return export(recognizer.model, arguments.out, width=recognizer.crop, overwrite=arguments.overwrite)
