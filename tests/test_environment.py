"""Importing, choosing a backend, and `doctor`, with and without Triton and the extension."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from gaitkernels import FPSL, LMA, TripletLoss, backend, doctor, reference
from gaitkernels.cli import main
from gaitkernels.ops import dispatch, toolchain
from gaitkernels.ops.wgem import portable


def python(code, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"} | variables
    return subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)


def test_import_loads_only_torch_and_numpy():
    done = python(
        "import sys, torch, numpy; before = set(sys.modules); import gaitkernels\n"
        "loaded = {name.partition('.')[0] for name in set(sys.modules) - before}\n"
        "print(loaded - sys.stdlib_module_names - {'torch', 'numpy'})\n"
        "print(torch.cuda.is_initialized(), 'gaitkernels.data' in sys.modules)"
    )
    assert done.stdout == "{'gaitkernels'}\nFalse False\n", done.stderr


@pytest.mark.usefixtures("computed")
def test_works_without_triton_and_with_a_broken_extension():
    done = python(
        "import sys, runpy\n"
        "class Broken:\n"
        "    def find_spec(name, *args):\n"
        "        if name == 'gaitkernels._gei_cuda': raise ImportError('undefined symbol')\n"
        "sys.meta_path.insert(0, Broken); sys.modules['triton'] = None; sys.argv[1:] = ['doctor', '--json']\n"
        "runpy.run_module('gaitkernels', run_name='__main__')"
    )
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert "failed to load: undefined symbol" in report["versions"]["GEI extension"]
    assert report["findings"][0]["reason"] == "Triton is not installed"
    assert all(finding["error"] < doctor.TOLERANCE for finding in report["findings"])


@pytest.fixture
def card(monkeypatch):
    """Sets the compute capability of a GPU that need not exist."""
    monkeypatch.setattr(dispatch, "HAS_TRITON", True)
    monkeypatch.setattr(dispatch, "_forced", None)
    monkeypatch.setattr(toolchain, "obstacle", toolchain.obstacle.__wrapped__)
    return lambda *capability: monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)


def assert_falls_back_with_a_warning(match):
    with pytest.warns(dispatch.KernelsUnusedWarning, match=match):
        obstacle = dispatch.triton_obstacle(torch.device("cuda"), torch.float16)
    assert not dispatch.use_kernels("FPSL", obstacle, faster=True)


def test_an_older_gpu_falls_back_and_says_so(card):
    card(7, 5)
    assert_falls_back_with_a_warning(r"this GPU has 7\.5")


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("gcc"), reason="needs Linux and gcc")
def test_a_missing_compiler_or_header_falls_back_and_says_so(card, monkeypatch, tmp_path):
    card(8, 6)
    assert dispatch.triton_obstacle(torch.device("cuda"), torch.float16) is None
    monkeypatch.setattr(toolchain.sysconfig, "get_path", lambda *names: tmp_path)
    assert_falls_back_with_a_warning(r"Python\.h.*python3-dev")
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert_falls_back_with_a_warning("needs a C compiler")


def test_doctor_reads_tritons_version_from_the_module(monkeypatch):
    """Its distribution may be called pytorch-triton or triton-windows."""
    monkeypatch.setattr(pytest.importorskip("triton"), "__version__", "3.9.9+nightly")
    assert doctor.diagnose("cpu").versions["triton"] == "3.9.9+nightly"


def test_a_device_without_float64_gets_none():
    class RefusesFloat64(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            result = operator(*args, **kwargs or {})
            assert not (torch.is_tensor(result) and result.is_mps and result.dtype == torch.float64), operator
            return result

    with FakeTensorMode(), RefusesFloat64():
        for dtype in (torch.uint8, torch.float16):
            assert reference.gei(torch.empty(5, 4, 4, dtype=dtype, device="mps")).dtype == torch.float32
        loss = TripletLoss()(torch.empty(4, 3, 2, device="mps"), torch.empty(4, dtype=torch.int64, device="mps"))
        assert loss.is_mps


@pytest.mark.usefixtures("computed")
def test_doctor_checks_the_kernels(kernels):
    findings = doctor.diagnose().findings
    assert [(finding.path, finding.failure) for finding in findings[:3]] == [("Triton", None)] * 3


def test_doctor_fails_on_a_wrong_result(monkeypatch, capsys):
    monkeypatch.setattr(portable, "backward", lambda *args: [result.zero_() for result in args[-2:]])
    assert main(["doctor", "--device", "cpu"]) == 1
    assert "FAILED, error 1e+00" in capsys.readouterr().err


def test_forced_backend_raises_where_it_cannot_run(kernels):
    x = torch.zeros(1, 2, 3, 8, 4, device=kernels)
    with pytest.raises(RuntimeError, match=r"LMA cannot run under .* not torch\.float64"):
        LMA()(x.double())
    with pytest.raises(RuntimeError, match="only kernel_size=3, stride=1 and padding=1"):
        FPSL(2, 2, stride=2).to(kernels)(x)


def test_backend_is_restored_and_checked():
    before = dispatch.forced_backend()
    with pytest.raises(ValueError, match="backend must be one of 'triton', 'torch', got 'cuda'"), backend("torch"):
        assert dispatch.forced_backend() == "torch"
        with backend("cuda"):
            pass
    assert dispatch.forced_backend() == before


def test_backend_from_the_environment():
    done = python(
        "import torch, gaitkernels; gaitkernels.LMA()(torch.ones(1, 1, 3, 1, 1))", GAITKERNELS_BACKEND="triton"
    )
    assert 'LMA cannot run under backend("triton")' in done.stderr
