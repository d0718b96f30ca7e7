from argparse import ArgumentParser, Namespace
from pathlib import Path

from gaitkernels.cli.arguments import add_data, add_overwrite, add_size
from gaitkernels.pictures.energy_images import EnergyImages, write_geis


def add_arguments(parser: ArgumentParser) -> None:
    add_data(parser)
    parser.add_argument("out", type=Path, help="a new folder for the PNG files")
    parser.add_argument("--per-cycle", action="store_true", help="one image for each gait cycle, not each walk")
    add_size(parser)
    add_overwrite(parser)


def run(arguments: Namespace) -> EnergyImages:
    return write_geis(**vars(arguments))
