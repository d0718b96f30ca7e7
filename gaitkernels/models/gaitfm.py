"""GaitFM on the fused backbone."""

from types import ModuleType
from typing import ClassVar

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint as recompute

from gaitkernels import nn, reference
from gaitkernels.ops.dispatch import backend, forced_backend


class GaitFM(reference.GaitFM):
    __doc__ = reference.GaitFM.__doc__

    layers: ClassVar[ModuleType] = nn

    def _frames(self, clips: Tensor, dtype: torch.dtype) -> Tensor:
        if not clips.is_cuda or clips.dtype != torch.uint8 or dtype != torch.float32 or torch.compiler.is_compiling():
            return super()._frames(clips, dtype)
        # One launch in place of three: the quotient is float32 until it is stored.
        wanted = torch.get_autocast_dtype("cuda") if torch.is_autocast_enabled("cuda") else dtype
        return torch.div(clips, 255, out=clips.new_empty(clips.shape, dtype=wanted))

    def _recomputed(self, clips: Tensor, lengths: list[int] | None) -> Tensor:
        if torch.compiler.is_compiling():
            return super()._recomputed(clips, lengths)
        chosen = forced_backend()

        # The backward pass may run outside the caller's `backend` block, and must take the same path again.
        def pooled(clips: Tensor) -> Tensor:
            with backend(chosen):
                return self._pooled(clips, lengths)

        return recompute(pooled, clips, use_reentrant=False, preserve_rng_state=False)
