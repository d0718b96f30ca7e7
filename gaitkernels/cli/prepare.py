from argparse import ArgumentParser, Namespace
from pathlib import Path

from gaitkernels.cli.arguments import add_overwrite, add_size, positive
from gaitkernels.data.layouts import LAYOUTS
from gaitkernels.data.preparation import Prepared, prepare


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("raw", type=Path, help="a tree of silhouette images, or of OpenGait's .pkl files")
    parser.add_argument("out", type=Path, help="a new folder")
    add_size(parser)
    parser.add_argument("--layout", help=f"one of {', '.join(LAYOUTS)} (default: found from the paths)")
    parser.add_argument("--workers", type=positive, help="threads (default: one for each core)")
    add_overwrite(parser)


def run(arguments: Namespace) -> Prepared:
    return prepare(**vars(arguments))
