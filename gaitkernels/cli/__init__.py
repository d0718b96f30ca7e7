"""The `gaitkernels` command.

Each command is a module here with `add_arguments(parser)` and `run(arguments)`, and only the chosen one is imported.
`run` returns a dataclass, which is printed as text or, with `--json`, as JSON.
"""

import argparse
import io
import json
import sys
import warnings
from collections.abc import Sequence
from dataclasses import asdict
from importlib import import_module
from typing import NoReturn

from gaitkernels import __version__
from gaitkernels.ops.dispatch import KernelsUnusedWarning
from gaitkernels.support.names import nearest
from gaitkernels.support.text import is_speaker, printable

COMMANDS = {
    "doctor": "Show versions, which path each operator takes and why, and check its results",
    "tune": "Time the kernels' launch settings on this GPU, and store the fastest",
    "prepare": "Align a tree of silhouette images into a prepared folder",
    "train": "Train GaitFM or Gait-ViT",
    "evaluate": "Rank-1 tables by view for GaitFM, or closed-set accuracy for Gait-ViT",
    "embed": "Write the embeddings of a folder of walks",
    "identify": "Rank who in a gallery each walk resembles",
    "gei": "Write gait energy images, per walk or per gait cycle",
    "plot": "Draw WGeM's weights, a t-SNE of embeddings, or a walk's gait cycles",
    "export": "Write a model in standard operators, for ONNX or torch.export",
    "demo": "Run the whole workflow on synthetic walkers, with no data and no network",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # Without the usage, which for train would bury the message under every setting.
        self.exit(2, printable(f"{self.prog}: error: {message}\nSee `{self.prog} --help`.\n"))


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may be outside the terminal's encoding
    name, rest = _choose_command(sys.argv[1:] if argv is None else argv)
    command = import_module(f"{__name__}.{name}")
    parser = _Parser(f"gaitkernels {name}", description=COMMANDS[name], allow_abbrev=False)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    command.add_arguments(parser)
    _check_options(parser, rest)
    arguments = parser.parse_intermixed_args(rest)
    as_json = vars(arguments).pop("json")
    try:
        # A command's first lines say so already.
        with warnings.catch_warnings(action="ignore", category=KernelsUnusedWarning):
            result = command.run(arguments)
    except (ValueError, OSError, FloatingPointError, MemoryError) as error:
        cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else error
        print(printable(f"{parser.prog}: error: {cause}"), file=sys.stderr)
        return 1
    except KeyboardInterrupt as interrupt:
        print(printable(" ".join(["Interrupted.", *getattr(interrupt, "__notes__", [])])), file=sys.stderr)
        return 130
    if is_speaker():
        print(json.dumps(asdict(result), indent=2, default=str) if as_json else printable(str(result)))
    return 0


def _choose_command(argv: Sequence[str]) -> tuple[str, list[str]]:
    parser = _Parser(
        "gaitkernels",
        usage="%(prog)s COMMAND [options]",
        description="commands:\n" + "\n".join(f"  {name:10}{summary}" for name, summary in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument("command", nargs="?", help=argparse.SUPPRESS)
    name = parser.parse_args(argv[:1]).command
    if name in (None, "help"):
        parser.exit(2, parser.format_help())
    if name not in COMMANDS:
        parser.error(f"there is no command {name!r}. {nearest(name, COMMANDS)}")
    return name, list(argv[1:])


def _check_options(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    # argparse has no public list of them.
    options = [option for option in parser._option_string_actions if option.startswith("--")]
    for word in argv:
        if word.startswith("--") and (option := word.partition("=")[0]) not in (*options, "--"):
            parser.error(f"there is no option {option!r}. {nearest(option, options)}")
