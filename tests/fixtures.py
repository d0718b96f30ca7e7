"""Fixtures that choose a path, and that make a kernel's mistakes with memory visible."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from gaitkernels import backend
from gaitkernels.ops import dispatch, tuning
from tests.accuracy import DEVICE, SIMULATED


@pytest.fixture
def strict():
    """Seeded, in true float32, and with NaN in fresh tensors so that reading what was never written shows."""
    torch.manual_seed(0)
    torch.use_deterministic_algorithms(True, warn_only=True)
    allowed, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    with np.errstate(all="ignore"):
        yield
    torch.backends.cudnn.allow_tf32 = allowed
    torch.use_deterministic_algorithms(False)


@pytest.fixture(autouse=True)
def _untuned(monkeypatch, tmp_path_factory):
    """The user's own launch settings are neither read nor replaced."""
    monkeypatch.setenv("GAITKERNELS_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setattr(tuning, "_in_use", {})


@pytest.fixture
def computed():
    """For a test that is all about values, which a stand-in for CUDA does not compute. There it stops at this line."""
    assert torch.ones(2, device=DEVICE).sum().item() == 2


@pytest.fixture
def observers():
    """Functions that are added to this list see each simulated launch. Elsewhere they see nothing."""
    if not SIMULATED:
        yield []
        return
    from tests.ptxsim.device import simulated_card

    # With few multiprocessors, a modest input gives each program several planes, as a large one does.
    with simulated_card(SIMULATED, multiprocessors=4) as watching:
        yield watching


@pytest.fixture
def kernels(strict, observers, monkeypatch):
    """Forces the Triton kernels, and gives their device."""
    if obstacle := dispatch.machine_obstacle(DEVICE):
        pytest.skip(obstacle)
    if dispatch.INTERPRETED:
        _check_bounds(monkeypatch)
        _skip_idle_work(monkeypatch)
    with backend("triton"):
        yield DEVICE


@pytest.fixture
def choose(monkeypatch):
    """After `choose(pick)`, each launch takes the candidate that `pick` returns from its list."""

    def patch(pick):
        monkeypatch.setattr(tuning, "run_best", lambda card, choice, run, *_: run(pick([*choice.candidates.values()])))

    return patch


@pytest.fixture
def portable(strict):
    with backend("torch"):
        yield torch.device("cpu")


@pytest.fixture(params=["kernels", "portable"])
def device(request):
    """Runs a test on both paths."""
    return request.getfixturevalue(request.param)


def _skip_idle_work(monkeypatch):
    """A third of the interpreter's time goes to overflow checks that it never reports, and to patching itself again."""
    from triton.runtime import interpreter

    builder, patch, patched = interpreter.interpreter_builder, interpreter._patch_lang, {}
    monkeypatch.setattr(builder, "options", replace(builder.options, sanitize_overflow=False))
    launch = interpreter.GridExecutor.__call__

    def launch_afresh(*args, **options):
        patched.clear()
        return launch(*args, **options)

    def patch_once(function):
        if function.__module__ not in patched:
            patched[function.__module__] = patch(function)
        return patched[function.__module__]

    monkeypatch.setattr(interpreter.GridExecutor, "__call__", launch_afresh)
    monkeypatch.setattr(interpreter, "_patch_lang", patch_once)


def _check_bounds(monkeypatch):
    """The interpreter would read and write outside a tensor without complaint."""
    from triton.runtime.interpreter import InterpretedFunction, InterpreterBuilder

    spans, run = [], InterpretedFunction.run

    def remember_arguments(kernel, *args, **options):
        tensors = [value for value in (*args, *options.values()) if isinstance(value, torch.Tensor)]
        spans[:] = [(tensor.data_ptr(), tensor.data_ptr() + tensor.nbytes) for tensor in tensors]
        return run(kernel, *args, **options)

    def checked(access, mask_position):
        def access_inside(builder, *args):
            # Triton 3.9's interpreter refuses its own masks where a scalar comparison has widened them.
            mask = args[mask_position].data = args[mask_position].data.astype(bool)
            addresses = args[0].data[mask]
            if addresses.size:
                low, high = addresses.min(), addresses.max()
                assert any(start <= low and high < end for start, end in spans), "access outside the kernel's tensors"
            return access(builder, *args)

        return access_inside

    monkeypatch.setattr(InterpretedFunction, "run", remember_arguments)
    monkeypatch.setattr(InterpreterBuilder, "create_masked_load", checked(InterpreterBuilder.create_masked_load, 1))
    monkeypatch.setattr(InterpreterBuilder, "create_masked_store", checked(InterpreterBuilder.create_masked_store, 2))
