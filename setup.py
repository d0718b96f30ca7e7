"""Builds the GEI extension wherever nvcc is found, with or without a GPU. It does not link libtorch."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import ninja
import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

# Machine code for sm_80 also runs on sm_86 and sm_89. Cards not listed compile the PTX of the last.
ARCHITECTURES = (80, 90, 100, 120)


def find_nvcc() -> str | None:
    """CUDA_HOME, if set, is the only place searched."""
    if home := os.environ.get("CUDA_HOME"):
        return shutil.which("nvcc", path=str(Path(home, "bin")))
    return shutil.which("nvcc") or shutil.which("nvcc", path="/usr/local/cuda/bin")


def architecture_flags(nvcc: str) -> list[str]:
    known = subprocess.run([nvcc, "--list-gpu-code"], capture_output=True, text=True).stdout.split()
    chosen = [number for number in ARCHITECTURES if f"sm_{number}" in known]
    if not chosen:
        raise CompileError(f"{nvcc} cannot compile for sm_80 or later")
    flags = [f"-gencode=arch=compute_{number},code=sm_{number}" for number in chosen]
    return [*flags, f"-gencode=arch=compute_{chosen[-1]},code=compute_{chosen[-1]}"]


class BuildWithNvcc(build_ext):
    def build_extension(self, extension: Extension) -> None:
        nvcc, work = find_nvcc(), Path(self.build_temp).resolve()
        target = Path(self.get_ext_fullpath(extension.name)).resolve()
        for folder in (work, target.parent):
            folder.mkdir(parents=True, exist_ok=True)
        includes = [f'"-I{folder}"' for folder in (pybind11.get_include(), sysconfig.get_path("include"))]
        flags = ["-O3", "-std=c++17", "-Xcompiler=-fPIC,-fvisibility=hidden", *includes, *architecture_flags(nvcc)]
        objects = {str(work / f"{Path(source).stem}.o"): str(Path(source).resolve()) for source in extension.sources}
        with open(work / "build.ninja", "w") as file:
            plan = ninja.Writer(file)
            plan.rule("compile", ninja.escape(f'"{nvcc}" {" ".join(flags)}') + " -c $in -o $out")
            plan.rule("link", ninja.escape(f'"{nvcc}" -shared -cudart=static') + " $in -o $out")
            for output, source in objects.items():
                plan.build(
                    output, "compile", source, implicit=[str(Path(name).resolve()) for name in extension.depends]
                )
            plan.build(str(target), "link", list(objects))
        if subprocess.run([sys.executable, "-m", "ninja", "-C", work]).returncode != 0:
            raise CompileError("nvcc failed; see its output above")


# Optional: if nvcc and the host compiler disagree, the rest still installs, and `gaitkernels doctor` reports it.
GEI = Extension("gaitkernels._gei_cuda", ["csrc/gei.cu", "csrc/bindings.cpp"], depends=["csrc/gei.h"], optional=True)

setup(ext_modules=[GEI] if sys.platform == "linux" and find_nvcc() else [], cmdclass={"build_ext": BuildWithNvcc})
