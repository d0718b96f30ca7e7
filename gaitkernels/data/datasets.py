"""Opening a data set in any of its forms, and picking walks from it."""

from pathlib import Path

import numpy as np

from gaitkernels.data.alignment import DEFAULT_SIZE, check_size
from gaitkernels.data.dropped import Dropped
from gaitkernels.data.frames import Frames, fit_width, model_width, random_window
from gaitkernels.data.layouts import find_walks
from gaitkernels.data.store import is_store, read_store
from gaitkernels.data.walk import Walk, read_walks
from gaitkernels.support.names import nearest


def open_dataset(path: str | Path, *, size: int = DEFAULT_SIZE, dropped: Dropped | None = None) -> list[Walk]:
    """The walks in a prepared folder, an OpenGait tree or a tree of images.

    Each has `subject`, `condition`, `view` and uint8 `frames`, which are read when used.
    Images are aligned to `size`. Folders that hold no walk are noted in `dropped`.
    """
    check_size(size)
    if is_store(Path(path)):
        return list(read_store(Path(path)))
    return find_walks(Path(path), Dropped() if dropped is None else dropped, size)[0]


def sample_clips(path: str | Path, count: int, frames: int, seed: int = 0) -> Frames:
    """Random training clips from a data set, as uint8 `[count, frames, 64, 44]`."""
    walks = open_dataset(path)
    rng = np.random.default_rng(seed)
    chosen = [walks[i] for i in rng.choice(len(walks), count, replace=count > len(walks))]
    clips = [
        fit_width(random_window(walk, frames, rng.random()), model_width(walk.shape[1])).copy()
        for _, walk in read_walks(chosen, Dropped(), None)
    ]
    # Clips stand in again for walks that turned out to be unusable.
    return np.stack([clips[index % len(clips)] for index in range(count)])


def find_walk(walks: list[Walk], name: str | None) -> Walk:
    """The walk called `name`, such as "001/nm-01/090", or else the first."""
    by_name = {walk.name: walk for walk in walks}
    if name is not None and name not in by_name:
        raise ValueError(f"There is no walk {name!r}. {nearest(name, by_name)}")
    return walks[0] if name is None else by_name[name]
