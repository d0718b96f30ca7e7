"""Splits and recipes."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gaitkernels.data.splits import PUBLISHED, Split, choose_split, split_walks
from gaitkernels.data.walk import Label
from gaitkernels.evaluation import evaluate
from gaitkernels.training import train
from gaitkernels.training.recipes import make_recipe, read_settings


def test_published_splits():
    for name, count in {"casia-b-lt": 74, "casia-b-mt": 62, "casia-b-st": 24}.items():
        split = PUBLISHED[name]
        assert (len(split.train), split.train[0], split.test[0], split.test[-1]) == (
            count,
            "001",
            f"{count + 1:03}",
            "124",
        )
    split = PUBLISHED["ou-mvlp"]
    assert (len(split.train), split.train[:2], split.train[-1]) == (5153, ["00001", "00003"], "10305")
    assert (len(split.test), split.test[0], split.test[-2:]) == (5154, "00002", ["10306", "10307"])


def test_the_default_split_follows_the_data():
    assert choose_split("auto", [Label("080", "cl-02", "090")]) == PUBLISHED["casia-b-lt"]
    assert choose_split("auto", [Label("00080", "01", "090")]) == PUBLISHED["ou-mvlp"]
    others = [Label(f"p{number}", "", "") for number in (10, 9, 1, 2, 11)]
    assert choose_split("auto", others) == Split(["p1", "p2", "p9"], ["p10", "p11"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_split_file_as_editors_save_it(tmp_path, encoding):
    path = tmp_path / "split.json"
    path.write_text('{"TRAIN_SET": ["李 ", "b"],\r\n"TEST_SET": ["c"]}\r\n', encoding)
    assert choose_split(path, []) == Split(["b", "李"], ["c"])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"TRAIN_SET": ["anne"], "TEST_SET": []}, "The nearest is 'ann'"),
        ({"TRAIN_SET": ["ann", "bob"], "TEST_SET": ["bob"]}, "in both sets"),
        ({"TRAIN_SET": [1, 2], "TEST_SET": [3]}, "in quotes"),
        ({"TRAIN_SET": ["ann"], "TEST_SET": []}, "two subjects"),
        ({"train": []}, "TRAIN_SET"),
        (["ann"], "TRAIN_SET"),
    ],
)
def test_a_bad_split_stops_before_any_work(tmp_path, tree, refusal, content, cause):
    (tmp_path / "split.json").write_text(json.dumps(content))
    assert cause in refusal("train", tree, "--out", tmp_path / "run", "--split", tmp_path / "split.json")
    assert not (tmp_path / "run").exists()


def test_a_misspelt_subject_in_a_split_is_reported(tmp_path, tree, gaitfm_settings):
    (tmp_path / "split.json").write_text('{"TRAIN_SET": ["ann", "bob", "Cy"], "TEST_SET": ["di", "ed", "fay"]}')
    trained = train(tree, tmp_path / "run", split=tmp_path / "split.json", **gaitfm_settings | {"steps": 1})
    assert trained.dropped == {"subject for training who is in the split but not in the data": ["Cy"]}
    tested = evaluate(trained.model, tree, split=tmp_path / "split.json")
    assert tested.dropped == {"subject for testing who is in the split but not in the data": ["fay"]}


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(2, 12), min_size=2, max_size=20), st.integers(0, 9))
def test_walks_split_80_10_10_with_every_subject_in_training(counts, seed):
    walks = [Label(str(subject), str(take), "") for subject, count in enumerate(counts) for take in range(count)]
    train, validation, test = split_walks(walks, seed)
    assert sorted(train + validation + test, key=walks.index) == walks
    assert len({walk.subject for walk in train}) == len(counts)
    assert all(part and abs(len(part) - len(walks) / 10) <= 1 for part in (validation, test))


def test_the_recipes_are_the_papers():
    keys = [
        "batch_subjects",
        "batch_walks",
        "frames",
        "learning_rate",
        "weight_decay",
        "steps",
        "milestones",
        "label_smoothing",
    ]
    casia, mvlp, vit = (make_recipe({"base": base}) for base in ("casia-b", "ou-mvlp", "gait-vit"))
    assert [getattr(casia, key) for key in keys] == [8, 8, 30, 1e-4, 5e-4, 80_000, [70_000], 0]
    assert [getattr(mvlp, key) for key in keys] == [32, 8, 30, 1e-4, 0, 160_000, [150_000], 0.1]
    assert (casia.variant, mvlp.variant, casia.margin) == ("casia-b", "ou-mvlp", 0.2)
    assert (vit.batch, vit.learning_rate, vit.patience) == (32, 1e-4, 15)


def test_a_recipe_file_as_people_type_it(tmp_path):
    path = tmp_path / "recipe.toml"
    path.write_bytes(
        b'\xef\xbb\xbfbase = "ou-mvlp"\r\nlearning-rate = "1e-3"\r\nsteps = 1e3\r\nmilestones = 900\r\nsplit = 12\r\n'
    )
    recipe = make_recipe(read_settings(path))
    assert (recipe.batch_subjects, recipe.learning_rate, recipe.steps) == (32, 1e-3, 1000)
    assert (recipe.milestones, recipe.split) == ([900], "12")
    assert make_recipe({"base": "casia-b", "branches": "both"}).branches == ["global", "part"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("learnin_rate = 0.1", "The nearest is 'learning_rate'"),
        ("patience = 3", "belongs to the recipe gait-vit"),
        ('base = "casiab"', "The nearest is 'casia-b'"),
        ("steps = -1", "steps: Input should be greater than 0"),
        ("learning_rate = nan", "learning_rate"),
        ("", "no settings"),
        ("pooling = 'GeM'", "'gem'"),
        ("steps: 5", "not TOML"),
        ("resume = true", "no setting 'resume'"),
        ("batch-walks = 2\nbatch_walks = 3", "twice"),
    ],
)
def test_a_bad_recipe_stops_before_any_work(tmp_path, tree, refusal, text, cause):
    (tmp_path / "recipe.toml").write_text(text)
    assert cause in refusal("train", tree, "--out", tmp_path / "run", "--recipe", tmp_path / "recipe.toml")
    assert not (tmp_path / "run").exists()
