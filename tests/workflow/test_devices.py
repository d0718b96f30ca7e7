"""What a command says of its device, and what it checks and chooses there before it starts."""

import pytest
import torch

from gaitkernels import GaitFM
from gaitkernels.checkpoint import Checkpoint
from gaitkernels.cli import main
from gaitkernels.ops import hardware, tuning
from gaitkernels.ops.fpsl import products
from gaitkernels.support import preflight
from gaitkernels.training import fitting, loop, train
from gaitkernels.tuner import launches
from tests.accuracy import needs_gpu

OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 11040). Please update your GPU driver"


@pytest.fixture
def old_driver(monkeypatch):
    def refuse():
        raise RuntimeError(OLD_DRIVER)

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "init", refuse)


@pytest.fixture
def commands(tmp_path, tree, gaitfm_run):
    small = ["--steps=1", "--batch-subjects=2", "--batch-walks=1", "--frames=3", "--branches=global"]
    words = {
        "train": [tree, "--out", tmp_path / "run", *small],
        "evaluate": [gaitfm_run, tree],
        "embed": [gaitfm_run, tree, tmp_path / "embeddings"],
        "identify": [gaitfm_run, tree, tree],
    }
    return {name: [name, *map(str, rest)] for name, rest in words.items()}


@pytest.mark.parametrize("name", ["train", "evaluate", "embed", "identify"])
def test_a_command_says_where_it_runs_and_why_not_on_the_gpu(commands, name, old_driver, capsys):
    assert main(commands[name]) == 0
    said = capsys.readouterr().err
    assert "Running on cpu in float32. Path: CPU path." in said
    assert "No GPU is used" in said and "too old (found version 11040)" in said and "update the driver" in said


def test_an_old_driver_fails_doctor_and_tune_unless_the_cpu_was_asked_for(old_driver, refusal, command):
    assert "too old" in refusal("doctor")
    assert "too old" in refusal("tune")
    assert command("doctor", "--device", "cpu")["gpu_fault"] is None


@pytest.mark.usefixtures("computed")
@pytest.mark.parametrize("name", ["train", "evaluate", "embed"])
def test_wrong_kernels_stop_a_command_before_it_writes(kernels, commands, name, monkeypatch, refusal, tmp_path):
    convolve = products.convolve

    def forgets_a_column(x, occupancy, filters, y, *rest):
        convolve(x, occupancy, filters, y, *rest)
        y[:, :, :, 2] = 0

    monkeypatch.setattr(products, "convolve", forgets_a_column)
    message = refusal(*commands[name])
    assert "the kernels and the reference differ" in message and "GAITKERNELS_BACKEND=torch" in message
    assert not [path for path in tmp_path.rglob("*") if path.suffix == ".pt" or path.name == "embeddings"]


@pytest.mark.usefixtures("computed")
def test_the_first_clips_pass_unless_a_gradient_is_wrong(kernels, monkeypatch):
    model = GaitFM(classes=2, height=4, branches="global").to(kernels)
    clips = [torch.randint(2, (frames, 4, 3), dtype=torch.uint8) * 255 for frames in (1, 4)]
    preflight.check_backbone(model, clips, torch.float32, train=True)
    monkeypatch.setattr(products, "weight_grad", lambda x, occupancy, dy, d_filters, layer: d_filters.zero_())
    with pytest.raises(FloatingPointError, match=r"the gradient of backbone\.1\.weight"):
        preflight.check_backbone(model, clips, torch.float32, train=True)


@pytest.mark.parametrize(
    ("most", "earlier", "expected"),
    [(300, None, 256), (255, None, 128), (70, None, 64), (-5, None, 1), (300, 64, 64), (40, 64, 32)],
)
def test_chunks_are_halved_until_they_fit(most, earlier, expected):
    assert fitting.choose_chunk_size(256, most, earlier) == expected


@needs_gpu
def test_a_batch_that_would_not_fit_runs_in_chunks(tmp_path, tree, gaitfm_settings, monkeypatch, capsys):
    monkeypatch.setattr(fitting, "free_bytes", lambda device: 0)
    train(tree, tmp_path, **gaitfm_settings)
    assert "The batch of 4 clips runs in chunks of 1" in capsys.readouterr().err


def test_a_long_run_tunes_once_and_resumes_with_its_own_settings(kernels, tmp_path, tree, monkeypatch, capsys):
    def last_is_fastest(choice, run, outputs):
        return launches.Trial([*choice.candidates][-1], repr(choice.default), {[*choice.candidates][-1]: 1.0}, {})

    def run(out, **changes):
        tuning._in_use.clear()
        train(tree, tmp_path / out, **changes)
        record = Checkpoint.load(tmp_path / out / "checkpoint.pt").extras["device_choices"]["launch_settings"]
        return "Tuning" in capsys.readouterr().err, record["launches"]

    monkeypatch.setattr(launches, "_try", last_is_fastest)
    monkeypatch.setattr(fitting, "check_backbone", lambda *args, **options: None)
    monkeypatch.setattr(loop.Step, "__call__", lambda step, *inputs: torch.zeros(2, device=step.device))
    monkeypatch.setattr(loop, "LONG_RUN_STEPS", 2)
    small = {"batch_subjects": 2, "batch_walks": 1, "frames": 3, "branches": "global", "crop": 2}
    assert run("short", steps=1, **small) == (False, {})
    has_tuned, settings = run("long", steps=2, **small)
    assert has_tuned and settings
    tuning._in_use.clear()
    assert tuning.settings(hardware.describe(kernels)).launches == settings
    tuning.cache_file(hardware.describe(kernels)).unlink()
    assert run("long", resume=True, steps=4) == (False, settings)
