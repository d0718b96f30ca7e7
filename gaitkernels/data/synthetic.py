"""Synthetic walkers, for tests, benchmarks and the demo.

A walker is a jointed figure of capsules whose build and gait depend on the subject. The kernels
skip background, so the figures are drawn at least as full as aligned CASIA-A, specks included.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gaitkernels.data.frames import Frames, fit_width, model_width

Floats = NDArray[np.float64]
Capsule = tuple[Floats, Floats, float]  # two ends [frames, (forward, down, sideways)], a radius

VIEWS = tuple(range(0, 181, 18))
SPECK_RATE = 0.15


@dataclass(frozen=True)
class Body:
    """Lengths as fractions of the walker's height, angles in radians."""

    period: float  # frames per cycle of two steps
    head: float
    leg: float
    girth: float
    shoulders: float
    lean: float
    stride: float
    knee_bend: float
    arm_swing: float

    @classmethod
    def of(cls, subject: int) -> "Body":
        draw = np.random.default_rng(subject).uniform
        return cls(
            period=draw(22, 30),
            head=draw(0.06, 0.08),
            leg=draw(0.42, 0.5),
            girth=draw(0.075, 0.11),
            shoulders=draw(0.1, 0.135),
            lean=draw(-0.03, 0.14),
            stride=draw(0.36, 0.52),
            knee_bend=draw(0.5, 1.0),
            arm_swing=draw(0.3, 0.7),
        )


def _limb(start: Floats, length: float, angle: Floats | float) -> Floats:
    """The far end of a limb that hangs from `start`, swung forward by `angle`."""
    return start + length * np.stack(np.broadcast_arrays(np.sin(angle), np.cos(angle), 0), -1)


def _pose(body: Body, phase: Floats) -> list[Capsule]:
    pelvis = np.zeros((len(phase), 3))
    neck = _limb(pelvis, 0.95 - body.leg - 2 * body.head, np.pi - body.lean)
    crown = _limb(neck, body.head + 0.02, np.pi - 2 * body.lean)
    chest = _limb(neck, 0.07, -body.lean)
    capsules = [(crown, crown, body.head), (crown, chest, 0.04)]
    for side in (-1, 1):
        across, swing = np.array([0, 0, side]), side * np.sin(phase)
        hip, shoulder = pelvis + 0.045 * across, chest + body.shoulders * across
        thigh = body.stride * swing + 0.08
        shin = thigh - 0.1 - body.knee_bend * np.maximum(side * np.cos(phase), 0) ** 2
        knee = _limb(hip, body.leg / 2, thigh)
        ankle = _limb(knee, body.leg / 2, shin)
        elbow = _limb(shoulder, 0.17, -body.arm_swing * swing)
        hand = _limb(elbow + 0.02 * across, 0.18, 0.3 - 1.3 * body.arm_swing * swing)
        capsules += [
            (hip, _limb(chest, 0.03, 0.0) + 0.045 * across, body.girth),
            (hip, knee, 0.7 * body.girth),
            (knee, ankle, 0.55 * body.girth),
            (ankle, _limb(ankle, 0.08, shin + np.pi / 2), 0.032),
            (shoulder, elbow, 0.45 * body.girth),
            (elbow, hand, 0.035),
        ]
    return capsules


def _draw(capsules: list[Capsule], view: float, size: int, rng: np.random.Generator) -> Frames:
    """Project the capsules, scaled to fill each frame's height and centred, with soft edges."""
    angle = np.radians(view)
    ends = np.array([capsule[:2] for capsule in capsules])  # [capsule, end, frame, axis]
    radii = np.array([capsule[2] for capsule in capsules])[:, None, None]
    x, y = ends @ [-np.sin(angle), 0, np.cos(angle)], ends[..., 1]
    top = (y - radii).min((0, 1))
    scale = size / ((y + radii).max((0, 1)) - top)
    # Real alignment jitters, since it centres on noisy masks.
    x = (x - x.mean((0, 1))) * scale + size / 2 + rng.normal(0, size / 100, len(top))
    y = (y - top) * scale

    pixels = np.arange(size, dtype=np.float32) + 0.5
    depth = np.zeros((len(top), size, size), np.float32)
    shapes = np.concatenate([x, y, radii * scale], 1).astype(np.float32)[..., None, None]
    for x0, x1, y0, y1, radius in shapes:
        dx, dy, px, py = x1 - x0, y1 - y0, pixels - x0, pixels[:, None] - y0
        along = ((px * dx + py * dy) / (dx * dx + dy * dy + 1e-6)).clip(0, 1)
        distance = np.sqrt((px - along * dx) ** 2 + (py - along * dy) ** 2)
        np.maximum(depth, radius + 0.75 - distance, out=depth)
    return np.rint(255 * (depth / 1.5).clip(0, 1)).astype(np.uint8)


def walk(subject: int, frames: int, *, view: float = 90, seed: int = 0, size: int = 64) -> Frames:
    """One aligned synthetic walk, uint8 `[frames, size, size]`.

    `view` is in degrees, 0 from the front and 90 from the side. `seed` picks the take: its
    starting phase, pace and noise.
    """
    body = Body.of(subject)
    rng = np.random.default_rng([subject, seed, round(view) % 360])
    pace = rng.uniform(0.97, 1.03) / body.period
    phase = 2 * np.pi * (rng.random() + pace * np.arange(frames))
    silhouettes = _draw(_pose(body, phase), view, size, rng)
    side = max(size // 32, 1)
    for frame in np.flatnonzero(rng.random(frames) < SPECK_RATE):
        row, column = rng.integers(size - side, size=2)
        silhouettes[frame, row : row + side, column : column + side] = 255
    return silhouettes


def clips(count: int, frames: int, *, seed: int = 0, height: int = 64) -> Frames:
    """Synthetic clips of mixed subjects and views, uint8 `[count, frames, height, width]`.

    They are cut to the width that GaitFM sees: 44 for a height of 64.
    """
    rng = np.random.default_rng(seed)
    batch = np.empty((count, frames, height, model_width(height)), np.uint8)
    for clip in batch:
        subject, view = int(rng.integers(2**31)), rng.choice(VIEWS)
        clip[:] = fit_width(walk(subject, frames, view=view, seed=seed, size=height), clip.shape[-1])
    return batch
