from pathlib import Path

import numpy as np
import pytest
import torch

from gaitkernels import GaitFM
from gaitkernels.checkpoint import Checkpoint
from tests.golden import recipe


def authors_state(variant):
    return {name: torch.tensor(value) for name, value in recipe.state_dict(variant, 5, 0).items()}


@pytest.mark.parametrize("variant", recipe.STAGES)
def test_to_and_from_the_authors_format(tmp_path, variant):
    theirs, optimizer = authors_state(variant), torch.optim.Adam([torch.zeros(1, requires_grad=True)])
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [7]).state_dict()
    torch.save(
        {"model": theirs, "optimizer": optimizer.state_dict(), "scheduler": scheduler, "iteration": 9},
        tmp_path / "a.pt",
    )
    model = GaitFM.from_checkpoint(tmp_path / "a.pt")
    assert (model.config.variant, model.config.classes, model.config.height, model.training) == (variant, 5, 64, False)
    model.to_checkpoint().save_for_authors(tmp_path / "b.pt")
    torch.testing.assert_close(torch.load(tmp_path / "b.pt")["model"], theirs, rtol=0, atol=0)


def test_our_format_remembers_the_options(tmp_path):
    model = GaitFM(classes=np.int64(3), height=16, parts=(10, 6), branches="part", window=2, pooling="gem")
    model.to_checkpoint().save(tmp_path / "model.pt")
    opened = GaitFM.from_checkpoint(str(tmp_path / "model.pt"))
    assert opened.config == model.config
    torch.testing.assert_close(opened.state_dict(), model.state_dict(), rtol=0, atol=0)
    with pytest.raises(ValueError, match="the authors' code has only GaitFM with branches="):
        model.to_checkpoint().save_for_authors(tmp_path / "theirs.pt")


def test_version_1_layout(tmp_path):
    """Stored checkpoints depend on these names."""
    shapes = {"backbone.0.weight": (1, 32, 1), "backbone.1.weight": (1, 32, 32)}
    for branch, parts in enumerate((1, 8)):
        for position, channels in {0: (64, 32), 2: (128, 64), 3: (128, 128)}.items():
            shapes[f"backbone.2.{branch}.{position}.weight"] = (parts, *channels)
    state = {name: torch.ones(*shape, 3, 3, 3) for name, shape in shapes.items()}
    state |= {f"norm.{name}": torch.ones(128) for name in ("weight", "bias", "running_mean", "running_var")}
    state |= {"norm.num_batches_tracked": torch.tensor(1), "pool.p": torch.ones(1), "pool.weight": torch.ones(128)}
    state |= {"project.weight": torch.ones(16, 128, 128), "classify.weight": torch.ones(16, 128, 2)}
    config = {"variant": "casia-b", "classes": 2, "height": 8, "parts": 8, "shared": False}
    config |= {"branches": ("global", "part"), "window": 3, "pooling": "wgem"}
    header = {"format": "gaitkernels checkpoint", "version": 1, "architecture": "GaitFM"}
    torch.save({**header, "config": config, "model": state, "extras": {}}, tmp_path / "model.pt")
    assert all(value.eq(1).all() for value in GaitFM.from_checkpoint(tmp_path / "model.pt").state_dict().values())


class _TouchesAFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_nothing_in_a_file_is_executed(tmp_path):
    torch.save({"model": _TouchesAFile(tmp_path / "ran")}, tmp_path / "model.pt")
    with pytest.raises(ValueError, match="only tensors and plain values"):
        GaitFM.from_checkpoint(tmp_path / "model.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ([1], "holds a list"),
        ({"model": {"fc.weight": torch.ones(1)}}, "has no tensor 'conv3d1.0.conv3d.weight'"),
        ({"model": 3}, "is not a gaitkernels checkpoint"),
        ({"format": "gaitkernels checkpoint", "version": 2}, "format version 2; upgrade"),
        ({"format": "gaitkernels checkpoint", "version": 1}, "damaged: it has no 'architecture'"),
    ],
)
def test_other_files_are_named_for_what_they_are(tmp_path, contents, message):
    torch.save(contents, tmp_path / "model.pt")
    with pytest.raises(ValueError, match=message):
        GaitFM.from_checkpoint(tmp_path / "model.pt")


@pytest.mark.parametrize("size", [0, 100, 1000])
def test_truncated_file(tmp_path, size):
    Checkpoint("GaitFM", {}, {"weight": torch.ones(1000)}).save(tmp_path / "model.pt")
    (tmp_path / "model.pt").write_bytes((tmp_path / "model.pt").read_bytes()[:size])
    with pytest.raises(ValueError, match="is damaged"):
        Checkpoint.load(tmp_path / "model.pt")


@pytest.mark.parametrize("content", [b"steps = 5", b"J", b"U\x01\xff", b"\x80\x02X\x01\0\0\0\xff", b"\x89PNG"])
def test_a_file_of_another_kind(tmp_path, content):
    (tmp_path / "model.pt").write_bytes(content)
    with pytest.raises(ValueError, match="is not a checkpoint"):
        Checkpoint.load(tmp_path / "model.pt")


def test_unknown_arguments_are_named():
    with pytest.raises(ValueError, match="unexpected keyword argument 'depth'"):
        GaitFM.from_checkpoint(Checkpoint("GaitFM", {"depth": 3}, {}))


def test_a_failed_save_keeps_the_old_file(tmp_path):
    Checkpoint("GaitFM", {}, {}, {"step": 1}).save(tmp_path / "model.pt")
    with pytest.raises(ValueError, match="only tensors and plain values"):
        Checkpoint("GaitFM", {}, {}, {"step": np.ones(1)}).save(tmp_path / "model.pt")
    assert Checkpoint.load(tmp_path / "model.pt").extras == {"step": 1}
    assert [path.name for path in tmp_path.iterdir()] == ["model.pt"]
