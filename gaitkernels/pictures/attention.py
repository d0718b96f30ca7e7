"""WGeM's weights over a silhouette."""

from pathlib import Path

import numpy as np
import torch

from gaitkernels import GaitFM, functional
from gaitkernels.data.datasets import find_walk, open_dataset
from gaitkernels.evaluation.recognizer import Recognizer
from gaitkernels.pictures.figures import Picture, check_picture, figure_at


def plot_attention(
    checkpoint: str | Path,
    data: str | Path,
    out: str | Path,
    *,
    walk: str | None = None,
    device: str = "auto",
    overwrite: bool = False,
) -> Picture:
    """Draw each branch's weights for the walk called `walk`, or the first in `data`, under the walk's outline."""
    out, recognizer = check_picture(out, overwrite), Recognizer.open(checkpoint, device, "float32")
    model = recognizer.model
    if not isinstance(model, GaitFM) or model.config.pooling != "wgem":
        raise ValueError(f"{checkpoint} is not a GaitFM with WGeM pooling, so it has no such weights.")
    chosen = find_walk(open_dataset(data, size=recognizer.height), walk)
    clip = torch.tensor(recognizer.clip(chosen, chosen.frames))

    features: list[torch.Tensor] = []
    with model.pool.register_forward_pre_hook(lambda _, inputs: features.append(inputs[0])), torch.no_grad():
        model(clip[None].to(recognizer.device))
        weights = model.pool.attention(features[0])[0].cpu().numpy()  # type: ignore[operator]
    weights = weights * weights.shape[1]  # 1 is then a row's even share

    energy, branches = functional.gei(clip).numpy(), model.config.branches
    extent = (-0.5, energy.shape[1] - 0.5, energy.shape[0] - 0.5, -0.5)
    with figure_at(out, 2.4 * (1 + len(branches)) + 1, 4) as figure:
        walker, *panels = figure.subplots(1, 1 + len(branches))
        walker.imshow(energy, cmap="gray", vmin=0, vmax=1)
        walker.set_title(chosen.name)
        for panel, branch, own in zip(panels, branches, np.split(weights, len(branches))):
            image = panel.imshow(own, cmap="magma", extent=extent, vmin=weights.min(), vmax=weights.max())
            panel.contour(energy, [0.5], colors="cyan", linewidths=0.8)
            panel.set_title(f"WGeM, {branch} branch")
        for panel in (walker, *panels):
            panel.set_axis_off()
        figure.colorbar(image, ax=panels, label="Weight (1 is an even share of the row)", shrink=0.8)
    return Picture(out)
