import json
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gaitkernels.data import align, open_dataset, prepare, sample_clips
from gaitkernels.data.dropped import UnusableError
from tests.workflow.trees import ROOT, raw_frames, write_images, write_pickle

LAYOUTS = {
    "casia-b": {"001/nm-01/090": "001/nm-01/090", "002/bg-02/000": "002/bg-02/000"},
    "casia-b, unpacked twice": {"001/001/nm-01/090": "001/nm-01/090", "002/nm-01/090": "002/nm-01/090"},
    "casia-a": {"fyc/00_1": "fyc/1/00", "hy/45_2": "hy/2/45"},
    "ou-mvlp": {"Silhouette_015-00/00001": "00001/00/015", "Silhouette_270-01/00002": "00002/01/270"},
    "ou-mvlp, rearranged": {"00001/00/015": "00001/00/015", "00002/01/270": "00002/01/270"},
    "one subject": {"00001/00/015": "00001/00/015", "00001/01/015": "00001/01/015"},
    "treadmill": {"00001/seq00": "00001/seq00", "00002/seq01": "00002/seq01"},
    "numbered takes": {"ann/001": "ann/001", "bob/002": "bob/002"},
}


@pytest.mark.parametrize("wrapper", ["", "release/silhouettes"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_is_found_among_clutter(tmp_path, layout, wrapper):
    root = tmp_path / "步态 data"
    expected = {}
    for subject, (folder, name) in enumerate(LAYOUTS[layout].items()):
        write_images(root / wrapper / folder, raw_frames(subject))
        write_images(root / "__MACOSX" / folder, raw_frames(9))
        for clutter in ("Thumbs.db", ".DS_Store", "._001.png", "gei.png"):
            (root / wrapper / folder / clutter).write_bytes(b"clutter")
        expected[name] = align(raw_frames(subject)).tolist()
    assert prepare(root, tmp_path / "out").dropped == {}
    assert {walk.name: walk.frames.tolist() for walk in open_dataset(tmp_path / "out")} == expected


def test_a_folder_of_frames_alone_is_a_subjects_walk(tmp_path):
    for subject in ("ann", "bob"):
        write_images(tmp_path / subject, raw_frames())
    assert [walk.subject for walk in open_dataset(tmp_path)] == ["ann", "bob"]
    assert [walk.subject for walk in open_dataset(tmp_path / "bob")] == ["bob"]


def test_a_layout_can_be_given(tmp_path, command):
    for folder in ("site-1/ann/slow", "site-2/bob/fast"):
        write_images(tmp_path / "raw" / folder, raw_frames())
    command("prepare", tmp_path / "raw", tmp_path / "out", "--layout", "subject/condition", "--size", 128)
    walks = open_dataset(tmp_path / "out")
    assert [(walk.name, walk.frames.shape) for walk in walks] == [
        ("ann/slow", (3, 128, 128)),
        ("bob/fast", (3, 128, 128)),
    ]


def test_two_folders_for_one_walk_are_refused(tmp_path):
    for copy in ("old", "new"):
        write_images(tmp_path / copy / "001/nm-01/090", raw_frames())
    with pytest.raises(ValueError, match="both the walk 001/nm-01/090"):
        open_dataset(tmp_path)


def test_one_summary_gives_each_dropped_path_by_reason(tmp_path, command):
    raw = tmp_path / "raw"
    walk = raw / "001/nm-01/000"
    write_images(walk, np.concatenate([raw_frames(), 0 * raw_frames(count=1)]))
    (walk / "005.png").write_bytes((walk / "001.png").read_bytes()[:60])
    (walk / "006.png").touch()
    write_images(raw / "001/nm-01/018", 0 * raw_frames(count=1))
    (raw / "001/nm-01/036").mkdir()
    write_pickle(raw, "001/nm-01/054", None).write_bytes(b"")
    write_images(raw / "figures", raw_frames(count=1))
    (raw / "001/loop").symlink_to(raw)
    report = command("prepare", raw, tmp_path / "out")
    assert (report["walks"], report["frames"]) == (1, 3)
    dropped = {why: sorted(os.path.relpath(path, raw) for path in paths) for why, paths in report["dropped"].items()}
    assert dropped == {
        "blank frame": ["001/nm-01/000/004.png", "001/nm-01/018/001.png"],
        "unreadable image": ["001/nm-01/000/005.png", "001/nm-01/000/006.png"],
        "walk with no usable frame": ["001/nm-01/018"],
        "folder with no frames": ["001/nm-01/036"],
        "empty, damaged or unreadable .pkl": ["001/nm-01/054/054.pkl"],
        "folder that does not fit the layout casia-b": ["figures"],
        "link to a folder above it": ["001/loop"],
    }


def test_no_walk_at_all_shows_the_layouts(tmp_path, refusal):
    assert "001/nm-01/090/*.png" in refusal("prepare", tmp_path, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("name", "advice"), [("001.tar.gz", "unpack"), ("001-nm-01-090.AVI", "segment")])
def test_archives_and_videos_are_named(tmp_path, refusal, name, advice):
    (tmp_path / name).touch()
    assert advice in refusal("prepare", tmp_path, tmp_path / "out")


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 1, 0), (1, 2, 0)], ids=["C", "Fortran", "frames innermost"])
def test_pickles_of_each_protocol_open(tmp_path, protocol, axes):
    frames = align(raw_frames())
    write_pickle(tmp_path, "001/nm-01/090", frames.transpose(axes).copy().transpose(np.argsort(axes)), protocol)
    (walk,) = open_dataset(tmp_path)
    assert (walk.subject, walk.condition, walk.view) == ("001", "nm-01", "090")
    np.testing.assert_array_equal(walk.frames, frames)


