"""The same tests run the Triton kernels on a GPU if there is one, and in Triton's interpreter otherwise.

With `SIMULATE=86`, or another architecture, the tests of the kernels run their compiled code in `ptxsim`.
"""

import os
from pathlib import Path

HERE = Path(__file__).parent
SIMULATED = int(os.environ.get("SIMULATE", "0"))
if SIMULATED:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    os.environ.pop("TRITON_INTERPRET", None)

import torch
from hypothesis import HealthCheck, Phase, settings

IS_COMPILED = bool(SIMULATED) or torch.cuda.is_available()
if not IS_COMPILED:
    os.environ["TRITON_INTERPRET"] = "1"
if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)

# Shrinking a failure would compile kernels for minutes.
phases = [Phase.explicit, Phase.generate] if IS_COMPILED else list(Phase)
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck), phases=phases
)
settings.load_profile("seeded")
pytest_plugins = ["tests.fixtures"]


def _can_run(item):
    folder = item.path.relative_to(HERE).parts[0]
    if folder == "ptxsim":
        return bool(SIMULATED)
    if SIMULATED:
        return "kernels" in [*item.fixturenames, getattr(item, "callspec", None) and item.callspec.params.get("device")]
    return IS_COMPILED or folder != "compiled"


def pytest_collection_modifyitems(config, items):
    left_out = {item for item in items if item.path.is_relative_to(HERE) and not _can_run(item)}
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]
