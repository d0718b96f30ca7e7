"""Rank-1 for every pair of probe view and gallery view."""

from pathlib import Path

import numpy as np

from gaitkernels.evaluation.cross_view import Rank1
from gaitkernels.pictures.figures import Picture, check_picture, figure_at
from gaitkernels.support.text import percent

MAX_VIEWS = 64


def plot_heat_map(result: Rank1, out: str | Path, *, overwrite: bool = False) -> Picture:
    """One panel for each set of probes in `result`, which `evaluate` returns for GaitFM."""
    out, views = check_picture(out, overwrite), result.views
    if len(views) > MAX_VIEWS:
        raise ValueError(f"A heat map shows at most {MAX_VIEWS} views, and the data has {len(views)}.")
    side = max(3.6, 1 + 0.33 * len(views))
    with figure_at(out, side * len(result.probes) + 0.8, side + 0.2) as figure:
        panels = figure.subplots(1, len(result.probes), squeeze=False)[0]
        for panel, (name, probes) in zip(panels, result.probes.items()):
            matrix = np.array(probes.all_probes.matrix, float)
            image = panel.imshow(matrix, vmin=0, vmax=100, cmap="viridis")
            for row, column in np.argwhere(np.isfinite(matrix)):
                colour = "black" if matrix[row, column] > 55 else "white"
                panel.text(column, row, f"{matrix[row, column]:.0f}", ha="center", va="center", color=colour, size=8)
            panel.set_xticks(range(len(views)), views)
            panel.set_yticks(range(len(views)), views)
            title = f"{name}: {percent(probes.all_probes.cross_view)} across views"
            panel.set(title=title, xlabel="Gallery view", ylabel="Probe view")
        figure.colorbar(image, ax=panels, label="Rank-1 of all probes (%)", shrink=0.8)
    return Picture(out)
