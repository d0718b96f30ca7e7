"""Small data sets on disk, in the field's layouts, and what a test needs to start other processes."""

import json
import os
import pickle
import sys
from itertools import product
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from gaitkernels.data import synthetic
from gaitkernels.data.images import write_png

ROOT = Path(__file__).parents[2]
SMALL_DEMO = {"SUBJECTS": 5, "VIEWS": (0, 90), "SIZE": 8, "FRAMES": 3, "SHOWN_FRAMES": 6}
TORCHRUN = [
    sys.executable,
    "-m",
    "torch.distributed.run",
    "--standalone",
    "--local-addr=127.0.0.1",
    "--nproc-per-node=2",
]


def child_environment():
    """Lets another process import what this one does, from any folder."""
    return os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))}


def raw_frames(subject=0, count=3):
    """Camera-like frames: a binary walker off centre in a larger image."""
    walker = np.where(synthetic.walk(subject, count) > 127, 255, 0).astype(np.uint8)
    return np.pad(walker, ((0, 0), (21, 11), (45, 19)))


def write_images(folder, frames):
    for index, frame in enumerate(frames, 1):
        write_png(folder / f"{index:03}.png", frame)


def write_pickle(root, name, content, protocol=4):
    path = root / name / f"{name.rpartition('/')[2]}.pkl"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(pickle.dumps(content, protocol))
    return path


def write_opengait_tree(root, subjects, conditions, views, size=8, frames=5):
    """A subject looks the same in every walk, so that any model tells subjects apart."""
    for number, subject in enumerate(subjects):
        walk = synthetic.walk(number, frames, size=size)
        for condition, view in product(conditions, views):
            write_pickle(root, f"{subject}/{condition}/{view}", walk)
    return root


def write_tiny_vit(folder, prefix=""):
    """A two-layer ViT with seeded weights, saved as Hugging Face saves one."""
    width, hidden, patch, image = 16, 24, 4, 28
    shapes = {
        "embeddings.cls_token": (1, 1, width),
        "embeddings.position_embeddings": (1, 1 + (image // patch) ** 2, width),
    }
    modules = {"embeddings.patch_embeddings.projection": (width, 3, patch, patch), "layernorm": (width,)}
    for layer in ("encoder.layer.0", "encoder.layer.1"):
        for name in ("attention.query", "attention.key", "attention.value", "output.dense"):
            modules[f"{layer}.attention.{name}"] = (width, width)
        modules |= {f"{layer}.intermediate.dense": (hidden, width), f"{layer}.output.dense": (width, hidden)}
        modules |= {f"{layer}.layernorm_before": (width,), f"{layer}.layernorm_after": (width,)}
    for name, shape in modules.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    rng = np.random.RandomState(0)
    tensors = {
        prefix + name: rng.normal("layernorm" in name and "weight" in name, 0.2, shape).astype(np.float32)
        for name, shape in shapes.items()
    }
    config = {"model_type": "vit", "hidden_act": "gelu", "hidden_size": width, "intermediate_size": hidden}
    config |= {"patch_size": patch, "image_size": image, "num_hidden_layers": 2, "num_attention_heads": 2}
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config | {"layer_norm_eps": 1e-12}))
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder
