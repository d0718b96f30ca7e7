"""The command line itself, the pictures and the demo."""

import json
import subprocess
import sys

import matplotlib
import numpy as np
import pytest
import torch
from PIL import Image

from gaitkernels import demo
from gaitkernels.cli import COMMANDS, main
from gaitkernels.data import prepare, synthetic
from gaitkernels.data.walk import Label
from gaitkernels.evaluation import Embeddings
from tests.workflow.trees import ROOT, SMALL_DEMO, raw_frames, write_images, write_opengait_tree, write_pickle

LIBRARIES = {"cv2", "huggingface_hub", "matplotlib", "pydantic", "safetensors", "sklearn", "tensorboard"}


def test_the_library_and_its_help_load_none_of_the_workflows_libraries():
    script = """
import atexit, sys, gaitkernels.cli, gaitkernels.data.synthetic
atexit.register(lambda: print(*sys.modules))
gaitkernels.cli.main(["--help"])
"""
    run = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0 and "prepare" in run.stdout
    assert not LIBRARIES & set(run.stdout.split())


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([name, "--help"])
    assert f"gaitkernels {name}" in capsys.readouterr().out


def test_the_help_of_train_shows_the_recipes_values(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    with pytest.raises(SystemExit):
        main(["train", "--help"])
    text = capsys.readouterr().out
    assert "(casia-b: 80000; ou-mvlp: 160000)" in text and "(default: global,part)" in text


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        (["trian"], "The nearest is 'train'"),
        (["train", "data", "--learning_rate=1"], "The nearest is '--learning-rate'"),
        (["train", "data", "--recipe", "gaitvit"], "The nearest is 'gait-vit'"),
        (["train", "data", "--device", "gpu"], "auto, cpu, cuda"),
        (["train", "data", "--batch-size", "8"], "'--batch-subjects' or '--batch-walks'"),
        (["train", "data", "--lr", "1"], "The choices are '--help', '--json'"),
        (["evaluate", "missing.pt", "data"], "error: missing.pt: No such file"),
        (["evaluate", ".", "data"], "not the folder of a trained run"),
        (["embed", "run", "data", f"{__file__}/out"], "test_commands.py is a file"),
        (["evaluate", "run", "data", "--heat-map", f"{__file__}/views.png"], "test_commands.py is a file"),
        (["prepare", "raw", __file__], "test_commands.py is a file"),
        (["prepare", __file__, "out"], "give a folder of walks"),
        (["plot", "tsne", "embeddings", "out.png", "--walk", "ann"], "takes no --walk"),
        (["prepare", "raw", "out", "--layout", "casiab"], "The nearest is 'casia-b'"),
        (["prepare", "missing", "out"], "no folder missing"),
        (["plot", "attention", "data", "out.png"], "CHECKPOINT DATA OUT"),
        (["plot", "cycles", "data", "out.doc"], ".png"),
    ],
)
def test_a_slip_gets_a_hint(words, hint, refusal):
    assert hint in refusal(*words)


def test_training_on_images_points_to_prepare(tmp_path, refusal):
    write_images(tmp_path / "ann", raw_frames())
    assert "gaitkernels prepare" in refusal("train", tmp_path)


def test_names_stay_text_in_the_terminal_and_in_pictures(tmp_path, gaitfm_run, command, capsys):
    names = ["$\\nope$", "_under", "[bold]"]
    data = write_opengait_tree(tmp_path / "data", names, ["a", "b"], ["000"])
    command("embed", gaitfm_run, data, tmp_path / "embeddings")
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        command("plot", "tsne", tmp_path / "embeddings", tmp_path / "tsne.svg")
    assert all(f"{name}</text>" in (tmp_path / "tsne.svg").read_text() for name in names)

    (data / "_under").rename(data / "\x1b[2J")
    assert main(["identify", str(gaitfm_run), str(data), str(data), "--device", "cpu"]) == 0
    text = capsys.readouterr().out
    assert "\x1b" not in text and "\\x1b[2J" in text and "[bold]" in text


@pytest.mark.filterwarnings("error:constrained_layout")
def test_a_tsne_of_many_subjects_keeps_room_for_the_points(tmp_path, command):
    labels = [Label(f"subject-{index}", "", "") for index in range(120)]
    Embeddings(torch.arange(120.0).view(-1, 1, 1), labels, "").save(tmp_path / "embeddings")
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        command("plot", "tsne", tmp_path / "embeddings", tmp_path / "tsne.svg", "--subjects", 120)
    text = (tmp_path / "tsne.svg").read_text()
    assert "120 walks" in text and "subject-0" not in text


def test_energy_images_are_the_mean_of_a_walk_or_of_each_cycle(tmp_path, command, refusal):
    frames = synthetic.walk(0, 80)
    write_pickle(tmp_path / "data", "ann/a/090", frames)
    command("gei", tmp_path / "data", tmp_path / "walks")
    assert np.abs(np.array(Image.open(tmp_path / "walks/ann/a/090/gei.png")) - frames.mean(0)).max() < 0.501
    assert "--overwrite" in refusal("gei", tmp_path / "data", tmp_path / "walks")
    assert "already aligned to 64" in refusal("gei", tmp_path / "data", tmp_path / "large", "--size", 128)

    assert command("gei", tmp_path / "data", tmp_path / "cycles", "--per-cycle")["images"] == 2
    for path in (tmp_path / "cycles/ann/a/090").iterdir():
        first, last = map(int, path.name.split("-")[:2])
        assert np.abs(np.array(Image.open(path)) - frames[first : last + 1].mean(0)).max() < 0.501


def test_energy_images_stay_inside_their_folder(tmp_path, tree, refusal):
    index = prepare(tree, tmp_path / "data").out / "walks.json"
    content = json.loads(index.read_text())
    content["walks"][0][0] = "../outside"
    index.write_text(json.dumps(content))
    assert "outside" in refusal("gei", tmp_path / "data", tmp_path / "out")
    assert not (tmp_path / "outside").exists()


def test_a_picture_of_an_unknown_walk_names_the_nearest(tmp_path, tree, gaitfm_run, refusal):
    message = refusal("plot", "attention", gaitfm_run, tree, tmp_path / "out.png", "--walk", "ann/a/90")
    assert "The nearest is 'ann/a/090'" in message


def test_the_demo_runs_every_stage(tmp_path, monkeypatch, command, refusal):
    for name, value in SMALL_DEMO.items():
        monkeypatch.setattr(demo, name, value)
    result = command("demo", tmp_path, "--steps", 2)
    assert result["training"]["progress"]["step"] == 2
    assert (result["training"]["subjects"], result["evaluation"]["subjects"]) == (3, 2)
    assert len(result["pictures"]) == 4
    assert all(len(np.unique(Image.open(path).convert("L"))) > 50 for path in result["pictures"])
    assert "not empty" in refusal("demo", tmp_path)
