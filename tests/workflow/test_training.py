import itertools
import json
import math
import subprocess
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from gaitkernels import GaitFM, GaitViT
from gaitkernels.checkpoint import Checkpoint
from gaitkernels.data import open_dataset, prepare
from gaitkernels.data.dropped import Dropped
from gaitkernels.data.splits import split_walks
from gaitkernels.evaluation import evaluate
from gaitkernels.evaluation.closed_set import closed_set
from gaitkernels.evaluation.recognizer import Recognizer
from gaitkernels.support.files import sole_writer
from gaitkernels.training import loop, tasks, train
from gaitkernels.training import step as steps_module
from gaitkernels.training.batches import ClipBatches, CycleBatches, Cycles
from gaitkernels.training.recipes import make_recipe
from gaitkernels.training.step import Step
from tests.accuracy import needs_gpu
from tests.workflow.trees import TORCHRUN, child_environment, write_opengait_tree, write_pickle


def assert_same_weights(first, second):
    torch.testing.assert_close(Checkpoint.load(first).state, Checkpoint.load(second).state, rtol=0, atol=0)


def scalars(run, tag):
    return {event.step: event.value for event in EventAccumulator(str(run)).Reload().Scalars(tag)}


def change_losses(monkeypatch, kind, change):
    """Pass each step's number and losses through `change`."""
    monkeypatch.setattr(steps_module, "WARM_UP_STEPS", math.inf)  # a CUDA graph would call neither again
    forward, steps = kind.forward, itertools.count(1)
    monkeypatch.setattr(kind, "forward", lambda *inputs: change(next(steps), forward(*inputs)))


def test_a_batch_is_p_subjects_by_k_distinct_walks_of_consecutive_frames(tmp_path):
    for subject, take in itertools.product(range(4), range(3)):
        frames = torch.zeros(9, 8, 8, dtype=torch.uint8)
        frames[:, :3, 4] = torch.stack([torch.full((9,), subject), torch.full((9,), take), torch.arange(9)], 1)
        write_pickle(tmp_path, f"{subject}/{take}/000", frames.numpy())
    recipe = make_recipe({"base": "casia-b", "batch_subjects": 3, "batch_walks": 2, "frames": 4})
    batches = ClipBatches(open_dataset(tmp_path), list("0123"), 8, 2, recipe)
    starts = set()
    for step in range(20):
        clips, labels = batches[step]
        assert (clips.dtype, clips.shape) == (torch.uint8, (6, 4, 8, 2))
        subjects, takes, frames = clips[:, :, :3, 1].unbind(2)
        assert subjects[:, 0].tolist() == labels.tolist()
        assert list(Counter(labels.tolist()).values()) == [2, 2, 2]
        assert len(set(zip(labels.tolist(), takes[:, 0].tolist()))) == 6
        assert (frames.diff() == 1).all()
        starts |= set(frames[:, 0].tolist())
    assert starts == set(range(6))


def test_each_epoch_shows_every_cycle_in_a_new_order(tmp_path):
    subjects = list("abcdefg")
    walks = open_dataset(write_opengait_tree(tmp_path, subjects, ["1"], ["000"]))
    batches = CycleBatches(Cycles(walks, subjects, 8), make_recipe({"base": "gait-vit", "batch": 4}))
    first, second = (torch.cat([batches[step][2] for step in steps]).tolist() for steps in ((0, 1), (2, 3)))
    assert set(first) == set(second) == set(range(7))
    assert first != second


def test_a_killed_run_resumes_to_the_same_weights(tmp_path, tree, gaitfm_settings, monkeypatch):
    monkeypatch.setitem(loop.STEPS_PER_READ, "cuda", 1)  # so that a GPU logs every step too
    settings = gaitfm_settings | {"steps": 5, "milestones": [3], "checkpoint_every": 2}
    unbroken = train(tree, tmp_path / "unbroken", **settings)

    def interrupt(step, losses):
        if step == 4:
            raise KeyboardInterrupt
        return losses

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt, match="continues from step 2"):
        change_losses(patch, tasks.GaitFMLosses, interrupt)
        train(tree, tmp_path / "broken", **settings)
    resumed = train(tree, tmp_path / "broken", resume=True)
    assert_same_weights(resumed.model, unbroken.model)
    rates = scalars(tmp_path / "broken", "learning_rate")
    assert rates == pytest.approx({1: 1e-4, 2: 1e-4, 3: 1e-4, 4: 1e-5, 5: 1e-5})
    assert scalars(tmp_path / "broken", "loss/triplet") == scalars(tmp_path / "unbroken", "loss/triplet")


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_gaitvit_resumes_to_the_same_weights(tmp_path, tree, gaitvit_settings, precision):
    settings = gaitvit_settings | {"precision": precision}
    unbroken = train(tree, tmp_path / "unbroken", **settings | {"epochs": 4})
    train(tree, tmp_path / "broken", **settings)
    assert train(tree, tmp_path / "broken", resume=True, epochs=4).progress == unbroken.progress
    for name in ("model.pt", "checkpoint.pt"):
        assert_same_weights(tmp_path / "broken" / name, tmp_path / "unbroken" / name)


