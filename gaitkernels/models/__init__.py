"""The two papers' models."""

from gaitkernels.reference import GaitFM

__all__ = ["GaitFM"]
