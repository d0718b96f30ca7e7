"""Making and saving a figure. matplotlib loads on first use, and needs no display."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from gaitkernels.atomic import replacing
from gaitkernels.support.files import check_new_file

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SUFFIXES = (".png", ".pdf", ".svg")


@dataclass(frozen=True)
class Picture:
    out: Path

    def __str__(self) -> str:
        return f"Wrote {self.out}"


def check_picture(out: str | Path, overwrite: bool) -> Path:
    if Path(out).suffix.lower() not in SUFFIXES:
        raise ValueError(f"A picture's name must end in one of {', '.join(SUFFIXES)}, got {out}")
    return check_new_file(out, overwrite)


@contextmanager
def figure_at(out: Path, width: float, height: float) -> Iterator["Figure"]:
    """A figure of that size in inches, saved to `out` when the block ends."""
    import matplotlib
    from matplotlib.figure import Figure

    # Labels are folder names, in which a $ is only a $.
    with matplotlib.rc_context({"text.parse_math": False, "text.usetex": False, "font.size": 9}):
        figure = Figure((width, height), dpi=130, layout="constrained")
        yield figure
        with replacing(out) as partial:
            figure.savefig(partial)
