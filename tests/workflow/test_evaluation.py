import os
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import save_file

from gaitkernels import GaitFM, GaitViT, functional
from gaitkernels.data import open_dataset, synthetic
from gaitkernels.data.walk import Label
from gaitkernels.evaluation import Embeddings, Protocol, cross_view, distances, embed, evaluate, identify, rank1
from gaitkernels.evaluation.cross_view import ViewTable
from tests.accuracy import assert_close, needs_gpu
from tests.workflow.trees import write_opengait_tree, write_pickle

ONE_PROBE_SET = Protocol(["g"], {"P": ["p"]})


def save_model(path, classes=3, height=8, seed=0, authors=False, **options):
    torch.manual_seed(seed)
    checkpoint = GaitFM(classes=classes, height=height, **options).to_checkpoint()
    (checkpoint.save_for_authors if authors else checkpoint.save)(path)
    return path


@pytest.mark.parametrize("views", [11, 14])
def test_identical_views_are_left_out_of_the_mean(views):
    table = ViewTable.of((50 + 50 * np.eye(views)).tolist())
    assert (table.by_probe_view, table.cross_view, table.same_view) == ([50] * views, 50, 100)


@pytest.mark.usefixtures("computed")
def test_unenrolled_probes_are_reported_both_ways():
    walks = [*product("ABC", "p", "01"), *product("AB", "g", "01")]
    values = torch.tensor([float(ord(subject)) for subject, *_ in walks]).view(-1, 1, 1)
    result = rank1(Embeddings(values, [Label(*walk) for walk in walks], ""), ONE_PROBE_SET)
    assert result.probes["P"].all_probes.cross_view == pytest.approx(200 / 3)
    assert result.probes["P"].enrolled.cross_view == 100
    *_, all_probes, enrolled = str(result).splitlines()
    assert all_probes.split() == ["P,", "all", "probes", *["66.67"] * 4]
    assert enrolled.split() == ["P,", "enrolled", "only", *["100.00"] * 4]


@pytest.mark.usefixtures("computed")
@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.tuples(*map(st.sampled_from, ("ABCD", "gp", "012"))), max_size=40), st.sampled_from([1, 40, 2**25]))
def test_tables_equal_a_direct_search_in_blocks_of_any_size(walks, block):
    walks = [("A", "g", "0"), ("A", "p", "0"), *walks]
    values = 100 + torch.randn(len(walks), 4, 3, generator=torch.Generator().manual_seed(0))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(distances, "BLOCK", block)
        result = rank1(Embeddings(values, [Label(*walk) for walk in walks], ""), ONE_PROBE_SET)
    apart = (values[:, None] - values).double().norm(dim=2).mean(2)
    for (row, probe_view), (column, gallery_view) in product(enumerate(result.views), repeat=2):
        gallery = [i for i, walk in enumerate(walks) if walk[1:] == ("g", gallery_view)]
        probes = [i for i, walk in enumerate(walks) if walk[1:] == ("p", probe_view)]
        hits = [walks[gallery[apart[i, gallery].argmin()]][0] == walks[i][0] for i in probes if gallery]
        assert result.probes["P"].all_probes.matrix[row][column] == (100 * sum(hits) / len(hits) if hits else None)


def test_distances_come_in_bounded_blocks(monkeypatch):
    monkeypatch.setattr(distances, "BLOCK", 1000)
    values = torch.randn(300, 2, 2)
    blocks = distances.distance_blocks(values, torch.arange(300), values, torch.arange(300), torch.device("cpu"))
    sizes = [block.numel() for _, block in blocks]
    assert max(sizes) <= 1000 and sum(sizes) == 300 * 300


def test_a_gallery_that_fits_and_the_probes_each_reach_the_device_once(monkeypatch):
    class CountsUploads(torch.overrides.TorchFunctionMode):
        walks = 0

        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function is torch.Tensor.to and args[0].dim() == 3:
                self.walks += len(args[0])
            return function(*args, **kwargs or {})

    monkeypatch.setattr(distances, "BLOCK", 200)
    for module in (distances, cross_view):
        monkeypatch.setattr(module, "room_for", lambda embedding, device: 60)
    labels = [Label(*walk) for walk in product("abcdefghijklmnopqrst", "gp", "012")]
    with CountsUploads() as uploads:
        rank1(Embeddings(torch.randn(len(labels), 4, 3), labels, ""), ONE_PROBE_SET)
    assert uploads.walks == len(labels)


