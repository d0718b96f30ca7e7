"""One walk of one person, and reading many of them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gaitkernels.data.dropped import Dropped, UnusableError
from gaitkernels.data.frames import Frames
from gaitkernels.support.text import progress
from gaitkernels.support.threads import map_ahead, usable_cores


def is_clutter(name: str) -> bool:
    """Whether a file or folder was left by an operating system or an archiver."""
    return name.startswith(".") or name == "__MACOSX"


@dataclass(frozen=True, slots=True)
class Label:
    """Who walked, under which condition, seen from where. Layouts without one leave it empty."""

    subject: str
    condition: str
    view: str

    @property
    def name(self) -> str:
        return "/".join(filter(None, (self.subject, self.condition, self.view)))


@dataclass(frozen=True, slots=True)
class Walk(Label, ABC):
    """A labelled walk on disk. It holds no pixels, so a list of walks is cheap to copy."""

    path: str

    @abstractmethod
    def read(self, dropped: Dropped) -> Frames:
        """The usable frames. Notes the others in `dropped`; raises if there is none."""

    @property
    def frames(self) -> Frames:
        """Aligned uint8 `[T, H, W]`, read from disk at each use."""
        try:
            return self.read(Dropped())
        except UnusableError as reason:
            raise UnusableError(f"{self.path}: {reason}") from reason


def read_walks(
    walks: Sequence[Walk], dropped: Dropped, description: str | None, workers: int | None = None
) -> Iterator[tuple[Walk, Frames]]:
    """Each usable walk with its frames, in order, read in parallel. Raises if there is none.

    With a `description`, it shows its progress.
    """

    def read(walk: Walk) -> tuple[Walk, Frames] | None:
        try:
            return walk, walk.read(dropped)
        except UnusableError as reason:
            dropped.add(reason, walk.path)
            return None

    results = map_ahead(read, walks, usable_cores() if workers is None else workers)
    usable = filter(None, progress(results, description, total=len(walks), unit="walk") if description else results)
    first = next(usable, None)
    if first is None:
        raise ValueError(dropped.after("None of the walks can be used."))
    yield first
    yield from usable
