"""Runs the compiled kernels in the simulator. That takes a process of its own, since here they are interpreted."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or torch.cuda.is_available(),
    reason="the simulator needs Linux, and a GPU makes it needless",
)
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


@pytest.mark.parametrize("architecture", [86, 90, *(pytest.param(each, marks=slow) for each in (80, 89, 120))])
def test_a_step_and_each_operator(architecture):
    simulate(architecture, "tests/compiled")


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
    simulate(architecture, "tests/compiled", "-m", "slow")


@slow
@pytest.mark.parametrize("architecture", [86, 90])
def test_every_test_of_the_kernels(architecture):
    simulate(architecture, "tests/ops", "tests/models")
