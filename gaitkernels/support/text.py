"""Text for the terminal: tables and progress bars."""

import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any


def printable(text: str) -> str:
    """`text` with control characters escaped, so that a file name cannot steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def table(rows: Sequence[Sequence[str]]) -> str:
    """Rows as columns of text: the first flush left, the others flush right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join("  ".join([label.ljust(first), *map(str.rjust, cells, widths)]) for label, *cells in rows)


def is_speaker() -> bool:
    """Of torchrun's processes only the first prints, since the others would repeat it."""
    return os.environ.get("RANK", "0") == "0"


def say(text: str) -> None:
    """On standard error, which leaves standard output to the result."""
    if is_speaker():
        print(printable(text), file=sys.stderr, flush=True)


def progress(items: Iterable[Any] | None, description: str, **options: Any) -> Any:
    """A tqdm bar on standard error, for work that lasts. A log file gets two lines a minute."""
    from tqdm import tqdm

    seconds = 0.5 if sys.stderr.isatty() else 30
    timing = {"delay": seconds, "mininterval": seconds, "maxinterval": 2 * seconds}
    return tqdm(items, desc=description, leave=False, disable=not is_speaker(), **timing | options)


def percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"
