from copy import deepcopy
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

import gaitkernels
from gaitkernels import GaitFM, GaitViT
from gaitkernels.cli import main
from gaitkernels.integrations.export import export, exported_program
from tests.accuracy import DEVICE, assert_close

WIDTH = 11
needs_onnx = pytest.mark.skipif(not all(map(find_spec, ["onnxscript", "onnxruntime"])), reason="needs the test extra")


def small_vit():
    return GaitViT(3, width=16, layers=1, heads=2, hidden=8)


def run_onnx(path, x):
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    return [torch.from_numpy(y) for y in session.run(None, {session.get_inputs()[0].name: x.numpy()})]


def assert_portable(path):
    import onnx

    graph = onnx.load(path)
    onnx.checker.check_model(graph)
    assert {node.domain for node in graph.graph.node} == {""}
    assert str(Path(gaitkernels.__file__).parent).encode() not in path.read_bytes()


@needs_onnx
@pytest.mark.parametrize(("variant", "parts"), [("casia-b", 8), ("ou-mvlp", 2)])
def test_gaitfm_in_onnxruntime_at_any_size(variant, parts, tmp_path, strict):
    model = GaitFM(variant, 3, height=16, parts=parts)
    # Running statistics that are not the initial ones, and embeddings of a trained model's size.
    model.norm.momentum = 1.0
    model(torch.rand(4, 3, 16, WIDTH))
    model.to_checkpoint().save(tmp_path / "model.pt")
    assert main(["export", str(tmp_path / "model.pt"), str(tmp_path / "model.onnx")]) == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.onnx", "model.pt"]
    assert_portable(tmp_path / "model.onnx")
    for batch, frames in [(3, 1), (1, 2), (1, 17), (1, 90)]:
        clips = (torch.rand(batch, frames, 16, WIDTH) < 0.4).float()
        with torch.no_grad():
            assert_close(run_onnx(tmp_path / "model.onnx", clips), model.eval()(clips), 1e-4)


@needs_onnx
def test_gaitvit_in_onnxruntime(tmp_path):
    model, path = small_vit().eval(), tmp_path / "model.onnx"
    export(model, path)
    assert_portable(path)
    for images in (torch.rand(1, 1, 64, 64), torch.rand(5, 1, 64, 64)):
        assert_close(run_onnx(path, images), [model(images)], 1e-4)


def test_gaitfm_as_a_saved_program_and_the_model_is_unchanged(tmp_path):
    model = GaitFM(classes=3, height=8, parts=2, chunk_size=1)
    random_state = torch.get_rng_state()
    export(model, tmp_path / "model.pt2", width=WIDTH)
    assert model.training
    assert torch.get_rng_state().equal(random_state)
    program = torch.export.load(tmp_path / "model.pt2")
    assert not any("gaitkernels" in str(node.target) for node in program.graph.nodes)
    for batch, frames in [(1, 1), (3, 5), (1, 17), (2, 90)]:
        clips = torch.rand(batch, frames, 8, WIDTH)
        assert_close(program.module()(clips), model.eval()(clips), 1e-4)


def test_gaitvit_as_a_program():
    model = small_vit().eval()
    program = exported_program(deepcopy(model).to(DEVICE)).module()
    for images in (torch.rand(1, 1, 64, 64), torch.rand(5, 1, 64, 64)):
        assert_close([program(images)], [model(images)])


def test_torch_export_takes_gaitfm_itself():
    model, dynamic = GaitFM(classes=3, height=8).eval(), dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)
    program = torch.export.export(model, (torch.rand(2, 30, 8, WIDTH),), dynamic_shapes=(dynamic,)).module()
    # torch 2.11 ties max_pool3d to the example's number of leftover frames, which exported_program avoids.
    frames = 17 if torch.__version__ >= "2.14" else 18
    for clips in (torch.rand(1, frames, 8, WIDTH), torch.rand(3, 90, 8, WIDTH)):
        assert_close(program(clips), model(clips), 1e-4)


@pytest.mark.parametrize(("name", "message"), [("taken.onnx", "already exists"), ("model.txt", "suffix")])
def test_bad_outputs(name, message, tmp_path, capsys):
    small_vit().to_checkpoint().save(tmp_path / "model.pt")
    (tmp_path / "taken.onnx").write_text("mine")
    assert main(["export", str(tmp_path / "model.pt"), str(tmp_path / name)]) == 1
    assert message in capsys.readouterr().err
    assert (tmp_path / "taken.onnx").read_text() == "mine"
    assert len(list(tmp_path.iterdir())) == 2
