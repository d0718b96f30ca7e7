"""The fast modules."""

from gaitkernels.nn.operators import FPSL, GEI, LMA, FrameMax, GeM, TripletLoss, WGeM
from gaitkernels.nn.stack import Stack
from gaitkernels.reference import Branches, SpatialPool

__all__ = ["FPSL", "GEI", "LMA", "Branches", "FrameMax", "GeM", "SpatialPool", "Stack", "TripletLoss", "WGeM"]
