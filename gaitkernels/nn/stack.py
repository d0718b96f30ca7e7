"""The container that fuses its layers."""

from torch import Tensor

from gaitkernels import reference
from gaitkernels.nn.fusion import as_chain
from gaitkernels.ops import chain as chains
from gaitkernels.ops import dispatch
from gaitkernels.ops.fpsl.paths import compute_dtype
from gaitkernels.reference.checks import Lengths, check_features, clip_lengths


class Stack(reference.Stack):
    """Layers in sequence over clips `[N, C, D, H, W]`, fused, with the background skipped.

    A stack is fused if it is made of 3x3x3 `FPSL`s, each followed by at most an `LMA` and then a `SpatialPool`, and
    ends there, in `FrameMax`, or in `Branches` of such stacks. Its output is then channels-last. Any other stack, or
    one whose layers have hooks, calls its layers one by one.

    With `lengths`, each clip gives what it gives alone, whatever its padding holds. An output that still has frames is
    as long as the longest clip's, with zeros after the shorter ones.
    """

    @property
    def is_fused(self) -> bool:
        return as_chain(self, Stack) is not None

    def forward(self, x: Tensor, lengths: Lengths = None) -> Tensor:
        check_features(x, "N C D H W")
        chain = as_chain(self, Stack)
        if chain is not None and x.numel() > 0:
            dtype = compute_dtype(x, chain.first_links()[0].weight)
            if dispatch.use_kernels("Stack", dispatch.triton_obstacle(x.device, dtype), faster=x.is_cuda):
                return chains.run_with_kernels(chain, x.to(dtype), clip_lengths(lengths, x.size(0), x.size(2)))
        return super().forward(x, lengths)

    def _run(self, x: Tensor) -> Tensor:
        chain = as_chain(self, Stack)
        if chain is None or x.numel() == 0:
            return super()._run(x)
        return chains.run_with_torch(chain, x)
