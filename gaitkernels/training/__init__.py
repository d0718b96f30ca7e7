"""Training GaitFM and Gait-ViT on a CPU, one GPU or several."""

from gaitkernels.training.runs import train

__all__ = ["train"]
