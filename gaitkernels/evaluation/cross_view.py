"""Rank-1 accuracy by probe view and gallery view."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from gaitkernels.data.dropped import Dropped
from gaitkernels.evaluation.distances import distance_blocks, room_for
from gaitkernels.evaluation.embeddings import Embeddings
from gaitkernels.evaluation.protocols import Protocol
from gaitkernels.support.devices import choose_device
from gaitkernels.support.names import distinct
from gaitkernels.support.text import percent, progress, table


def _mean(values: Sequence[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return fmean(present) if present else None


@dataclass(frozen=True)
class ViewTable:
    """Percentages, with None where there is no probe or no gallery. `matrix` is [probe view][gallery view]."""

    matrix: list[list[float | None]]
    by_probe_view: list[float | None]
    cross_view: float | None
    same_view: float | None

    @classmethod
    def of(cls, matrix: list[list[float | None]]) -> Self:
        by_probe_view = [_mean(row[:view] + row[view + 1 :]) for view, row in enumerate(matrix)]
        return cls(matrix, by_probe_view, _mean(by_probe_view), _mean([row[view] for view, row in enumerate(matrix)]))


@dataclass(frozen=True)
class ProbeResult:
    """`all_probes` counts a probe as wrong where its subject is not in the gallery view; `enrolled` leaves it out."""

    conditions: list[str]
    walks: int
    all_probes: ViewTable
    enrolled: ViewTable


@dataclass(frozen=True)
class Rank1:
    subjects: int
    gallery: list[str]
    views: list[str]
    probes: dict[str, ProbeResult]
    dropped: Dropped = field(default_factory=Dropped)

    def __str__(self) -> str:
        lines = [f"Rank-1 (%) on {self.subjects:,} subjects. Each probe view is averaged over the other gallery views."]
        lines.append(f"Gallery: {', '.join(self.gallery)}")
        rows = [["Probe view", *self.views, "Mean", "Same view"]]
        for name, result in self.probes.items():
            lines.append(f"{name}: {', '.join(result.conditions)} ({result.walks:,} walks)")
            for kind, views in (("all probes", result.all_probes), ("enrolled only", result.enrolled)):
                rows.append(
                    [f"{name}, {kind}", *map(percent, [*views.by_probe_view, views.cross_view, views.same_view])]
                )
        return self.dropped.after("\n".join([*lines, "", table(rows)]))


def _view_table(correct: NDArray[np.bool_], counted: NDArray[np.bool_], views: NDArray[np.intp]) -> ViewTable:
    """`correct` and `counted` are [walk, gallery view]; `views` is each walk's own view."""
    matrix = []
    for view in range(correct.shape[1]):
        hits, totals = ((flags[views == view]).sum(0).tolist() for flags in (correct & counted, counted))
        matrix.append([100 * hit / total if total else None for hit, total in zip(hits, totals)])
    return ViewTable.of(matrix)


def rank1(embeddings: Embeddings, protocol: Protocol, *, device: str = "auto") -> Rank1:
    """Search each gallery view alone for each probe's nearest entry."""
    labels, values, place = embeddings.labels, embeddings.values, choose_device(device)
    view_names = distinct(label.view for label in labels)
    views = np.array([view_names.index(label.view) for label in labels])
    subject_names, subjects = np.unique([label.subject for label in labels], return_inverse=True)
    conditions = np.array([label.condition for label in labels])
    in_gallery = np.isin(conditions, protocol.gallery)
    in_probes = {name: np.isin(conditions, own) for name, own in protocol.probes.items()}
    probes = torch.from_numpy(np.flatnonzero(np.any(list(in_probes.values()), 0)))
    if not in_gallery.any() or not len(probes):
        raise ValueError(f"No usable walk is left in the gallery or the probes of {protocol}.")

    searched, enrolled, correct = np.zeros((3, len(labels), len(view_names)), bool)
    by_view = {view: np.flatnonzero(in_gallery & (views == view)) for view in np.unique(views[in_gallery])}
    for view, entries in by_view.items():
        searched[:, view], enrolled[:, view] = True, np.isin(subjects, subjects[entries])
    # The probes travel to the device once for each group of views that fits there.
    who = torch.from_numpy(subjects)
    together = max(room_for(values[0], place) // max(map(len, by_view.values())), 1)
    groups = [list(by_view)[first : first + together] for first in range(0, len(by_view), together)]
    with progress(None, "Searching", total=len(groups) * len(probes), unit="probe") as bar:
        for group in groups:
            columns = torch.from_numpy(np.concatenate([by_view[view] for view in group]))
            sizes = [len(by_view[view]) for view in group]
            owners = who[columns].to(place).split(sizes)
            for rows, distances in distance_blocks(values, probes, values, columns, place):
                nearest = [own[each.argmin(1)] for own, each in zip(owners, distances.split(sizes, 1))]
                correct[np.ix_(rows.numpy(), group)] = (torch.stack(nearest, 1).cpu() == who[rows, None]).numpy()
                bar.update(len(rows))

    results = {
        name: ProbeResult(
            list(protocol.probes[name]),
            int(own.sum()),
            all_probes=_view_table(correct[own], searched[own], views[own]),
            enrolled=_view_table(correct[own], enrolled[own], views[own]),
        )
        for name, own in in_probes.items()
    }
    return Rank1(len(subject_names), list(protocol.gallery), view_names, results)
