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
# Every call lays the filters out afresh, so wide layers need larger patches: this many values for each of theirs.
VALUES_PER_CHANNEL_PAIR = 40
# oneDNN generates code for each new shape, so widths come in steps.
COLUMN_STEP = 2
ALL = slice(None)
Index = tuple[slice, ...]


class Patch(NamedTuple):
    """A region of the output, and the rows of its strip. Its indices address `[N, C, D, H, W]`."""

    clips: slice
    frames: slice
    rows: slice
    columns: slice
    strip: slice

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(span.stop - span.start for span in self[:4])

    @property
    def halo(self) -> int:
        """Rows read above and below. A whole strip needs none, since the convolution pads it."""
        return int(self.rows != self.strip)

    def pooled(self, window: int) -> Index:
        return self.clips, ALL, slice(self.frames.start // window, self.frames.stop // window), self.rows, self.columns

    def source(self, frames: int, halo: int) -> tuple[Index, Index]:
        """What the patch reads of clips of `frames` frames, and where that lies among its surrounding zeros."""
        first, top = self.frames.start - 1, self.rows.start - halo
        times = slice(max(first, 0), min(self.frames.stop + 1, frames))
        rows = slice(max(top, self.strip.start), min(self.rows.stop + halo, self.strip.stop))
        within = ALL, ALL, slice(times.start - first, times.stop - first), slice(rows.start - top, rows.stop - top)
        return (self.clips, ALL, times, rows, self.columns), within


def find_occupied(x: Tensor, out: Tensor) -> None:
    """`[N, 1, D, H, W]`: whether any channel is non-zero or NaN. This is faster than `any`."""
    # With no background, one channel settles it.
    if not out.copy_(x[:, :1]).numpy().all():
        torch.logical_or(x.amax(1, keepdim=True), x.amin(1, keepdim=True), out=out)


def _split(start: int, stop: int, most: int, multiple: int = 1) -> list[slice]:
    """Near-equal ranges of about `most` or fewer."""
    size = cdiv(cdiv(stop - start, cdiv(stop - start, max(most, 1))), multiple) * multiple
    return [slice(*ends) for ends in pairwise([*range(start, stop, size), stop])]


def patches(occupied: np.ndarray, strips: list[slice], channels: int, tile: int, window: int) -> Iterator[Patch]:
    """Patches of whole pooling windows, covering every output of `strips` that an occupied input reaches."""
    clips, _, frames, _, width = occupied.shape
    least = max(MIN_VALUES, VALUES_PER_CHANNEL_PAIR * channels**2)
    most = max(MAX_VALUES, 2 * least)
    bands = [(strip, rows) for strip in strips for rows in _split(strip.start, strip.stop, BAND_ROWS)]
    for strip, rows in bands:
        frame_values = (rows.stop - rows.start) * width * channels
        for group in _split(0, clips, cdiv(least, frames * frame_values)):
            for times in _split(0, frames // window * window, most // frame_values, tile * window):
                patch = Patch(group, times, rows, ALL, strip)
                columns = np.flatnonzero(occupied[patch.source(frames, halo=1)[0]].any((0, 1, 2, 3)))
                if len(columns):
                    left, right = max(int(columns[0]) - 1, 0), min(int(columns[-1]) + 2, width)
                    size = min(cdiv(right - left, COLUMN_STEP) * COLUMN_STEP, width)
                    left = min(left, width - size)
                    yield patch._replace(columns=slice(left, left + size))


def reached(occupied: np.ndarray, patch: Patch) -> np.ndarray:
    """Which of a patch's outputs have anything but zeros in their 3x3x3 neighbourhood."""
    source, within = patch.source(occupied.shape[2], halo=1)
    clips, frames, height, width = patch.shape
    near = np.zeros((clips, 1, frames + 2, height + 2, width + 2), bool)
    near[*within, 1:-1] = occupied[source]
    near = near[:, :, :-2] | near[:, :, 1:-1] | near[:, :, 2:]
    near = near[..., :-2, :] | near[..., 1:-1, :] | near[..., 2:, :]
    return near[..., :-2] | near[..., 1:-1] | near[..., 2:]
