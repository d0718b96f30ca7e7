"""Walks stored as a folder of silhouette images."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gaitkernels.data.alignment import align_frame
from gaitkernels.data.dropped import Dropped, UnusableError
from gaitkernels.data.frames import Frames
from gaitkernels.data.walk import Walk, is_clutter
from gaitkernels.support.names import natural_key

JPEG_SUFFIXES = (".jpg", ".jpeg")
IMAGE_SUFFIXES = (".png", ".bmp", ".pgm", ".pbm", ".tif", ".tiff", *JPEG_SUFFIXES)


def is_frame(name: str) -> bool:
    name = name.lower()
    # Some data sets keep a walk's energy image beside its frames.
    return name.endswith(IMAGE_SUFFIXES) and not name.endswith("gei.png") and not is_clutter(name)


def read_mask(path: str) -> Frames:
    """One silhouette image as 8-bit grey with a foreground of 255."""
    import cv2

    try:
        image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    except (OSError, cv2.error):
        image = None
    if image is None or image.dtype.kind != "u":
        raise UnusableError("unreadable image")

    if image.ndim == 3:
        grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
        image = np.where(image[..., 3] > 0, grey, 0) if image.shape[2] == 4 else grey
    peak = int(image.max())
    if path.lower().endswith(JPEG_SUFFIXES):
        # Ringing around the figure would count as part of its height.
        return (image > peak // 2).astype(np.uint8) * np.uint8(255)
    if peak > 255:
        return np.rint(image * (255 / peak)).astype(np.uint8)
    if peak < 255 and np.count_nonzero(image) == np.count_nonzero(image == peak):
        # Two levels are a mask, whichever label or colour the foreground has.
        return (image > 0).astype(np.uint8) * np.uint8(255)
    return image.astype(np.uint8, copy=False)


def _has_lit_background(mask: Frames) -> bool:
    return sum(map(bool, (mask[0, 0], mask[0, -1], mask[-1, 0], mask[-1, -1]))) >= 3


@dataclass(frozen=True, slots=True)
class ImageWalk(Walk):
    """A folder of images, aligned to `size` when read."""

    size: int

    def read(self, dropped: Dropped) -> Frames:
        kept, lit = [], 0
        for name in sorted(filter(is_frame, os.listdir(self.path)), key=natural_key):
            path = os.path.join(self.path, name)
            try:
                mask = read_mask(path)
                kept.append(align_frame(mask, self.size))
                lit += _has_lit_background(mask)
            except UnusableError as reason:
                dropped.add(reason, path)
        if not kept:
            raise UnusableError("walk with no usable frame")
        # Judged per walk: real data has single frames where segmentation failed.
        if 2 * lit > len(kept):
            raise UnusableError("walk whose background is not black (masks must be white on black)")
        return np.stack(kept)


def write_png(path: Path, image: Frames) -> None:
    import cv2

    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(".png", image)[1].tobytes())
