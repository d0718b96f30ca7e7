"""Other people's models on our kernels, and our models in other people's tools."""

from gaitkernels.integrations.acceleration import accelerate, undo

__all__ = ["accelerate", "undo"]
