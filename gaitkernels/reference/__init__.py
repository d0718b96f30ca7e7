"""The definitions, in plain PyTorch. Every fast module has the arguments and state_dict of its namesake here."""

from gaitkernels.reference.fpsl import FPSL, fpsl
from gaitkernels.reference.gaitfm import GaitFM
from gaitkernels.reference.gei import GEI, gei
from gaitkernels.reference.lma import LMA, FrameMax, frame_max, lma
from gaitkernels.reference.stack import Branches, SpatialPool, Stack
from gaitkernels.reference.triplet import TripletLoss, triplet_loss
from gaitkernels.reference.wgem import GeM, WGeM, gem, wgem

__all__ = [
    "FPSL",
    "GEI",
    "LMA",
    "Branches",
    "FrameMax",
    "GaitFM",
    "GeM",
    "SpatialPool",
    "Stack",
    "TripletLoss",
    "WGeM",
    "fpsl",
    "frame_max",
    "gei",
    "gem",
    "lma",
    "triplet_loss",
    "wgem",
]
