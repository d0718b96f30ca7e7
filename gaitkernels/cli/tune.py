from argparse import ArgumentParser, Namespace
from pathlib import Path

from gaitkernels.cli.arguments import add_device, add_precision, positive
from gaitkernels.tuner import Tuned, tune
from gaitkernels.tuner.launches import SECONDS


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "model", nargs="?", default="casia-b", help="casia-b (the default), ou-mvlp, a run's folder or a checkpoint"
    )
    parser.add_argument("--silhouettes", type=Path, metavar="DATA", help="use real frames instead of synthetic walkers")
    parser.add_argument(
        "--seconds",
        type=positive,
        default=SECONDS,
        help="start no trial after this long (default: %(default)s)",
    )
    add_device(parser)
    add_precision(parser)


def run(arguments: Namespace) -> Tuned:
    return tune(**vars(arguments))
