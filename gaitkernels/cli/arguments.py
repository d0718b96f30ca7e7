"""Arguments that several commands take."""

from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError
from pathlib import Path

from gaitkernels.data.alignment import DEFAULT_SIZE
from gaitkernels.support.devices import PRECISIONS


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"must be a whole number of at least 1, got {text!r}")
    return int(text)


def items(words: list[str]) -> list[str]:
    """A list that was typed with spaces, commas or both."""
    return [item.strip() for word in words for item in word.split(",") if item.strip()]


def add_data(parser: ArgumentParser) -> None:
    parser.add_argument("data", type=Path, help="a prepared folder, an OpenGait tree or a tree of images")


def add_device(parser: ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", help="cpu, cuda or cuda:N (default: a GPU if there is one)")


def add_checkpoint(parser: ArgumentParser) -> None:
    parser.add_argument("checkpoint", type=Path, help="a run's folder, a checkpoint, or one of the GaitFM authors'")


def add_model(parser: ArgumentParser) -> None:
    add_checkpoint(parser)
    add_device(parser)
    add_precision(parser)


def add_precision(parser: ArgumentParser) -> None:
    parser.add_argument("--precision", default="auto", choices=PRECISIONS, help="auto is float16 on a GPU")


def add_size(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--size", type=positive, default=SUPPRESS, help=f"the height to align images to (default: {DEFAULT_SIZE})"
    )


def add_overwrite(parser: ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace the output if it exists")
