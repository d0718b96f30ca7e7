"""Triton and CUDA kernels for silhouette gait recognition, behind drop-in `nn.Module`s."""

from gaitkernels import functional, reference
from gaitkernels.integrations import accelerate
from gaitkernels.models import GaitFM, GaitViT
from gaitkernels.nn import FPSL, GEI, LMA, Branches, FrameMax, GeM, SpatialPool, Stack, TripletLoss, WGeM
from gaitkernels.ops.dispatch import backend

__version__ = "0.1.0"
__all__ = [
    "FPSL",
    "GEI",
    "LMA",
    "Branches",
    "FrameMax",
    "GaitFM",
    "GaitViT",
    "GeM",
    "SpatialPool",
    "Stack",
    "TripletLoss",
    "WGeM",
    "accelerate",
    "backend",
    "functional",
    "reference",
]
