"""`.ci/gpu` keeps going and keeps its results, shown with a stand-in for Python."""

import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

PYTHON = """#!/bin/sh
case "$*" in
  *"accuracy errors"*) echo began; exec sleep 600 ;;
  *"gaitkernels tune"*) echo broken >&2; exit 1 ;;
  *) echo "ran $*" ;;
esac
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs GNU timeout")
def test_stages_outlive_a_hang_and_a_failure_in_one_archive(tmp_path):
    (tmp_path / "python").write_text(PYTHON)
    (tmp_path / "python").chmod(0o755)

    def run(*stages, limit=600):
        environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "LIMIT": str(limit)}
        script = Path(__file__).parents[1] / ".ci/gpu"
        return subprocess.run([script, "my results", *stages], cwd=tmp_path, env=environment, capture_output=True)

    assert run("headline", "teasts").returncode == 2
    assert run("accuracy", limit=2).returncode == 1
    assert run("tune", "headline").returncode == 1
    (archive,) = (tmp_path / "my results").iterdir()
    with tarfile.open(archive) as files:
        summary, log = (files.extractfile(f"./{name}").read().decode() for name in ("summary.txt", "headline.log"))
    outcomes = [line.partition(",")[0] for line in summary.splitlines()]
    assert outcomes == ["accuracy: stopped at its limit", "tune: failed", "headline: passed"]
    assert "test_values" in log and "[casia-b-ours]" in log
