"""Ordering names, and offering the right one for a slip."""

import re
from collections.abc import Iterable
from difflib import SequenceMatcher

_DIGITS = re.compile(r"(\d+)")
# Likeness runs from 0 to 1. Names this close to the best are as likely to be meant.
MIN_LIKENESS, TIE = 0.5, 0.1
NEAREST_SHOWN, CHOICES_SHOWN = 3, 6


def natural_key(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts `2.png` before `10.png`."""
    pieces = _DIGITS.split(name.casefold())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], name


def distinct(names: Iterable[str]) -> list[str]:
    """Each name once, in natural order."""
    return sorted(set(names), key=natural_key)


def nearest(name: str, valid: Iterable[str]) -> str:
    """A sentence that offers the valid names most like `name`, or the first few if none is like it."""
    typed = name.casefold().lstrip("-")
    likeness = {other: SequenceMatcher(None, other.casefold().lstrip("-"), typed).ratio() for other in valid}
    if (best := max(likeness.values())) < MIN_LIKENESS:
        more = f" and {len(likeness) - CHOICES_SHOWN:,} more" if len(likeness) > CHOICES_SHOWN else ""
        return f"The choices are {', '.join(map(repr, list(likeness)[:CHOICES_SHOWN]))}{more}."
    close = sorted((other for other in likeness if likeness[other] > best - TIE), key=lambda other: -likeness[other])
    return f"The nearest is {' or '.join(map(repr, close[:NEAREST_SHOWN]))}."
