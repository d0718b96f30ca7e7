"""One module for each operator: the reference's arguments, initial values and state_dict, with a fast forward."""

from torch import Tensor

from gaitkernels import functional, reference
from gaitkernels.reference.checks import Lengths
from gaitkernels.reference.gei import Ranges


class FPSL(reference.FPSL):
    __doc__ = reference.FPSL.__doc__

    def forward(self, x: Tensor) -> Tensor:
        return functional.fpsl(
            x, self.weight, self.bias, self.stride, self.padding,
            parts=self.parts, negative_slope=self.negative_slope, algorithm=self.algorithm,
        )  # fmt: skip


class LMA(reference.LMA):
    __doc__ = reference.LMA.__doc__

    def forward(self, x: Tensor) -> Tensor:
        return functional.lma(x, self.window)


class FrameMax(reference.FrameMax):
    __doc__ = reference.FrameMax.__doc__

    def forward(self, x: Tensor, lengths: Lengths = None) -> Tensor:
        return functional.frame_max(x, lengths)


class GeM(reference.GeM):
    __doc__ = reference.GeM.__doc__

    def forward(self, x: Tensor) -> Tensor:
        return functional.gem(x, self.p, self.eps)


class WGeM(reference.WGeM):
    __doc__ = reference.WGeM.__doc__

    def forward(self, x: Tensor) -> Tensor:
        return functional.wgem(x, self.weight, self.p, self.eps)


class GEI(reference.GEI):
    __doc__ = reference.GEI.__doc__

    def forward(self, frames: Tensor, ranges: Ranges = None) -> Tensor:
        return functional.gei(frames, ranges)


class TripletLoss(reference.TripletLoss):
    __doc__ = reference.TripletLoss.__doc__

    def _loss(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        return functional.triplet_loss(embeddings, labels, self.margin)
