import json

import pytest

from gaitkernels.cli import main
from gaitkernels.training import train
from tests.workflow.trees import write_opengait_tree, write_tiny_vit


@pytest.fixture
def command(capsys):
    """Run a command that must succeed, and return its JSON."""

    def run(*words):
        capsys.readouterr()
        assert main([*map(str, words), "--json"]) == 0, capsys.readouterr().err
        return json.loads(capsys.readouterr().out)

    return run


@pytest.fixture
def refusal(capsys):
    """Run a command that must fail, and return its message."""

    def run(*words):
        try:
            status = main(list(map(str, words)))
        except SystemExit as stop:
            status = stop.code
        assert status != 0
        return capsys.readouterr().err

    return run


@pytest.fixture(scope="session")
def tree(tmp_path_factory):
    """Five subjects, of whom the default split trains on ann, bob and cy."""
    subjects = ["ann", "bob", "cy", "di", "ed"]
    return write_opengait_tree(tmp_path_factory.mktemp("tree"), subjects, ["a", "b"], ["000", "090"])


@pytest.fixture(scope="session")
def gaitfm_settings():
    return {"batch_subjects": 2, "batch_walks": 2, "frames": 3, "parts": 2, "steps": 2}


@pytest.fixture(scope="session")
def gaitvit_settings(tmp_path_factory):
    folder = write_tiny_vit(tmp_path_factory.mktemp("vit"))
    return {"recipe": "gait-vit", "pretrained": str(folder), "batch": 6, "epochs": 2, "learning_rate": 0.01}


@pytest.fixture(scope="session")
def gaitfm_run(tmp_path_factory, tree, gaitfm_settings):
    return train(tree, tmp_path_factory.mktemp("run"), **gaitfm_settings).model.parent
