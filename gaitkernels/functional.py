"""The operators as functions."""

from gaitkernels.reference import fpsl, frame_max, gei, gem, lma, triplet_loss, wgem

__all__ = ["fpsl", "frame_max", "gei", "gem", "lma", "triplet_loss", "wgem"]
