from argparse import ArgumentParser, Namespace
from pathlib import Path

from gaitkernels.cli.arguments import add_data, add_model, add_overwrite
from gaitkernels.evaluation.embeddings import Embedded, embed


def add_arguments(parser: ArgumentParser) -> None:
    add_model(parser)
    add_data(parser)
    parser.add_argument("out", type=Path, help="the .safetensors file to write")
    add_overwrite(parser)


def run(arguments: Namespace) -> Embedded:
    return embed(**vars(arguments))
