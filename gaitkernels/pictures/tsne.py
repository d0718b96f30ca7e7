"""Embeddings laid out in a plane by t-SNE."""

from pathlib import Path

import numpy as np
import torch

from gaitkernels.evaluation.distances import distance_blocks
from gaitkernels.evaluation.embeddings import Embeddings
from gaitkernels.pictures.figures import Picture, check_picture, figure_at
from gaitkernels.reference.checks import check_count
from gaitkernels.support.names import distinct

MIN_WALKS, MAX_WALKS = 4, 10_000
COLOURS, MARKERS = 10, "os^Dv"


def plot_tsne(embeddings: str | Path, out: str | Path, *, subjects: int = 20, overwrite: bool = False) -> Picture:
    """Draw the walks of the first `subjects` subjects in a file from `embed`, by the distance that evaluation uses."""
    check_count("subjects", subjects)
    out, loaded = check_picture(out, overwrite), Embeddings.load(embeddings)
    owners = np.array([label.subject for label in loaded.labels])
    shown = distinct(owners.tolist())[:subjects]
    rows = np.flatnonzero(np.isin(owners, shown))
    if not MIN_WALKS <= len(rows) <= MAX_WALKS:
        raise ValueError(
            f"t-SNE takes {MIN_WALKS} to {MAX_WALKS:,} walks, and {len(shown)} subjects have {len(rows):,}."
        )

    from sklearn.manifold import TSNE

    chosen = torch.from_numpy(rows)
    blocks = distance_blocks(loaded.values, chosen, loaded.values, chosen, torch.device("cpu"))
    distances = torch.cat([block for _, block in blocks]).numpy()
    perplexity = min(30, len(rows) / len(shown), (len(rows) - 1) / 3)
    points = TSNE(metric="precomputed", init="random", perplexity=perplexity, random_state=0).fit_transform(distances)

    with figure_at(out, 7, 5.5) as figure:
        panel = figure.subplots()
        for index, subject in enumerate(shown):
            x, y = points[owners[rows] == subject].T
            # The space keeps a name that starts with an underscore in the legend.
            panel.scatter(
                x, y, s=18, color=f"C{index}", marker=MARKERS[index // COLOURS % len(MARKERS)], label=f" {subject}"
            )
        # With more subjects the styles repeat, and a legend would leave no room for the plot.
        if len(shown) <= COLOURS * len(MARKERS):
            figure.legend(title="Subject", loc="outside right center", ncols=1 + (len(shown) - 1) // 25)
        panel.set(title=f"t-SNE of {len(rows):,} walks", xticks=[], yticks=[])
    return Picture(out)
