from argparse import ArgumentParser, Namespace
from pathlib import Path

from gaitkernels.cli.arguments import add_device, positive
from gaitkernels.demo import STEPS, Demo, demo


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "out", nargs="?", type=Path, default="gaitkernels-demo", help="a new folder (default: %(default)s)"
    )
    parser.add_argument("--steps", type=positive, default=STEPS, help="training steps (default: %(default)s)")
    add_device(parser)


def run(arguments: Namespace) -> Demo:
    return demo(**vars(arguments))
