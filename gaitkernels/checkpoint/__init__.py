"""Saving and opening models."""

from gaitkernels.checkpoint.file import Checkpoint

__all__ = ["Checkpoint"]
