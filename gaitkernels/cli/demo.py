from argparse import ArgumentParser, Namespace
from pathlib import Path

from gaitkernels.cli.arguments import add_device, positive
from gaitkernels.demo import OUT, STEPS, Demo, demo


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("out", nargs="?", type=Path, default=OUT, help=f"a new folder (default: {OUT})")
    parser.add_argument("--steps", type=positive, default=STEPS, help="training steps (default: %(default)s)")
    add_device(parser)


def run(arguments: Namespace) -> Demo:
    return demo(**vars(arguments))
