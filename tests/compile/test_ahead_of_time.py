"""What the interpreter cannot tell: that each launch compiles for each card, fits it, and uses its tensor cores."""

import json
import os
import subprocess
import sys

import pytest

from gaitkernels.ops.dispatch import HAS_TRITON

SHARED_KIB = {80: 163, 86: 99, 89: 99, 90: 227, 120: 99}
MAX_SPILLED_BYTES = 64
# The same tiles and instructions, and at least as much shared memory.
LIKE_SM_86 = [pytest.param(architecture, marks=pytest.mark.slow) for architecture in (80, 89, 120)]


@pytest.mark.ahead_of_time
@pytest.mark.skipif(not HAS_TRITON, reason="needs Triton")
@pytest.mark.parametrize("architecture", [86, 90, *LIKE_SM_86])
def test_every_launch_suits_the_card(architecture):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.compile.ahead_of_time", str(architecture)]
    done = subprocess.run(command, env=environment | {"CUDA_VISIBLE_DEVICES": ""}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    launches = [json.loads(line) for line in done.stdout.splitlines()]

    assert [launch for launch in launches if launch["shared"] > SHARED_KIB[architecture] * 1024] == []
    assert [launch for launch in launches if launch["spilled"] > MAX_SPILLED_BYTES] == []

    products = [launch for launch in launches if launch["kernel"] in ("convolve", "weight_grad")]
    assert len(products) > 50
    for launch in products:
        assert (launch["tensor_cores"] is None) == (launch["workload"] == "strict float32"), launch
        if launch["workload"] == "tiles float16":
            assert launch["wide_async_copies"], launch
            # wgmma needs 64 rows, which the weight gradient of 32 output channels does not have.
            narrow = launch["kernel"] == "weight_grad" and "outs=32" in launch["constants"]
            assert launch["tensor_cores"] == ("wgmma" if architecture == 90 and not narrow else "mma.sync"), launch

    def compilations(workload):
        return {launch["hash"] for launch in launches if launch["workload"] == workload}

    assert compilations("200 sizes") == compilations("one size")
