"""The two papers' models."""

from gaitkernels.models.gaitfm import GaitFM
from gaitkernels.models.gaitvit import GaitViT

__all__ = ["GaitFM", "GaitViT"]
