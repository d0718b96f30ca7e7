"""Text for people: tables, progress bars, and names in errors."""

import difflib
import os
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

_DIGITS = re.compile(r"(\d+)")


def natural_key(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts `2.png` before `10.png`."""
    pieces = _DIGITS.split(name.casefold())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], name


def distinct(names: Iterable[str]) -> list[str]:
    """Each name once, in natural order."""
    return sorted(set(names), key=natural_key)


def nearest(name: str, valid: Iterable[str]) -> str:
    """A sentence that offers the valid name most like `name`."""
    matches = difflib.get_close_matches(name, list(valid), n=1, cutoff=0)
    return f"The nearest is {matches[0]!r}." if matches else ""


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


def progress(items: Iterable[Any] | None, description: str, **options: Any) -> Any:
    """A tqdm bar on standard error, for work that lasts. A log file gets two lines a minute."""
    from tqdm import tqdm

    seconds = 0.5 if sys.stderr.isatty() else 30
    timing = {"delay": seconds, "mininterval": seconds, "maxinterval": 2 * seconds}
    return tqdm(items, desc=description, leave=False, disable=not is_speaker(), **timing, **options)


def percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"
