"""A walk's width signal, with the gait cycles found in it."""

from pathlib import Path

import numpy as np
import torch

from gaitkernels import functional
from gaitkernels.data.datasets import find_walk, open_dataset
from gaitkernels.ops.gait_cycles import gait_cycles, width_signal
from gaitkernels.pictures.figures import Picture, check_picture, figure_at

IMAGES_SHOWN = 6


def plot_cycles(data: str | Path, out: str | Path, *, walk: str | None = None, overwrite: bool = False) -> Picture:
    """Draw the walk called `walk`, or the first in `data`, above the energy images of its first cycles."""
    out, chosen = check_picture(out, overwrite), find_walk(open_dataset(data), walk)
    frames = torch.tensor(chosen.frames)
    ranges = gait_cycles(frames)
    cycles = ranges.tolist()
    images = functional.gei(frames, ranges[:IMAGES_SHOWN])
    with figure_at(out, 8, 4.8) as figure:
        upper, lower = figure.subfigures(2, 1, squeeze=False, height_ratios=[3, 2]).flat
        signal = upper.subplots()
        signal.plot(width_signal(frames).numpy(), color="black")
        for index, (start, stop) in enumerate(cycles):
            signal.axvspan(start, stop, color=f"C{index % 2}", alpha=0.25, linewidth=0)
        found = "no clear cycle, so the whole walk" if cycles == [[0, len(frames)]] else f"{len(cycles)} shaded"
        signal.set(title=f"Gait cycles of {chosen.name}: {found}", xlabel="Frame", ylabel="Width of the legs (pixels)")
        signal.set_ylim(bottom=0)
        for panel, image, (start, stop) in zip(np.ravel(lower.subplots(1, len(images))), images, cycles):
            panel.imshow(image.numpy(), cmap="gray", vmin=0, vmax=1)
            panel.set_title(f"Frames {start} to {stop - 1}")
            panel.set_axis_off()
    return Picture(out)
