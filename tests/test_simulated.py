"""Runs the compiled kernels in the simulator. That takes a process of its own, since here they are interpreted."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch


def has_compiler():
    return bool(shutil.which("g++")) and int(subprocess.check_output(["g++", "-dumpversion"]).split(b".")[0]) >= 12


pytestmark = [
    pytest.mark.skipif(sys.platform != "linux" or not has_compiler(), reason="the simulator needs Linux and g++ 12"),
    pytest.mark.skipif(torch.cuda.is_available(), reason="the GPU runs the same tests"),
]
slow = pytest.mark.slow


def simulate(architecture, *arguments):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments],
        env=environment | {"SIMULATE": str(architecture), "OMP_NUM_THREADS": "1"},
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(("architecture", "left_to_the_other"), [(86, "test_lengths"), (90, "test_tune")])
def test_a_step_and_each_operator(architecture, left_to_the_other):
    simulate(architecture, "tests/compiled", "-k", f"not {left_to_the_other}")


@pytest.mark.parametrize(
    "arguments",
    [["tests/ptxsim", "-k", "not test_values"], pytest.param(["tests/ptxsim"], marks=slow)],
    ids=["faults", "all"],
)
def test_the_simulator_itself(arguments):
    simulate(86, *arguments)


@slow
@pytest.mark.parametrize("architecture", [80, 86, 89, 90, 120])
def test_every_candidate_and_dtype(architecture):
    simulate(architecture, "tests/compiled", "-m", "")


@slow
@pytest.mark.parametrize("architecture", [86, 90])
def test_every_test_of_the_kernels(architecture):
    simulate(architecture, "tests/ops", "tests/models")
