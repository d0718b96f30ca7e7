"""Winograd's F(5, 3) in PyTorch operators. Planes are folded into channels, for one grouped `conv2d`."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gaitkernels.ops.fpsl.winograd import F5
from gaitkernels.ops.tensors import cdiv


class Winograd(NamedTuple):
    """Convolves patches `[N, C, D, H, W]` through planes `[N * tiles, 7 * C, H, W]`, in one memory layout throughout.

    Frames are stored whole, one after another, so that a transform is a small matrix times long rows.
    """

    channels_last: bool

    def empty(self, like: Tensor, shape: tuple[int, ...], margin: int = 0, halo: int = 0) -> Tensor:
        """A patch in whole tiles, with `margin` more frames and `halo` more rows on each side."""
        clips, frames, height, width = shape
        frames, height = cdiv(frames, F5.tile) * F5.tile + 2 * margin, height + 2 * halo
        frame = (height, width, like.size(1)) if self.channels_last else (like.size(1), height, width)
        return self._as_frames(like.new_empty(clips, frames, *frame))

    def filters(self, weight: Tensor) -> Tensor:
        """`[Co, Ci, 3, 3, 3]` to `[7 * Co, Ci, 3, 3]`."""
        planes = _mix(F5.weight, self._stored(weight).transpose(0, 1)[None])[0].flatten(0, 1)
        return planes.movedim(-1, 1) if self.channels_last else planes

    def weight_grad(self, d_filters: Tensor) -> Tensor:
        planes = (d_filters.movedim(1, -1) if self.channels_last else d_filters).unflatten(0, (1, F5.planes, -1))
        return self._as_frames(_mix(F5.weight.T, planes)[0].transpose(0, 1))

    def forward(self, x: Tensor, filters: Tensor, halo: int) -> Tensor:
        """`x` has a margin of one frame."""
        planes = F.conv2d(self._input(x), filters, padding=(1 - halo, 1), groups=F5.planes)
        tiles = _mix(F5.output, self._unfold(planes))
        return self._as_frames(tiles.view(len(x), -1, *tiles.shape[2:]))

    def backward(self, dy: Tensor, x: Tensor, filters: Tensor, halo: int, needed: list[bool]) -> tuple[Tensor, Tensor]:
        """The gradients of `x` and of the filters, each if `needed`."""
        d_output = self._fold(_mix(F5.output.T, self._stored(dy).unflatten(1, (-1, F5.tile)).flatten(0, 1)))
        d_input, d_filters, _ = torch.ops.aten.convolution_backward(
            d_output, self._input(x), filters, None,
            [1, 1], [1 - halo, 1], [1, 1], False, [0, 0], F5.planes, [*needed, False],
        )  # fmt: skip
        return self._input_grad(d_input, len(x)) if needed[0] else d_input, d_filters

    def _input(self, x: Tensor) -> Tensor:
        windows = self._stored(x).unfold(1, F5.planes, F5.tile).movedim(-1, 2)
        planes = windows.new_empty(windows.shape)
        # Windows overlap, so making one batch of all clips would copy them.
        for clip, out in zip(windows, planes):
            _mix(F5.input, clip, out.flatten(2))
        return self._fold(planes.flatten(0, 1))

    def _input_grad(self, d_planes: Tensor, clips: int) -> Tensor:
        windows = _mix(F5.input.T, self._unfold(d_planes)).unflatten(0, (clips, -1))
        # Each window overlaps the next by two frames.
        tiles = windows.new_empty(clips, windows.size(1) + 1, F5.tile, *windows.shape[3:])
        tiles[:, :-1], tiles[:, -1, :2] = windows[:, :, : F5.tile], 0
        tiles[:, 1:, :2].add_(windows[:, :, F5.tile :])
        return self._as_frames(tiles.flatten(1, 2)[:, : 2 - F5.tile])

    def _stored(self, frames: Tensor) -> Tensor:
        return frames.movedim(1, 4 if self.channels_last else 2)

    def _as_frames(self, stored: Tensor) -> Tensor:
        return stored.movedim(4 if self.channels_last else 2, 1)

    def _fold(self, planes: Tensor) -> Tensor:
        return planes.movedim(1, 3).flatten(3).movedim(3, 1) if self.channels_last else planes.flatten(1, 2)

    def _unfold(self, planes: Tensor) -> Tensor:
        planes = planes.unflatten(1, (F5.planes, -1))
        return planes.movedim(2, -1) if self.channels_last else planes


def _mix(matrix: np.ndarray, tiles: Tensor, out: Tensor | None = None) -> Tensor:
    """Apply a matrix along the second axis."""
    rows = torch.from_numpy(matrix).to(tiles.dtype).expand(len(tiles), -1, -1)
    return torch.bmm(rows, tiles.flatten(2), out=out).unflatten(2, tiles.shape[2:])
