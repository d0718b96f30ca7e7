"""Silhouette data: finding, aligning, storing and reading walks. OpenCV loads on first use."""

from gaitkernels.data.alignment import align
from gaitkernels.data.datasets import open_dataset, sample_clips
from gaitkernels.data.preparation import prepare
from gaitkernels.data.walk import Walk

__all__ = ["Walk", "align", "open_dataset", "prepare", "sample_clips"]
