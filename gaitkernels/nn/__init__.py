"""The fast modules."""

from gaitkernels.reference import FPSL, GEI, LMA, Branches, FrameMax, GeM, SpatialPool, Stack, TripletLoss, WGeM

__all__ = ["FPSL", "GEI", "LMA", "Branches", "FrameMax", "GeM", "SpatialPool", "Stack", "TripletLoss", "WGeM"]
