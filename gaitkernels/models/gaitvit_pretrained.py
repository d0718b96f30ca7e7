"""A Hugging Face ViT's weights, adapted to Gait-ViT's one channel and few patches."""

import json
import math
import re
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

VIT_B32 = "google/vit-base-patch32-224-in21k"

_ARGUMENTS = {
    "patch": "patch_size",
    "width": "hidden_size",
    "layers": "num_hidden_layers",
    "heads": "num_attention_heads",
    "hidden": "intermediate_size",
    "eps": "layer_norm_eps",
}
_LAYER_MODULES = {
    "norm1": "layernorm_before",
    "self_attn.out_proj": "attention.output.dense",
    "norm2": "layernorm_after",
    "linear1": "intermediate.dense",
    "linear2": "output.dense",
}


def read_encoder(source: str | PathLike[str], size: int) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The arguments of `GaitViT`, and its state_dict without the head, for images of `size` pixels a side."""
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    try:
        settings = json.loads(_fetch(source, "config.json").read_bytes())
        if (settings["model_type"], settings["hidden_act"]) != ("vit", "gelu"):
            raise ValueError(f"it is a {settings['model_type']} with {settings['hidden_act']}, not a vit with gelu")
        config = {ours: settings[theirs] for ours, theirs in _ARGUMENTS.items()}
        tensors = load_file(_fetch(source, "model.safetensors"))
        theirs = {name.removeprefix("vit."): tensor.float() for name, tensor in tensors.items()}
        return config, _adapt(theirs, config["layers"], max(size // config["patch"], 1))
    except KeyError as missing:
        raise ValueError(f"Cannot start from {source}: it is not a ViT, since it has no {missing}") from None
    except (OSError, ValueError, SafetensorError) as error:
        raise ValueError(
            f"Cannot start from {source}, as a folder with config.json and model.safetensors or as a model on the "
            f"Hugging Face Hub: {error}"
        ) from error


def _fetch(source: str | PathLike[str], name: str) -> Path:
    if Path(source).is_dir():
        return Path(source, name)
    # Only what has the form of a model's name is asked of the Hub.
    if not isinstance(source, str) or not re.fullmatch(r"\w[\w.-]*/[\w.-]+", source):
        raise ValueError("there is no such folder")
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(source, name))


def _adapt(theirs: Mapping[str, Tensor], layers: int, grid: int) -> dict[str, Tensor]:
    state = {
        # Summing over the colours equals showing the grey image in all three.
        "patches.weight": theirs["embeddings.patch_embeddings.projection.weight"].sum(1).flatten(1),
        "patches.bias": theirs["embeddings.patch_embeddings.projection.bias"],
        "class_token": theirs["embeddings.cls_token"],
        "positions": _resize_positions(theirs["embeddings.position_embeddings"], grid),
    }
    for kind in ("weight", "bias"):
        state[f"norm.{kind}"] = theirs[f"layernorm.{kind}"]
        for i in range(layers):
            layer = f"encoder.layer.{i}"
            state |= {
                f"layers.{i}.{ours}.{kind}": theirs[f"{layer}.{name}.{kind}"] for ours, name in _LAYER_MODULES.items()
            }
            projections = [theirs[f"{layer}.attention.attention.{name}.{kind}"] for name in ("query", "key", "value")]
            state[f"layers.{i}.self_attn.in_proj_{kind}"] = torch.cat(projections)
    return state


def _resize_positions(positions: Tensor, grid: int) -> Tensor:
    """Interpolate the patches' position embeddings to a `grid` x `grid` image; the class token keeps its own."""
    side = math.isqrt(positions.size(1) - 1)
    image = positions[:, 1:].mT.unflatten(2, (side, side))
    resized = torch.nn.functional.interpolate(image, (grid, grid), mode="bicubic")
    return torch.cat([positions[:, :1], resized.flatten(2).mT], 1)
