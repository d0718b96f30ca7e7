"""Importing, choosing a backend, and `doctor`, with and without Triton and the extension."""

import json
import os
import subprocess
import sys

import pytest
import torch

from gaitkernels import FPSL, LMA, backend, doctor
from gaitkernels.cli import main
from gaitkernels.ops import dispatch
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
