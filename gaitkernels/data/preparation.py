"""Aligning a data set once, into a prepared folder."""

from dataclasses import dataclass
from pathlib import Path

from gaitkernels.data.alignment import DEFAULT_SIZE, check_size
from gaitkernels.data.dropped import Dropped
from gaitkernels.data.layouts import find_walks
from gaitkernels.data.store import check_destination, is_store, read_store, write_store
from gaitkernels.data.walk import read_walks
from gaitkernels.support.names import distinct


@dataclass(frozen=True)
class Prepared:
    """What `prepare` kept and dropped."""

    out: Path
    layout: str
    subjects: int
    walks: int
    frames: int
    size: tuple[int, int]
    views: list[str]
    dropped: Dropped

    def __str__(self) -> str:
        return self.dropped.after(
            f"Prepared {self.frames:,} frames of {self.size[0]} x {self.size[1]} in {self.out}\n"
            f"Layout: {self.layout}. Subjects: {self.subjects:,}. Walks: {self.walks:,}. "
            f"Views: {' '.join(self.views) or 'one'}"
        )


def prepare(
    raw: str | Path,
    out: str | Path,
    *,
    size: int = DEFAULT_SIZE,
    layout: str | None = None,
    workers: int | None = None,
    overwrite: bool = False,
) -> Prepared:
    """Align every walk under `raw` into the prepared folder `out`."""
    out = Path(out)
    check_size(size)
    if is_store(Path(raw)):
        raise ValueError(f"{raw} is already prepared; give it to the other commands as it is.")
    check_destination(out, overwrite)
    dropped = Dropped()
    found, layout = find_walks(Path(raw), dropped, size, layout)
    write_store(out, read_walks(found, dropped, "Aligning", workers), overwrite=overwrite)
    walks = read_store(out)
    return Prepared(
        out,
        layout,
        subjects=len({walk.subject for walk in walks}),
        walks=len(walks),
        frames=sum(walk.shape[0] for walk in walks),
        size=walks[0].shape[1:],
        views=distinct(walk.view for walk in walks if walk.view),
        dropped=dropped,
    )
