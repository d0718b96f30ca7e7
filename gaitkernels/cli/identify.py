from argparse import ArgumentParser, Namespace
from pathlib import Path

from gaitkernels.cli.arguments import add_model, positive
from gaitkernels.evaluation.identification import Identified, identify


def add_arguments(parser: ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("gallery", type=Path, help="the known walks: a folder, or a file from embed")
    parser.add_argument("walks", type=Path, help="a folder with one walk or many")
    parser.add_argument("--top", type=positive, default=5, help="subjects to list for each walk (default: 5)")


def run(arguments: Namespace) -> Identified:
    return identify(**vars(arguments))