@pytest.mark.usefixtures("computed")
def test_casia_b_with_the_authors_checkpoint(tmp_path, command, refusal):
    conditions = ["nm-01", "nm-05", "bg-01", "cl-01"]
    data = write_opengait_tree(
        tmp_path / "data", ["024", "062", "074", "075", "124"], conditions, ["000", "090"], frames=3
    )
    # One of the two probes in a coat, seen from the side, looks like the other subject.
    write_pickle(data, "075/cl-01/090", open_dataset(data)[-1].frames)
    result = command("evaluate", save_model(tmp_path / "lt.pt", 74, authors=True), data)
    assert (result["subjects"], result["views"]) == (2, ["000", "090"])
    by_view = {name: probes["all_probes"]["by_probe_view"] for name, probes in result["probes"].items()}
    assert by_view == {"NM": [100, 100], "BG": [100, 100], "CL": [100, 50]}

    small = save_model(tmp_path / "st.pt", 24, authors=True)
    assert command("evaluate", small, data)["subjects"] == 4
    assert command("evaluate", small, data, "--split", "casia-b-mt")["subjects"] == 3
    assert "trained on 2 of the test subjects" in refusal("evaluate", tmp_path / "lt.pt", data, "--split", "casia-b-st")
    assert "--split" in refusal("evaluate", save_model(tmp_path / "other.pt", authors=True), data)


@pytest.mark.usefixtures("computed")
def test_ou_mvlp_from_training_to_its_table(tmp_path, command):
    data = write_opengait_tree(tmp_path / "data", ["00001", "00002", "00003", "10307"], ["00", "01"], ["015", "270"])
    os.remove(data / "10307/01/270/270.pkl")
    tiny = ["--steps", 1, "--batch-subjects", 2, "--batch-walks", 1, "--frames", 3, "--parts", "2,6"]
    trained = command("train", data, "--out", tmp_path / "run", *tiny)
    assert (trained["recipe"]["variant"], trained["subjects"]) == ("ou-mvlp", 2)
    result = command("evaluate", tmp_path / "run", data)
    assert result["gallery"] == ["01"]
    assert result["probes"]["NM"]["all_probes"]["matrix"] == [[100, 50], [100, 50]]
    assert result["probes"]["NM"]["enrolled"]["cross_view"] == 100


def test_training_subjects_are_tested_only_on_request(tree, gaitfm_run):
    assert evaluate(gaitfm_run, tree).subjects == 2
    with pytest.raises(ValueError, match="trained on 3 of the test subjects"):
        evaluate(gaitfm_run, tree, split="all")
    assert evaluate(gaitfm_run, tree, include_trained=True).subjects == 5


def test_own_gallery_and_probes(tree, gaitfm_run, command, refusal):
    result = command("evaluate", gaitfm_run, tree, "--gallery", "b", "--probe", "first=a")
    assert (result["gallery"], result["probes"]["first"]["conditions"]) == (["b"], ["a"])
    assert command("evaluate", gaitfm_run, tree, "--probe", "a")["gallery"] == ["b"]
    assert "both gallery and probes" in refusal("evaluate", gaitfm_run, tree, "--gallery", "a,b", "--probe", "a")
    assert "The nearest is 'a'" in refusal("evaluate", gaitfm_run, tree, "--gallery", "aa")
    assert "a condition of their own" in refusal("evaluate", gaitfm_run, tree, "--gallery", "a", "b")
    assert "'x' has no condition" in refusal("evaluate", gaitfm_run, tree, "--probe", "x=")


@pytest.mark.parametrize(("height", "margin"), [(64, 10), (128, 20)])
def test_width_and_value_range_do_not_change_an_embedding(tmp_path, command, height, margin):
    mask = synthetic.walk(0, 1, size=height) > 127
    mask[:, 5, 1] = True  # outside the crop
    cut = mask[..., margin:-margin]
    forms = [mask * np.uint8(255), cut * np.uint8(255), mask.astype(np.uint8), cut, mask.astype(np.float32)]
    for index, frames in enumerate(forms):
        write_pickle(tmp_path / "data", f"ann/{index}/000", frames)
    model = save_model(tmp_path / "model.pt", height=height, branches="global", window=1)
    command("embed", model, tmp_path / "data", tmp_path / "out", "--precision", "float32", "--device", "cpu")
    with torch.no_grad():
        expected = GaitFM.from_checkpoint(model)(torch.from_numpy(cut)[None])[0]
    torch.testing.assert_close(
        Embeddings.load(tmp_path / "out").values, expected.expand(5, -1, -1), rtol=1e-4, atol=1e-7
    )


