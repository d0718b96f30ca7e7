import pytest
import torch

from gaitkernels import GaitFM
from gaitkernels.integrations.opengait import OpenGaitFM
from tests.integrations.networks import Framework

CONFIG = {"model": "GaitFM", "channels": [32, 64, 128], "class_num": 3, "height": 8}


class Model(OpenGaitFM, Framework):
    pass


def embed(model, clips, lengths=None):
    return model(([clips], None, None, None, lengths))["inference_feat"]["embeddings"]


def test_a_training_batch():
    model, clips, labels = Model(CONFIG), torch.rand(2, 4, 8, 6, requires_grad=True), torch.arange(2)
    result = model(([clips], labels, None, None, None))
    triplet, softmax = (result["training_feat"][name] for name in ("triplet", "softmax"))
    assert (triplet["embeddings"].shape, softmax["logits"].shape) == ((2, 128, 16), (2, 3, 16))
    assert triplet["labels"] is softmax["labels"] is labels
    assert result["visual_summary"]["image/sils"].shape == (8, 1, 8, 6)
    softmax["logits"].square().sum().backward()
    assert clips.grad is None
    assert all(parameter.grad is not None for parameter in model.parameters())


def test_packed_clips_give_what_each_gives_alone():
    model, clips = Model(CONFIG).eval(), [torch.rand(1, frames, 8, 6) for frames in (1, 7, 4)]
    packed = embed(model, torch.cat(clips, 1), torch.tensor([[1, 7, 4]]))
    torch.testing.assert_close(packed, torch.cat([embed(model, clip) for clip in clips]))


@pytest.mark.parametrize(("variant", "channels"), [("casia-b", [32, 64, 128]), ("ou-mvlp", [32, 64, 128, 256])])
def test_checkpoints_pass_both_ways(variant, channels, tmp_path):
    model, ours = Model(CONFIG | {"channels": channels, "height": 16}).eval(), GaitFM(variant, 3, height=16).eval()
    clips = torch.rand(1, 3, 16, 6)
    torch.save({"model": model.state_dict(), "iteration": 1}, tmp_path / "opengait.pt")
    assert GaitFM.from_checkpoint(tmp_path / "opengait.pt")(clips)[0].equal(embed(model, clips))
    ours.to_checkpoint().save_for_authors(tmp_path / "authors.pt")
    model.load_state_dict(torch.load(tmp_path / "authors.pt")["model"])
    assert embed(model, clips).equal(ours(clips)[0])


def test_a_partial_checkpoint_is_reported_by_name():
    model, state = Model(CONFIG), Model(CONFIG).state_dict()
    state["extra"] = state.pop("Head1.fc_bin")
    assert tuple(model.load_state_dict(state, strict=False)) == (["Head1.fc_bin"], ["extra"])
    assert model.state_dict()["Head0.fc_bin"].equal(state["Head0.fc_bin"])


@pytest.mark.parametrize(
    ("config", "named"),
    [
        (CONFIG | {"channels": [8, 16]}, "channels"),
        (CONFIG | {"chunk": 4}, "chunk"),
        ({"model": "GaitFM"}, "class_num"),
    ],
)
def test_bad_configurations(config, named):
    with pytest.raises(ValueError, match=named):
        Model(config)