def test_a_run_is_neither_replaced_nor_resumed_as_another(tmp_path, tree, gaitfm_run, refusal):
    assert "--resume" in refusal("train", tree, "--out", gaitfm_run)
    assert "margin=0.2" in refusal("train", tree, "--out", gaitfm_run, "--resume", "--margin", 0.3)
    assert "base='casia-b'" in refusal("train", tree, "--out", gaitfm_run, "--resume", "--recipe", "gait-vit")
    other = write_opengait_tree(tmp_path, list("vwxyz"), ["a"], ["000"])
    assert "other training walks" in refusal("train", other, "--out", gaitfm_run, "--resume")
    assert "checkpoint.pt" in refusal("train", tree, "--out", tmp_path / "new", "--resume")


def test_a_prepared_folder_with_spawned_workers_trains_as_the_tree_does(
    tmp_path, tree, gaitfm_settings, gaitfm_run, monkeypatch
):
    monkeypatch.setattr(loop, "DataLoader", partial(loop.DataLoader, multiprocessing_context="spawn"))
    prepare(tree, tmp_path / "data")
    trained = train(tmp_path / "data", tmp_path / "run", workers=1, **gaitfm_settings)
    assert_same_weights(trained.model, gaitfm_run / "model.pt")
    assert not torch.distributed.is_initialized()


def test_two_commands_cannot_write_to_one_folder(tmp_path, tree, gaitfm_settings):
    with sole_writer(tmp_path):
        for write in (prepare, partial(train, **gaitfm_settings)):
            with pytest.raises(FileExistsError, match="Another command"):
                write(tree, tmp_path)
    assert not list(tmp_path.glob("[!.]*"))


def test_a_run_that_ran_out_of_memory_starts_again_in_chunks(tmp_path, tree, gaitfm_settings, monkeypatch):
    def exhaust(step, losses):
        raise torch.OutOfMemoryError

    with monkeypatch.context() as patch, pytest.raises(MemoryError, match="--chunk-size 2 "):
        change_losses(patch, tasks.GaitFMLosses, exhaust)
        train(tree, tmp_path, **gaitfm_settings)
    assert train(tree, tmp_path, chunk_size=2, **gaitfm_settings).progress.step == 2


def test_a_bad_pickle_is_reported_before_training(tmp_path, gaitfm_settings):
    data = write_opengait_tree(tmp_path / "data", ["ann", "bob"], ["a"], ["000"])
    broken = write_pickle(data, "ann/b/000", "text")
    trained = train(data, tmp_path / "run", split="all", **gaitfm_settings)
    assert trained.dropped == {".pkl that is not one array": [str(broken)]}


@pytest.mark.usefixtures("computed")
@pytest.mark.parametrize("steps_per_read", [1, 25])
def test_a_nan_loss_stops_the_run_and_keeps_the_last_good_checkpoint(
    tmp_path, tree, gaitfm_settings, gaitfm_run, monkeypatch, steps_per_read
):
    monkeypatch.setattr(loop, "STEPS_PER_READ", {"cpu": steps_per_read, "cuda": steps_per_read})
    change_losses(monkeypatch, tasks.GaitFMLosses, lambda step, losses: losses * (math.nan if step >= 3 else 1))
    with pytest.raises(FloatingPointError, match=r"not finite at step 3\..*holds step 2"):
        train(tree, tmp_path, **gaitfm_settings | {"steps": 1000, "checkpoint_every": 2})
    assert_same_weights(tmp_path / "checkpoint.pt", gaitfm_run / "model.pt")


def overflow_at(steps):
    def change(step, losses):
        if step in steps:
            losses.register_hook(lambda grad: grad * math.inf)
        return losses

    return change


@pytest.mark.usefixtures("computed")
def test_one_overflow_is_skipped(tmp_path, tree, gaitvit_settings, monkeypatch):
    change_losses(monkeypatch, tasks.GaitViTLosses, overflow_at([2]))
    assert train(tree, tmp_path, precision="float16", **gaitvit_settings).progress.step == 6
    saved = Checkpoint.load(tmp_path / "checkpoint.pt").extras["optimizer"]
    assert (saved["scaler"]["scale"], saved["adam"][0]["step"]) == (2**15, 5)


@pytest.mark.usefixtures("computed")
def test_endless_overflow_stops_the_run(tmp_path, tree, gaitvit_settings, monkeypatch):
    change_losses(monkeypatch, tasks.GaitViTLosses, overflow_at(range(999)))
    with pytest.raises(FloatingPointError, match="every loss scale"):
        train(tree, tmp_path, precision="float16", **gaitvit_settings | {"epochs": 99, "patience": 99})