def test_pickles_from_either_numpy_open(tmp_path):
    frames = align(raw_frames())
    path = write_pickle(tmp_path, "001/nm-01/090", frames, protocol=3)
    from_numpy_1 = path.read_bytes().replace(b"numpy._core", b"numpy.core")
    for content in (from_numpy_1, from_numpy_1.replace(b"numpy.core", b"numpy._core")):
        path.write_bytes(content)
        np.testing.assert_array_equal(open_dataset(tmp_path)[0].frames, frames)


def test_a_pickle_that_would_run_code_is_refused(tmp_path, refusal):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    write_pickle(tmp_path / "raw", "001/nm-01/000", MakesFolder())
    write_pickle(tmp_path / "raw", "001/nm-01/018", np.array([[[MakesFolder()]]]))
    assert "Dropped 2: refused .pkl" in refusal("prepare", tmp_path / "raw", tmp_path / "out")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "content", [[1], np.zeros((4, 4)), np.zeros((0, 4, 4)), np.full((1, 4, 4), -1), np.array([[[None]]])]
)
def test_a_pickle_of_something_else_names_its_file(tmp_path, content):
    write_pickle(tmp_path, "001/nm-01/090", content)
    with pytest.raises(UnusableError, match=r"090\.pkl"):
        open_dataset(tmp_path)[0].frames  # noqa: B018


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 199))
def test_a_cut_pickle_is_unusable_wherever_it_is_cut(tmp_path_factory, length):
    root = tmp_path_factory.mktemp("cut")
    path = write_pickle(root, "001/nm-01/090", np.ones((2, 8, 8), np.uint8))
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(UnusableError, match="damaged"):
        open_dataset(root)[0].frames  # noqa: B018


def test_nothing_is_replaced_unasked(tmp_path, tree):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match="other files"):
        prepare(tree, tmp_path, overwrite=True)
    prepare(tree, tmp_path / "out")
    with pytest.raises(FileExistsError, match="--overwrite"):
        prepare(tree, tmp_path / "out")
    with pytest.raises(ValueError, match="already prepared"):
        prepare(tmp_path / "out", tmp_path / "again")


def test_a_killed_run_keeps_the_old_data_and_can_be_run_again(tmp_path, tree):
    write_images(tmp_path / "raw/zoe", raw_frames())
    out = tmp_path / "out"
    prepare(tmp_path / "raw", out)
    script = "import os, sys, gaitkernels.data; os.fsync = lambda _: os._exit(9); "
    script += "gaitkernels.data.prepare(*sys.argv[1:], overwrite=True)"
    assert subprocess.run([sys.executable, "-c", script, tree, out], cwd=ROOT).returncode == 9
    np.testing.assert_array_equal(open_dataset(out)[0].frames, align(raw_frames()))
    assert len(list(out.glob("*.u8"))) == 2
    assert prepare(tree, out, overwrite=True).walks == 20
    assert len(list(out.glob("*.u8"))) == 1


def test_a_newer_or_damaged_store_is_refused(tmp_path, tree):
    prepare(tree, tmp_path)
    index = json.loads((tmp_path / "walks.json").read_text())
    os.truncate(tmp_path / index["frames"], 100)
    with pytest.raises(ValueError, match="100 bytes"):
        open_dataset(tmp_path)
    changes = {"version 2": {"version": 2}, "no frames": {"walks": []}, "three names": {"walks": [[1, "a", "b", 5]]}}
    for cause, change in changes.items():
        (tmp_path / "walks.json").write_text(json.dumps(index | change))
        with pytest.raises(ValueError, match=cause):
            open_dataset(tmp_path)


def test_walks_hold_no_pixels_and_cannot_change_the_store(tmp_path):
    write_images(tmp_path / "raw/ann", raw_frames())
    prepare(tmp_path / "raw", tmp_path / "out")
    (walk,) = open_dataset(tmp_path / "out")
    walk.frames[:] = 0
    assert walk.frames.any()
    assert len(pickle.dumps(walk)) < 64 * 64


def test_sampled_clips_repeat_a_short_walk_end_to_end(tmp_path):
    write_images(tmp_path, raw_frames())
    walk = align(raw_frames())[..., 10:54]
    windows = [walk[np.arange(start, start + 7) % 3].tolist() for start in range(3)]
    clips = sample_clips(tmp_path, 5, 7)
    assert clips.shape == (5, 7, 64, 44)
    assert all(clip.tolist() in windows for clip in clips)
