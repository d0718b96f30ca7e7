"""GaitFM (Wang et al., "GaitFM: Fine-grained Motion Representation for Gait Recognition"), described once."""

from collections.abc import Sequence
from dataclasses import asdict
from os import PathLike
from types import ModuleType
from typing import ClassVar, Self

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint as recompute

from gaitkernels import checkpoint
from gaitkernels.reference import layers as reference_layers
from gaitkernels.reference.checks import Lengths, check_axes, check_count, clip_lengths
from gaitkernels.reference.fpsl import Parts
from gaitkernels.reference.variants import BRANCHES, STEM, GaitFMConfig


class RowMax(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.max(-1).values.to(torch.promote_types(x.dtype, torch.float32))


class RowMean(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.mean(-1, dtype=torch.promote_types(x.dtype, torch.float32))


class StripLinear(nn.Module):
    """`[N, in, strips]` to `[N, out, strips]`: one linear map for each strip."""

    def __init__(self, strips: int, in_features: int, out_features: int) -> None:
        super().__init__()
        # The fans are those of the whole tensor, as the authors have it; per strip they would be far larger.
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(strips, in_features, out_features)))

    def forward(self, x: Tensor) -> Tensor:
        return (x.permute(2, 0, 1) @ self.weight).permute(1, 2, 0).contiguous()


class GaitFM(nn.Module):
    """Silhouette clips `[N, D, H, W]` to embeddings `[N, C, strips]` and logits `[N, classes, strips]`.

    Args:
        variant: "casia-b" or "ou-mvlp", the two networks of the paper's Table 1.
        height: The clips' height. Any width is accepted.
        parts: The strips of the part branch: a count, or heights that add up to `height`.
        shared: Use one filter for all strips of the part branch.
        branches: "global", "part" or both.
        window: LMA's window. 1 leaves LMA out.
        pooling: "wgem", "gem", "max" or "mean".
        chunk_size: Run the backbone on this many clips at a time, and again in the backward pass. Results do not
            change, and memory follows the chunk instead of the batch.
    """

    layers: ClassVar[ModuleType] = reference_layers

    def __init__(
        self,
        variant: str = "casia-b",
        classes: int = 74,
        *,
        height: int = 64,
        parts: Parts = 8,
        shared: bool = False,
        branches: str | Sequence[str] = BRANCHES,
        window: int = 3,
        pooling: str = "wgem",
        chunk_size: int | None = None,
    ) -> None:
        super().__init__()
        if chunk_size is not None:
            check_count("chunk_size", chunk_size)
        self.chunk_size = chunk_size
        self.config = config = GaitFMConfig(variant, classes, height, parts, shared, branches, window, pooling)
        stem = [self.layers.FPSL(c_in, c_out, parts=1) for c_in, c_out in STEM]
        self.backbone = self.layers.Stack(*stem, self.layers.Branches(*map(self._branch, config.branches)))
        self.pool = self._pool()
        self.project = StripLinear(config.strips, config.channels, config.channels)
        self.norm = nn.BatchNorm1d(config.channels)
        self.classify = StripLinear(config.strips, config.channels, classes)
        nn.init.normal_(self.norm.weight, 1.0, 0.02)

    def _branch(self, name: str) -> nn.Module:
        config, layers = self.config, self.layers

        def convolutions(channels: Sequence[tuple[int, int]], shrink: int) -> list[nn.Module]:
            parts = config.parts_after(shrink) if name == "part" else 1
            return [layers.FPSL(c_in, c_out, parts=parts, shared=config.shared) for c_in, c_out in channels]

        early, *late = config.network.stages
        shrink = config.network.spatial_pool
        return layers.Stack(
            *convolutions(early, 1),
            layers.LMA(config.window),
            *([layers.SpatialPool(shrink)] if shrink > 1 else []),
            *[layer for stage in late for layer in convolutions(stage, shrink)],
            layers.FrameMax(),
        )

    def _pool(self) -> nn.Module:
        if self.config.pooling == "wgem":
            return self.layers.WGeM(self.config.channels)
        return {"gem": self.layers.GeM, "max": RowMax, "mean": RowMean}[self.config.pooling]()

    def forward(self, clips: Tensor, lengths: Lengths = None) -> tuple[Tensor, Tensor]:
        """Clips are floats in 0-1, bool, or uint8 in 0-255. With `lengths`, each gets the result it gets alone."""
        return self.head(self.strip_features(clips, lengths))

    def strip_features(self, clips: Tensor, lengths: Lengths = None) -> Tensor:
        """`[N, C, strips]`: everything before BatchNorm, so each clip's own."""
        check_axes("clips", clips, "N D H W")
        if clips.size(2) != self.config.height:
            raise ValueError(f"clips must have the model's height={self.config.height}, got {clips.size(2)}")
        if clips.dtype not in (torch.uint8, torch.bool) and not clips.is_floating_point():
            raise ValueError(f"clips must be uint8, bool or floating-point, got {clips.dtype}")
        lengths = clip_lengths(lengths, clips.size(0), clips.size(1))
        size = self.chunk_size
        if size is None or clips.size(0) <= size:
            return self.project(self._pooled(clips, lengths))
        chunks = [
            self._recomputed(chunk, lengths and lengths[i * size : (i + 1) * size])
            for i, chunk in enumerate(clips.split(size))
        ]
        return self.project(torch.cat(chunks))

    def head(self, features: Tensor) -> tuple[Tensor, Tensor]:
        embeddings = self.norm(features)
        return embeddings, self.classify(embeddings)

    def _recomputed(self, clips: Tensor, lengths: list[int] | None) -> Tensor:
        return recompute(self._pooled, clips, lengths, use_reentrant=False, preserve_rng_state=False)

    def _pooled(self, clips: Tensor, lengths: list[int] | None) -> Tensor:
        clips, lengths = _repeat_short_clips(clips, lengths, self.config.window)
        dtype = self.project.weight.dtype
        return self.pool(self.backbone(self._frames(clips, dtype)[:, None], lengths)).to(dtype)

    def _frames(self, clips: Tensor, dtype: torch.dtype) -> Tensor:
        return clips.to(dtype) / 255 if clips.dtype == torch.uint8 else clips.to(dtype)

    def to_checkpoint(self) -> checkpoint.Checkpoint:
        return checkpoint.Checkpoint("GaitFM", asdict(self.config), self.state_dict())

    @classmethod
    def from_checkpoint(cls, source: str | PathLike[str] | checkpoint.Checkpoint) -> Self:
        """Open one of our checkpoints or one of the authors', on the CPU and in eval mode."""
        saved = source if isinstance(source, checkpoint.Checkpoint) else checkpoint.Checkpoint.load(source)
        return saved.restore("GaitFM", cls)


def _repeat_short_clips(clips: Tensor, lengths: list[int] | None, window: int) -> tuple[Tensor, list[int] | None]:
    """Repeat each clip end to end until it fills one LMA window."""
    if lengths is None:
        return (clips.repeat(1, -(-window // clips.size(1)), 1, 1) if clips.size(1) < window else clips), None
    if min(lengths) >= window:
        return clips, lengths
    repeated = [-(-window // length) * length for length in lengths]
    filled = torch.nn.functional.pad(clips, (0, 0, 0, 0, 0, max(0, max(repeated) - clips.size(1))))
    for i, length in enumerate(lengths):
        if length < window:
            filled[i, : repeated[i]] = clips[i, :length].repeat(repeated[i] // length, 1, 1)
    return filled, repeated