@pytest.mark.usefixtures("computed")
def test_gaitvit_learns_stops_early_and_keeps_its_best_weights(tmp_path, gaitvit_settings):
    data = tmp_path / "data"
    for subject, take in itertools.product(range(3), range(10)):
        write_pickle(data, f"{subject}/{take}/000", np.random.default_rng(subject).random((1, 8, 8)) > 0.5)
    progress = train(data, tmp_path / "run", **gaitvit_settings | {"epochs": 200, "patience": 20}).progress
    assert (progress.best_accuracy, progress.step) == (100, progress.best_step + 20 * 4)
    train(data, tmp_path / "short", **gaitvit_settings | {"epochs": progress.best_step // 4, "patience": 20})
    assert_same_weights(tmp_path / "run/model.pt", tmp_path / "short/checkpoint.pt")
    result = evaluate(tmp_path / "run", data)
    assert (result.subjects, result.walks, result.cycle_accuracy, result.walk_accuracy) == (3, 3, 100, 100)


@pytest.mark.usefixtures("computed")
def test_validation_accuracy_is_that_of_evaluating_the_validation_walks(tmp_path, gaitvit_settings, monkeypatch):
    monkeypatch.setattr(tasks, "VALIDATION_BATCH", 4)
    for subject, take in itertools.product(range(3), range(30)):
        frames = np.random.default_rng(min(subject, 1)).random((1, 8, 8)) > 0.5  # two subjects look alike
        write_pickle(tmp_path / "data", f"{subject}/{take}/000", frames)
    trained = train(tmp_path / "data", tmp_path / "run", precision="float32", **gaitvit_settings | {"epochs": 1})
    validation = split_walks(open_dataset(tmp_path / "data"), seed=0)[1]
    expected = closed_set(Recognizer.open(trained.model, precision="float32"), validation, Dropped())
    assert expected.cycles == 9
    assert 0 < trained.progress.best_accuracy == expected.cycle_accuracy < 100


def test_two_processes_take_the_step_of_one(tmp_path, tree, gaitfm_settings, gaitvit_settings):
    runs = {"gaitfm": gaitfm_settings | {"steps": 1}, "gaitvit": gaitvit_settings | {"epochs": 1, "batch": 16}}
    jobs = [settings | {"data": str(tree), "out": str(tmp_path / name)} for name, settings in runs.items()]
    script = Path(__file__).with_name("two_processes.py")
    subprocess.run([*TORCHRUN, script, json.dumps(jobs)], check=True, env=child_environment())
    for name, settings in runs.items():
        train(tree, tmp_path / f"{name}-alone", device="cpu", **settings)
        two, one = (Checkpoint.load(tmp_path / run / "checkpoint.pt") for run in (name, f"{name}-alone"))
        # After one step, Adam's first moment is a tenth of the gradient.
        for moments, expected in zip(
            *(saved.extras["optimizer"]["adam"].values() for saved in (two, one)), strict=True
        ):
            assert (moments["exp_avg"] - expected["exp_avg"]).norm() <= 1e-3 * expected["exp_avg"].norm()
        for key in (key for key in one.state if "running" in key):
            torch.testing.assert_close(two.state[key], one.state[key])
        assert two.extras["progress"]["best_accuracy"] == one.extras["progress"]["best_accuracy"]
        assert two.extras["progress"]["losses"] == pytest.approx(one.extras["progress"]["losses"], rel=1e-4)


@needs_gpu
def test_a_step_that_does_not_fit_as_a_graph_runs_without(capsys):
    class Squares(torch.nn.Linear):
        def forward(self, x):
            if torch.cuda.is_current_stream_capturing():
                raise torch.OutOfMemoryError
            return super().forward(x).square()

    step = Step(Squares(1, 1).cuda(), torch.float32, 1e-2, 0.0, graph=True)
    losses = torch.cat([step(torch.ones(1, device="cuda")) for _ in range(6)])
    assert capsys.readouterr().err.count("runs without one") == 1
    assert losses.diff().ne(0).all()


@needs_gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("kind", ["GaitFM", "GaitViT"])
def test_a_graphed_step_follows_the_eager_one_through_a_change_of_rate(dtype, kind):
    curves, weights = [], []
    for graph in (False, True):
        torch.manual_seed(0)
        if kind == "GaitFM":
            losses, shape = tasks.GaitFMLosses(GaitFM(classes=4, height=16, parts=2), 0.2, 0.0), (8, 6, 16, 11)
        else:
            losses, shape = tasks.GaitViTLosses(GaitViT(4, width=64, heads=2, layers=2, hidden=64), 0.0), (8, 1, 64, 64)
        step, curve = Step(losses.cuda(), dtype, 1e-3, 0.0, graph=graph), []
        for number in range(12):
            step.set_learning_rate(1e-3 if number < 8 else 0.0)
            curve.append(step(torch.rand(shape, device="cuda"), torch.randint(4, (8,), device="cuda")))
            weights.append(next(losses.parameters()).detach().clone())
        assert torch.equal(weights[-1], weights[-5])
        curves.append(torch.cat(curve))
    torch.testing.assert_close(*curves, rtol=1e-3, atol=0)
