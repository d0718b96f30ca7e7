"""The two papers' models."""

from gaitkernels.models.gaitfm import GaitFM

__all__ = ["GaitFM"]
