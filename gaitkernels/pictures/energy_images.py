"""Gait energy images as PNG files."""

from dataclasses import dataclass
from pathlib import Path

import torch

from gaitkernels import functional
from gaitkernels.data import open_dataset
from gaitkernels.data.alignment import DEFAULT_SIZE
from gaitkernels.data.cycles import cycle_ranges
from gaitkernels.data.dropped import Dropped
from gaitkernels.data.images import write_png
from gaitkernels.data.walk import read_walks
from gaitkernels.support.devices import announce
from gaitkernels.support.files import check_new_folder


@dataclass(frozen=True)
class EnergyImages:
    """What `write_geis` wrote."""

    out: Path
    walks: int
    images: int
    dropped: Dropped

    def __str__(self) -> str:
        return self.dropped.after(f"Wrote {self.images:,} gait energy images of {self.walks:,} walks to {self.out}")


def write_geis(
    data: str | Path, out: str | Path, *, per_cycle: bool = False, size: int | None = None, overwrite: bool = False
) -> EnergyImages:
    """Write `out/<subject>/<condition>/<view>/gei.png` for each walk, or `<first>-<last>-gei.png` for each cycle.

    Images are aligned to `size`, by default 64. Walks that are already aligned must have that size, if it is given.
    """
    out, dropped = check_new_folder(out, overwrite), Dropped()
    announce(torch.device("cpu"), torch.float32, "GEI", automatic=False)
    walks = images = 0
    found = open_dataset(data, size=DEFAULT_SIZE if size is None else size, dropped=dropped)
    for walk, frames in read_walks(found, dropped, "Averaging"):
        if size not in (None, frames.shape[1]):
            raise ValueError(f"{data} is already aligned to {frames.shape[1]} pixels; --size {size} needs the images.")
        folder = out / walk.name
        if ".." in Path(walk.name).parts or not folder.is_relative_to(out):
            raise ValueError(f"The walk {walk.name!r} would be written outside {out}.")
        ranges = cycle_ranges(frames) if per_cycle else [[0, len(frames)]]
        for (start, stop), image in zip(ranges, functional.gei(torch.tensor(frames), ranges)):
            name = f"{start:04}-{stop - 1:04}-gei.png" if per_cycle else "gei.png"
            write_png(folder / name, (255 * image).round().byte().numpy())
        walks, images = walks + 1, images + len(ranges)
    return EnergyImages(out, walks, images, dropped)
