"""Cutting a batch into patches that fit a CPU's cache and leave out the background."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gaitkernels.ops.tensors import cdiv

BAND_ROWS = 16
# Values in one patch's frames: enough to keep oneDNN efficient, and few enough to stay in cache.
MIN_VALUES, MAX_VALUES = 2**19, 2**21
# oneDNN generates code for each new shape, so widths come in steps.
COLUMN_STEP = 2


class Patch(NamedTuple):
    """A region of the output, and the rows of its strip. `index` addresses a `[N, D, H, W, ...]` tensor."""

    clips: slice
    frames: slice
    rows: slice
    columns: slice
    strip: slice

    @property
    def index(self) -> tuple[slice, ...]:
        return self[:4]

    @property
    def halo(self) -> int:
        """Rows read above and below. A whole strip needs none, since the convolution pads it."""
        return int(self.rows != self.strip)

    def source(self, frames: int) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
        """What the patch reads of clips of `frames` frames, and where that lies in its zero-padded window."""
        first, top = self.frames.start - 1, self.rows.start - self.halo
        times = slice(max(first, 0), min(self.frames.stop + 1, frames))
        rows = slice(max(top, self.strip.start), min(self.rows.stop + self.halo, self.strip.stop))
        within = (slice(None), slice(times.start - first, times.stop - first), slice(rows.start - top, rows.stop - top))
        return (self.clips, times, rows, self.columns), within


def occupancy(x: Tensor) -> np.ndarray:
    """`[N, D, H, W]`: whether any channel of `[N, C, D, H, W]` is non-zero. Faster than `any`, and NaN counts."""
    return torch.logical_or(x.amax(1), x.amin(1)).numpy()


def _split(start: int, stop: int, most: int, multiple: int = 1) -> list[slice]:
    """Near-equal ranges of about `most` or fewer."""
    size = cdiv(cdiv(stop - start, cdiv(stop - start, max(most, 1))), multiple) * multiple
    return [slice(*ends) for ends in pairwise([*range(start, stop, size), stop])]


def patches(occupied: np.ndarray, strip: slice, channels: int, tile: int) -> Iterator[Patch]:
    """Patches that cover every output of one strip that an occupied input reaches."""
    clips, frames, _, width = occupied.shape
    for rows in _split(strip.start, strip.stop, BAND_ROWS):
        frame_values = (rows.stop - rows.start) * width * channels
        for group in _split(0, clips, cdiv(MIN_VALUES, frames * frame_values)):
            for times in _split(0, frames, MAX_VALUES // frame_values, tile):
                patch = Patch(group, times, rows, slice(0, width), strip)
                (columns,) = occupied[patch.source(frames)[0]].any((0, 1, 2)).nonzero()
                if len(columns):
                    left, right = max(int(columns[0]) - 1, 0), min(int(columns[-1]) + 2, width)
                    size = min(cdiv(right - left, COLUMN_STEP) * COLUMN_STEP, width)
                    left = min(left, width - size)
                    yield patch._replace(columns=slice(left, left + size))


def reached(occupied: np.ndarray, patch: Patch) -> np.ndarray:
    """Which of a patch's outputs have anything but zeros in their 3x3x3 neighbourhood."""
    source, (_, times, rows) = patch.source(occupied.shape[1])
    clips, frames, height, width = occupied[patch.index].shape
    near = np.zeros((clips, frames + 2, height + 2, width + 2), bool)
    near[:, times, rows.start + 1 - patch.halo : rows.stop + 1 - patch.halo, 1:-1] = occupied[source]
    near = near[:, :-2] | near[:, 1:-1] | near[:, 2:]
    near = near[:, :, :-2] | near[:, :, 1:-1] | near[:, :, 2:]
    return near[..., :-2] | near[..., 1:-1] | near[..., 2:]
