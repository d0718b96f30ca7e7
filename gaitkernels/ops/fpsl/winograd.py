"""The forms that a convolution with three taps in time can take.

Winograd's F(m, 3) computes a tile of m frames from m + 2 "planes", each a 2D convolution, in place of 3m:

    frames out = output @ ((weight @ taps) * (input @ window)),

where the window is the tile's frames and one more on each side.
"""

from dataclasses import dataclass

import numpy as np
import torch

# A transform enlarges a value by at most this, so float16 frames and gradients of up to 16,000 stay finite.
GROWTH = 4.0
# With fewer input channels there is too little arithmetic to pay for the transforms.
MIN_CHANNELS = 8


@dataclass(frozen=True, eq=False)
class Form:
    tile: int
    planes: int
    taps: int
    input: np.ndarray
    weight: np.ndarray
    output: np.ndarray


def _winograd(*points: float) -> Form:
    """The form that interpolates at 0, `points` and infinity.

    With 0 and infinity, only the first plane reads the frame before a tile and only the last the frame after it.
    """
    planes = len(points) + 2

    def vandermonde(columns: int) -> np.ndarray:
        return np.vstack([np.vander([0.0, *points], columns, increasing=True), np.eye(columns)[-1]])

    output, weight, input_ = vandermonde(planes - 2).T, vandermonde(3), np.linalg.inv(vandermonde(planes)).T
    input_[np.abs(input_) < 1e-12] = 0
    rows = np.abs(input_).sum(1, keepdims=True) / GROWTH
    columns = np.abs(output).sum(0, keepdims=True) / GROWTH
    return Form(planes - 2, planes, 9, input_ / rows, weight * rows * columns.T, output / columns)


# These points minimise the rounding error on white noise: 15% less than the usual 1, -1, 2, -2, 1/2.
F5 = _winograd(1, -3 / 4, 7 / 3, -4 / 3, 3 / 7)
F2 = _winograd(1, -1)
# The plain convolution: each frame is its own plane, and the 27 taps reach into the frames beside it.
DIRECT = Form(1, 1, 27, np.array([[0.0, 1.0, 0.0]]), np.eye(3), np.ones((1, 1)))
FORMS = {form.tile: form for form in (DIRECT, F2, F5)}


def choose_tile(algorithm: str, in_channels: int, dtype: torch.dtype) -> int:
    """The key in `FORMS` for one convolution. bfloat16 has too few bits for F(5, 3)."""
    if algorithm == "direct" or (algorithm == "auto" and in_channels < MIN_CHANNELS):
        return 1
    return 2 if dtype == torch.bfloat16 else 5
