"""Winograd's transforms in PyTorch operators. Planes are folded into channels, for one grouped `conv2d`."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gaitkernels.ops.fpsl.winograd import F5
from gaitkernels.ops.tensors import cdiv


class Transforms(NamedTuple):
    """Between frames `[N, C, D, H, W]` and planes `[N * tiles, 7 * C, H, W]`, in one memory layout throughout.

    Frames are stored whole, one after another, so that a transform is a small matrix times long rows.
    """

    channels_last: bool

    def zero_frames(self, like: Tensor, clips: int, channels: int, frames: int, height: int, width: int) -> Tensor:
        frame = (height, width, channels) if self.channels_last else (channels, height, width)
        return self._as_frames(like.new_zeros(clips, frames, *frame))

    def input(self, padded: Tensor) -> Tensor:
        """`padded` has whole tiles, and one more frame on each side."""
        windows = self._stored(padded).unfold(1, F5.planes, F5.tile).movedim(-1, 2).flatten(0, 1)
        return self._fold(_mix(F5.input, windows))

    def input_grad(self, d_planes: Tensor, clips: int) -> Tensor:
        windows = _mix(F5.input.T, self._unfold(d_planes)).unflatten(0, (clips, -1))
        # Each window overlaps the next by two frames.
        padded = windows.new_zeros(clips, windows.size(1) + 1, F5.tile, *windows.shape[3:])
        padded[:, :-1] = windows[:, :, : F5.tile]
        padded[:, 1:, :2].add_(windows[:, :, F5.tile :])
        return self._as_frames(padded.flatten(1, 2))

    def output(self, planes: Tensor, clips: int) -> Tensor:
        tiles = _mix(F5.output, self._unfold(planes))
        return self._as_frames(tiles.view(clips, -1, *tiles.shape[2:]))

    def output_grad(self, d_frames: Tensor) -> Tensor:
        """`d_frames` has whole tiles."""
        return self._fold(_mix(F5.output.T, self._stored(d_frames).unflatten(1, (-1, F5.tile)).flatten(0, 1)))

    def filters(self, weight: Tensor) -> Tensor:
        """`[Co, Ci, 3, 3, 3]` to `[7 * Co, Ci, 3, 3]`."""
        planes = _mix(F5.weight, self._stored(weight).transpose(0, 1)[None])[0].flatten(0, 1)
        return planes.movedim(-1, 1) if self.channels_last else planes

    def filters_grad(self, d_filters: Tensor) -> Tensor:
        planes = (d_filters.movedim(1, -1) if self.channels_last else d_filters).unflatten(0, (1, F5.planes, -1))
        return self._as_frames(_mix(F5.weight.T, planes)[0].transpose(0, 1))

    def _stored(self, frames: Tensor) -> Tensor:
        return frames.movedim(1, 4 if self.channels_last else 2)

    def _as_frames(self, stored: Tensor) -> Tensor:
        return stored.movedim(4 if self.channels_last else 2, 1)

    def _fold(self, planes: Tensor) -> Tensor:
        return planes.movedim(1, 3).flatten(3).movedim(3, 1) if self.channels_last else planes.flatten(1, 2)

    def _unfold(self, planes: Tensor) -> Tensor:
        planes = planes.unflatten(1, (F5.planes, -1))
        return planes.movedim(2, -1) if self.channels_last else planes


def whole_tiles(frames: int) -> int:
    return cdiv(frames, F5.tile) * F5.tile


def _mix(matrix: np.ndarray, tiles: Tensor) -> Tensor:
    """Apply a matrix along the second axis."""
    rows = torch.from_numpy(matrix).to(tiles.dtype).expand(len(tiles), -1, -1)
    return torch.bmm(rows, tiles.flatten(2)).unflatten(2, tiles.shape[2:])
