"""The layers that models are built from. `gaitkernels.nn` has the same names."""

from gaitkernels.reference.fpsl import FPSL
from gaitkernels.reference.lma import LMA, FrameMax
from gaitkernels.reference.stack import Branches, SpatialPool, Stack
from gaitkernels.reference.wgem import GeM, WGeM

__all__ = ["FPSL", "LMA", "Branches", "FrameMax", "GeM", "SpatialPool", "Stack", "WGeM"]
