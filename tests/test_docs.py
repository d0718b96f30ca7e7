"""Each page's examples run in order in one folder, as a reader would run them, on tiny synthetic data."""

import inspect
import re
import shlex
import subprocess
from importlib import import_module
from itertools import product
from pathlib import Path

import pytest
import torch
import yaml

from gaitkernels import GaitFM, demo
from gaitkernels.cli import main
from gaitkernels.data import open_dataset, prepare
from gaitkernels.tuner import tune
from tests.workflow.trees import ROOT, SMALL_DEMO, TORCHRUN, child_environment, raw_frames, write_images, write_tiny_vit

PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]
pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

RAW_TREES = {
    "CASIA-B": [["001", "002", "075", "076"], ["nm-01", "nm-05", "bg-01", "cl-01"], ["000", "090"]],
    "casia-a": [list("abcdefghijklmn"), ["00_1", "00_2", "00_3", "00_4"]],
    "staff": [["ann", "bob"], ["1", "2"]],
    "unknown-walk": [[""]],
}
# Added after a command's own words, which are still parsed. They change only how much work it is.
SMALLER = {
    "prepare": "--size 8",
    "train": "--steps 1 --batch-subjects 2 --batch-walks 1 --frames 3",
    "train gait-vit": "--epochs 1 --pretrained tiny-vit",
    "demo": "--steps 2",
}
# Installing, testing and benchmarking are CI's own steps.
OTHER_PROGRAMS = ("pip ", "pytest ", ".ci/", "python -m benchmarks.")


def blocks(page):
    return re.findall(r"(?ms)^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"))


def commands(code):
    for line in code.replace("\\\n", " ").splitlines():
        words = shlex.split(re.sub(r"^([A-Z_]+=\S+ +)+", "", line), comments=True)
        if words and not " ".join(words).startswith(OTHER_PROGRAMS):
            yield words


def file_named_by(code):
    """A block that starts with `# folder/name.suffix` is a file for the reader to save."""
    name = re.match(r"# (\S+\.\w+)\n", code)
    return name and Path(name[1])


def save(path, code):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(code)


def run_command(words):
    name = words[words.index("gaitkernels") + 1]
    words = words + SMALLER.get("train gait-vit" if name == "train" and "gait-vit" in words else name, "").split()
    if words[0] == "gaitkernels":
        assert main(words[1:]) == 0, words
        return
    assert words[:2] == ["torchrun", "--nproc-per-node"]
    done = subprocess.run(
        [*TORCHRUN, *words[3:], "--device", "cpu"], env=child_environment(), capture_output=True, text=True
    )
    assert (done.returncode, done.stdout.count("Trained the recipe")) == (0, 1), done.stderr


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """What a reader brings along, and what the workflow's page has them make."""
    folder = tmp_path_factory.mktemp("inputs")
    for tree, levels in RAW_TREES.items():
        walkers = {subject: raw_frames(number) for number, subject in enumerate(levels[0])}
        for path in product(*levels):
            write_images(folder.joinpath(tree, *path), walkers[path[0]])
    write_tiny_vit(folder / "tiny-vit")
    prepare(folder / "CASIA-B", folder / "data/casia-b", size=8)
    GaitFM(branches="global").to_checkpoint().save(folder / "runs/casia-b/model.pt")
    return folder


@pages
def test_examples_run(page, inputs, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, value in SMALL_DEMO.items():
        monkeypatch.setattr(demo, name, value)
    # Tuning needs a GPU and minutes, so only its arguments are checked.
    monkeypatch.setattr("gaitkernels.cli.tune.tune", inspect.signature(tune).bind)
    text = "".join(code for _, code in blocks(page))
    made = {name for name, command in {"data": "prepare", "runs": "train"}.items() if f"gaitkernels {command}" in text}
    for path in inputs.iterdir():
        if path.name not in made:
            Path(path.name).symlink_to(path)

    names = {}
    for language, code in blocks(page):
        if path := file_named_by(code):
            save(path, code)
        elif language == "python":
            capsys.readouterr()
            exec(code, names)
        elif language == "text":
            assert capsys.readouterr().out == code
        elif language == "sh":
            for words in commands(code):
                run_command(words)
        else:
            assert (page.name, language) == ("formats.md", "json"), "no test reads this block"


def test_the_example_index_opens(tmp_path):
    (index,) = (code for language, code in blocks(ROOT / "docs/formats.md") if language == "json")
    save(tmp_path / "walks.json", index)
    (tmp_path / re.search(r"walks-\w+\.u8", index)[0]).write_bytes(bytes((56 + 61) * 64 * 64))
    walks = [(walk.name, walk.frames.shape) for walk in open_dataset(tmp_path)]
    assert walks == [("001/nm-01/090", (56, 64, 64)), ("001/nm-01/108", (61, 64, 64))]


def test_the_opengait_files_build_a_model(tmp_path, monkeypatch):
    for _, code in blocks(ROOT / "docs/existing-models.md"):
        if path := file_named_by(code):
            save(tmp_path / path, code)
    save(tmp_path / "opengait/modeling/base_model.py", "from tests.integrations.networks import Framework as BaseModel")
    monkeypatch.syspath_prepend(tmp_path)
    config = yaml.safe_load((tmp_path / "configs/gaitfm.yaml").read_text())["model_cfg"]
    model = getattr(import_module("opengait.modeling.models.gaitfm"), config["model"])(config).eval()
    result = model(([torch.rand(1, 3, 64, 4)], None, None, None, None))
    assert result["training_feat"]["softmax"]["logits"].shape == (1, 74, 128)


@pages
def test_links_lead_somewhere(page):
    for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if heading:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert heading in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
