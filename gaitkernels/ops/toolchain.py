"""Whether Triton can build the small C modules that launch its kernels."""

import os
import shutil
import subprocess
import sysconfig
from functools import cache


@cache
def obstacle() -> str | None:
    """It tries what Triton will do, so headers that are found through `CPATH` count too."""
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    if compiler is None or not shutil.which(compiler):
        return f"Triton needs a C compiler, and {compiler or 'gcc'} was not found; install gcc, or name one in CC"
    folders = {sysconfig.get_path("include", scheme) for scheme in (sysconfig.get_default_scheme(), "posix_prefix")}
    command = [compiler, *(f"-I{folder}" for folder in folders), "-fsyntax-only", "-x", "c", "-"]
    done = subprocess.run(command, input="#include <Python.h>\n", capture_output=True, text=True, errors="replace")
    if done.returncode == 0:
        return None
    cause = next((line for line in done.stderr.splitlines() if "error" in line), "").rpartition("error: ")[2]
    return f"Triton needs Python.h, which {compiler} cannot compile ({cause}); install Python's headers (python3-dev)"
