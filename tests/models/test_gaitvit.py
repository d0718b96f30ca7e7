from pathlib import Path

import pytest
import torch
from huggingface_hub import try_to_load_from_cache

from gaitkernels import GaitFM, GaitViT
from gaitkernels.models.gaitvit_pretrained import VIT_B32
from tests.workflow.trees import write_tiny_vit

TINY = {"width": 8, "layers": 2, "heads": 2, "hidden": 8}


def images(size):
    return torch.linspace(0, 40, 2 * size * size).sin().abs().view(2, 1, size, size)


def test_the_default_is_vit_b32_on_four_patches():
    with torch.device("meta"):
        model = GaitViT(124)
        assert model(torch.empty(3, 1, 64, 64)).shape == (3, 124)
    assert model.positions.shape == (1, 5, 768)
    assert [layer.self_attn.num_heads for layer in model.layers] == [12] * 12
    assert sum(weight.numel() for weight in model.layers.parameters()) == 85_054_464


def test_layers_start_from_different_weights():
    first, second = GaitViT(2, **TINY).layers
    assert not first.linear1.weight.equal(second.linear1.weight)


@pytest.mark.parametrize("prefix", ["", "vit."])
def test_a_loaded_encoder_gives_the_recorded_outputs_of_transformers(tmp_path, prefix):
    model = GaitViT.from_pretrained(3, write_tiny_vit(tmp_path, prefix), size=8)
    recorded = torch.tensor([[-0.41103, 0.372831, 1.916199, 0.004911], [-0.565288, 0.540704, 2.087874, -0.274426]])
    torch.testing.assert_close(model.encode(images(8))[:, :4], recorded, rtol=0, atol=1e-5)


@pytest.mark.parametrize("source", ["tiny", VIT_B32])
def test_a_loaded_encoder_equals_the_original(tmp_path, source):
    transformers = pytest.importorskip("transformers")
    if source == "tiny":
        folder, size = write_tiny_vit(tmp_path), 8
    elif isinstance(cached := try_to_load_from_cache(source, "model.safetensors"), str):
        folder, size = Path(cached).parent, 64
    else:
        pytest.skip(f"{source} has not been downloaded")
    original = transformers.ViTModel.from_pretrained(folder, add_pooling_layer=False).eval()
    with torch.no_grad():
        expected = original((2 * images(size) - 1).expand(-1, 3, -1, -1), interpolate_pos_encoding=True)[0][:, 0]
        encoded = GaitViT.from_pretrained(3, folder, size=size).eval().encode(images(size))
    torch.testing.assert_close(encoded, expected, rtol=0, atol=1e-5)


def test_a_folder_that_is_no_vit_is_named(tmp_path):
    with pytest.raises(ValueError, match=r"config\.json"):
        GaitViT.from_pretrained(3, tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "bert", "hidden_act": "gelu"}')
    with pytest.raises(ValueError, match="it is a bert"):
        GaitViT.from_pretrained(3, tmp_path)
    with pytest.raises(ValueError, match="no such folder"):
        GaitViT.from_pretrained(3, tmp_path / "missing")


def test_a_checkpoint_restores_the_model(tmp_path):
    model = GaitViT(3, size=96, **TINY).eval()
    model.to_checkpoint().save(tmp_path / "model.pt")
    assert GaitViT.from_checkpoint(tmp_path / "model.pt")(images(96)).equal(model(images(96)))
    with pytest.raises(ValueError, match="GaitViT"):
        GaitFM.from_checkpoint(tmp_path / "model.pt")


@pytest.mark.parametrize("wrong", [torch.zeros(2, 64, 64), torch.zeros(2, 1, 64, 44), torch.zeros(2, 1, 64, 64).byte()])
def test_wrong_images_are_named(wrong):
    with pytest.raises(ValueError, match=r"\[N, 1, 64, 64\]"):
        GaitViT(2, **TINY)(wrong)


@pytest.mark.parametrize("arguments", [{"classes": 0}, {"classes": 2, "size": 44}, {"classes": 2, "width": 10}])
def test_wrong_arguments_are_named(arguments):
    with pytest.raises(ValueError, match=f"{list(arguments)[-1]} must"):
        GaitViT(**arguments)
