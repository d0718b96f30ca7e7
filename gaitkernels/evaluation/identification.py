"""Who in a gallery a walk resembles."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from gaitkernels.data import open_dataset
from gaitkernels.data.dropped import Dropped
from gaitkernels.evaluation.distances import distance_blocks, paired_distances
from gaitkernels.evaluation.embeddings import Embeddings
from gaitkernels.evaluation.recognizer import Recognizer
from gaitkernels.reference.checks import check_count
from gaitkernels.support.text import table


@dataclass(frozen=True)
class Match:
    """A gallery subject, with the nearest of their walks."""

    subject: str
    walk: str
    distance: float


@dataclass(frozen=True)
class Identified:
    """For each probe walk, by name, the nearest subjects in order."""

    matches: dict[str, list[Match]]
    dropped: Dropped

    def __str__(self) -> str:
        blocks = []
        for probe, matches in self.matches.items():
            rows = [[str(rank), m.subject, f"{m.distance:.4f}", m.walk] for rank, m in enumerate(matches, 1)]
            blocks.append(f"{probe}\n{table([['Rank', 'Subject', 'Distance', 'Nearest walk'], *rows])}")
        return self.dropped.after("\n\n".join(blocks))


def identify(
    checkpoint: str | Path,
    gallery: str | Path,
    walks: str | Path,
    *,
    top: int = 5,
    device: str = "auto",
    precision: str = "auto",
) -> Identified:
    """Rank the subjects of `gallery`, a folder of walks or a file from `embed`, for each walk under `walks`."""
    check_count("top", top)
    recognizer, dropped = Recognizer.open(checkpoint, device, precision), Dropped()
    # Both are opened first, so that a slip in either shows before the slow part.
    unknown = open_dataset(walks, size=recognizer.height, dropped=dropped)
    known = Embeddings.of_folder(recognizer, gallery, dropped) if Path(gallery).is_dir() else Embeddings.load(gallery)
    if known.model != recognizer.fingerprint:
        raise ValueError(f"{gallery} was embedded with another model; run `gaitkernels embed` with this checkpoint.")
    probes = Embeddings.compute(recognizer, unknown, dropped)

    subjects = np.unique([label.subject for label in known.labels], return_inverse=True)[1]
    matches = {}
    everyone, whole = torch.arange(len(probes.labels)), torch.arange(len(known.labels))
    for rows, distances in distance_blocks(probes.values, everyone, known.values, whole, recognizer.device):
        for row, order in zip(rows.tolist(), distances.argsort(1).cpu().numpy()):
            first_of_each = np.unique(subjects[order], return_index=True)[1]
            entries = order[np.sort(first_of_each)[:top]]
            # Taken again directly: the search's matrix product puts a walk slightly apart from itself.
            exact = paired_distances(known.values[entries], probes.values[row]).tolist()
            found = [Match(known.labels[i].subject, known.labels[i].name, d) for i, d in zip(entries, exact)]
            matches[probes.labels[row].name] = sorted(found, key=lambda match: match.distance)
    return Identified(matches, dropped)
