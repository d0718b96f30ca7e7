import importlib.util
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pybind11
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gaitkernels import GEI, backend, reference
from gaitkernels.functional import gei
from gaitkernels.ops import dispatch, hardware
from gaitkernels.ops.gei import extension
from tests.accuracy import DEVICE, assert_close, results

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def emulated_extension(tmp_path_factory):
    """The extension's own sources, compiled for the CPU against stand-ins for CUDA's headers."""
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    library, sources = tmp_path_factory.mktemp("extension") / "_gei_cuda.so", HERE.parent.parent / "csrc"
    includes = [
        f"-I{folder}" for folder in (HERE / "cuda_on_cpu", pybind11.get_include(), sysconfig.get_path("include"))
    ]
    flags = ["-std=c++20", "-O0", "-shared", "-fPIC", "-pthread", "-fvisibility=hidden", "-x", "c++"]
    subprocess.run(["g++", *flags, *includes, sources / "gei.cu", sources / "bindings.cpp", "-o", library], check=True)
    return importlib.util.module_from_spec(importlib.util.spec_from_file_location("_gei_cuda", library))


@pytest.fixture(params=["extension", "portable"])
def device(request, strict, monkeypatch):
    if request.param == "portable":
        yield request.getfixturevalue("portable")
        return
    if DEVICE.type == "cpu":
        module = request.getfixturevalue("emulated_extension")
        module.__spec__.loader.exec_module(module)
        monkeypatch.setattr(extension, "module", module)
        monkeypatch.setattr(extension, "runtime_problem", lambda: None)
        monkeypatch.setattr(extension, "_stream", lambda device: 0)
        monkeypatch.setattr(dispatch, "gpu_obstacle", lambda device: None)
        monkeypatch.setattr(hardware, "describe", lambda device: hardware.INTERPRETER._replace(multiprocessors=2))
    elif obstacle := extension.obstacle(DEVICE, torch.uint8):
        pytest.skip(obstacle)
    with backend("triton"):
        yield DEVICE


def frames_of(dtype, *shape):
    if dtype.is_floating_point:
        return torch.rand(shape).to(dtype)
    return torch.randint(0, 2 if dtype == torch.bool else 256, shape).to(dtype)


def assert_mean(got, frames, ranges=None):
    expected = reference.gei(frames, ranges)
    torch.testing.assert_close(got.cpu(), expected, rtol=1e-6 if frames.is_floating_point() else 0, atol=0)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bool, torch.float16, torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize(
    "shape", [(7, 64, 44), (2, 3, 9, 8, 6), (3, 1, 5, 3), (1, 600, 4, 8), (5, 30, 64, 64)], ids=str
)
def test_mean(device, dtype, shape):
    frames = frames_of(dtype, *shape)
    assert_mean(GEI()(frames.to(device)), frames)


@settings(max_examples=20)
@given(
    st.lists(st.tuples(st.integers(0, 39), st.integers(1, 40)), max_size=5),
    st.sampled_from([(4, 8), (3, 5), (64, 44)]),
    st.sampled_from([torch.uint8, torch.float32]),
)
def test_any_ranges(device, spans, size, dtype):
    torch.manual_seed(0)
    frames, ranges = frames_of(dtype, 80, *size), [(start, start + length) for start, length in spans]
    assert_mean(gei(frames.to(device), ranges), frames, ranges)


def test_exact_values(device):
    assert gei(torch.tensor([0, 255, 255, 0], dtype=torch.uint8, device=device).view(4, 1, 1)).item() == 0.5
    assert gei(torch.full((70_000, 4, 8), 255, dtype=torch.uint8, device=device)).eq(1).all()


def test_views(device):
    frames = frames_of(torch.uint8, 6 * 64 * 64 + 1).to(device)
    for view in (frames[1:].view(6, 64, 64), frames[:-1].view(6, 64, 64)[..., 10:-10], frames[:-1].view(6, 64, 64).mT):
        assert_mean(gei(view), view.cpu())


@pytest.mark.parametrize("ranges", [None, [(0, 4), (2, 9), (2, 3)]])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_gradient(device, ranges, dtype):
    frames = frames_of(dtype, 10, 4, 8)
    got = results(GEI(), frames.to(device), ranges)
    assert got[1].dtype == dtype
    assert_close(got, results(reference.GEI(), frames.double(), ranges), 2 * torch.finfo(dtype).eps)


@pytest.mark.parametrize("ranges", [[(3, 3)], [(4, 2)], [(-1, 2)], [(0, 2), (0, 11)], [(0.0, 2.0)], [0, 2]])
def test_bad_ranges(device, ranges):
    with pytest.raises(ValueError, match="ranges must"):
        gei(torch.zeros(10, 4, 4, device=device), ranges)