def test_each_walk_gets_its_own_embedding_at_the_crop_it_was_trained_with(tmp_path, tree, gaitfm_settings, command):
    options = [word for name, value in gaitfm_settings.items() for word in (f"--{name.replace('_', '-')}", value)]
    command("train", tree, "--out", tmp_path / "run", "--crop", 2, *options)
    walks = [synthetic.walk(length, length, size=8) for length in (1, 2, 7, 31)]
    for index, frames in enumerate(walks):
        write_pickle(tmp_path / "data", f"{index}/a/000", frames)
    embed(tmp_path / "run", tmp_path / "data", tmp_path / "out", device="cpu")
    model = GaitFM.from_checkpoint(tmp_path / "run/model.pt")
    with torch.no_grad():
        alone = torch.cat([model(torch.tensor(frames[None, ..., 3:5]))[0] for frames in walks])
    torch.testing.assert_close(Embeddings.load(tmp_path / "out").values, alone)


@pytest.mark.usefixtures("computed")
@needs_gpu
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-2), ("float16", 1e-2), ("bfloat16", 5e-2)])
def test_a_gpu_embeds_as_a_cpu_does(tmp_path, precision, tolerance):
    """float32 convolutions are TF32 there, which rounds as float16 does."""
    for index, length in enumerate((2, 7, 31)):
        write_pickle(tmp_path / "data", f"{index}/a/000", synthetic.walk(index, length, size=16))
    GaitViT(3, size=16, patch=8, width=16, layers=1, heads=2, hidden=8).to_checkpoint().save(tmp_path / "gaitvit.pt")
    for model in (save_model(tmp_path / "gaitfm.pt", height=16), tmp_path / "gaitvit.pt"):
        embed(model, tmp_path / "data", tmp_path / "cpu", device="cpu", overwrite=True)
        embed(model, tmp_path / "data", tmp_path / "gpu", device="cuda", precision=precision, overwrite=True)
        cpu, gpu = (Embeddings.load(tmp_path / name) for name in ("cpu", "gpu"))
        assert gpu.model == cpu.model
        assert_close([gpu.values], [cpu.values], tolerance)


def test_gaitvit_embeds_the_mean_of_its_cycles(tmp_path):
    model = GaitViT(3, width=8, layers=1, heads=2, hidden=8).eval()
    model.to_checkpoint().save(tmp_path / "model.pt")
    frames = torch.from_numpy(synthetic.walk(0, 80))
    write_pickle(tmp_path / "data", "ann/a/090", frames.numpy())
    embed(tmp_path / "model.pt", tmp_path / "data", tmp_path / "out", device="cpu")
    images = functional.gei(frames, functional.gait_cycles(frames))[:, None]
    assert len(images) == 2
    torch.testing.assert_close(Embeddings.load(tmp_path / "out").values.flatten(), model.encode(images).mean(0))


def test_identify_lists_each_subject_once_by_distance(tmp_path, tree, gaitfm_run):
    embed(gaitfm_run, tree, tmp_path / "gallery", device="cpu")
    values = Embeddings.load(tmp_path / "gallery").values[::4]
    apart = dict(zip(["ann", "bob", "cy", "di", "ed"], (values - values[3]).norm(dim=1).mean(1).tolist()))
    for gallery in (tree, tmp_path / "gallery"):
        (matches,) = identify(gaitfm_run, gallery, tree / "di/b/090", top=3, device="cpu").matches.values()
        assert [match.subject for match in matches] == sorted(apart, key=apart.get)[:3]
        assert [match.distance for match in matches] == pytest.approx(sorted(apart.values())[:3], abs=1e-6)
    with pytest.raises(ValueError, match="another model"):
        identify(save_model(tmp_path / "other.pt"), tmp_path / "gallery", tree / "di/b/090")


def test_bad_inputs_are_named_and_outputs_kept(tmp_path, tree, gaitfm_run, refusal):
    out = tmp_path / "out"
    assert "--size 16" in refusal("embed", save_model(tmp_path / "tall.pt", height=16), tree, out)
    out.write_text("mine")
    assert "--overwrite" in refusal("embed", gaitfm_run, tree, out)
    assert out.read_text() == "mine"
    assert "not a file from" in refusal("identify", gaitfm_run, out, tree / "di")
    save_file({"embeddings": torch.zeros(1)}, out, {"format": "gaitkernels embeddings", "version": "2"})
    assert "'2'" in refusal("identify", gaitfm_run, out, tree / "di")
    Embeddings(torch.zeros(2, 1, 1), [Label("ann", "", "")], "").save(out)
    assert "names 1 walks" in refusal("identify", gaitfm_run, out, tree / "di")


def test_a_checkpoint_that_would_run_code_is_refused(tmp_path, tree, refusal):
    class MakesFolder:
        def __reduce__(self):
            return os.makedirs, (str(tmp_path / "ran"),)

    torch.save({"model": MakesFolder()}, tmp_path / "model.pt")
    assert "refused" in refusal("evaluate", tmp_path / "model.pt", tree)
    assert not (tmp_path / "ran").exists()
