"""The operators as functions."""

from gaitkernels.ops.fpsl import fpsl
from gaitkernels.ops.gait_cycles import gait_cycles
from gaitkernels.ops.gei import gei
from gaitkernels.ops.lma import frame_max, lma
from gaitkernels.ops.triplet import triplet_loss
from gaitkernels.ops.wgem import gem, wgem

__all__ = ["fpsl", "frame_max", "gait_cycles", "gei", "gem", "lma", "triplet_loss", "wgem"]
