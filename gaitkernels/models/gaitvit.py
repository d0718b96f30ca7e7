"""Gait-ViT (Mogan et al., "Gait-ViT: Gait Recognition with Vision Transformer", Sensors 22, 7362)."""

from os import PathLike
from typing import Any, Self

import torch
from torch import Tensor, nn

from gaitkernels.checkpoint import Checkpoint
from gaitkernels.models.gaitvit_pretrained import VIT_B32, read_encoder
from gaitkernels.reference.checks import check_count


class GaitViT(nn.Module):
    """Gait energy images `[N, 1, size, size]` in 0-1 to logits `[N, classes]`. The defaults are ViT-B/32.

    Args:
        patch: The side of a patch, in pixels.
        width: The size of a token.
        hidden: The size of each layer's feed-forward block.
        eps: LayerNorm's epsilon.
    """

    def __init__(
        self,
        classes: int,
        *,
        size: int = 64,
        patch: int = 32,
        width: int = 768,
        layers: int = 12,
        heads: int = 12,
        hidden: int = 3072,
        eps: float = 1e-12,
    ) -> None:
        super().__init__()
        counts = {"classes": classes, "size": size, "patch": patch, "width": width}
        counts |= {"layers": layers, "heads": heads, "hidden": hidden}
        for name, count in counts.items():
            check_count(name, count)
        for whole, part in (("size", "patch"), ("width", "heads")):
            if counts[whole] % counts[part]:
                raise ValueError(f"{whole} must be a multiple of {part}={counts[part]}, got {counts[whole]}")
        self.config: dict[str, Any] = {name: int(count) for name, count in counts.items()} | {"eps": eps}

        self.patches = nn.Linear(patch * patch, width)
        self.class_token = nn.Parameter(nn.init.normal_(torch.empty(1, 1, width), std=0.02))
        self.positions = nn.Parameter(nn.init.normal_(torch.empty(1, 1 + (size // patch) ** 2, width), std=0.02))
        # Not nn.TransformerEncoder, which would start every layer from the same weights.
        self.layers = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(width, heads, hidden, 0.0, "gelu", eps, batch_first=True, norm_first=True)
                for _ in range(layers)
            )
        )
        self.norm = nn.LayerNorm(width, eps)
        self.head = nn.Sequential(nn.Linear(width, width), nn.Sigmoid(), nn.Linear(width, classes))

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.encode(images))

    def encode(self, images: Tensor) -> Tensor:
        """The class token after the last layer, `[N, width]`: the paper's image representation."""
        size, patch = self.config["size"], self.config["patch"]
        if images.shape[1:] != (1, size, size) or not images.is_floating_point():
            raise ValueError(
                f"images must be floats of shape [N, 1, {size}, {size}], got {images.dtype} {list(images.shape)}"
            )
        # ViT was pretrained on pixels from -1 to 1.
        pixels = (2 * images[:, 0] - 1).unfold(1, patch, patch).unfold(2, patch, patch)
        patches = self.patches(pixels.flatten(3).flatten(1, 2))
        tokens = torch.cat([self.class_token.expand(images.size(0), -1, -1), patches], 1) + self.positions
        return self.norm(self.layers(tokens)[:, 0])

    @classmethod
    def from_pretrained(cls, classes: int, source: str | PathLike[str] = VIT_B32, *, size: int = 64) -> Self:
        """Start from a Hugging Face ViT, by name or from a local folder. Only the head is new."""
        config, encoder = read_encoder(source, size)
        model = cls(classes, size=size, **config)
        model.load_state_dict(encoder | model.head.state_dict(prefix="head."))
        return model

    def to_checkpoint(self) -> Checkpoint:
        return Checkpoint("GaitViT", dict(self.config), self.state_dict())

    @classmethod
    def from_checkpoint(cls, source: str | PathLike[str] | Checkpoint) -> Self:
        """Open a checkpoint, on the CPU and in eval mode."""
        saved = source if isinstance(source, Checkpoint) else Checkpoint.load(source)
        return saved.restore("GaitViT", cls)
