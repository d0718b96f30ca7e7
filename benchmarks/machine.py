"""The device under test: its clock, its memory, and the most that it can compute and copy."""

import ctypes
import platform
import re
import sys
import time
from functools import cache
from importlib import import_module
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from cpuinfo import get_cpu_info

import gaitkernels
from gaitkernels.ops import hardware, tuning
from gaitkernels.ops.dispatch import HAS_TRITON, machine_obstacle

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if ON_GPU else "cpu")
DTYPE = torch.float16 if ON_GPU else torch.float32
slow_on_cpu = [] if ON_GPU else pytest.mark.extended


def clock():
    if ON_GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


def seconds(run, repeats=1):
    start = clock()
    for _ in range(repeats):
        run()
    return (clock() - start) / repeats


def peak_bytes(run):
    """The most memory that one call adds: allocated on a GPU, resident on a Linux CPU, and otherwise unknown."""
    if ON_GPU:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        run()
        return torch.cuda.max_memory_allocated() - before
    if sys.platform != "linux" or platform.libc_ver()[0] != "glibc":
        run()
        return None

    def high_water():
        return 1024 * int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1])

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = high_water()
    run()
    return high_water() - before


@cache
def ceilings():
    """Copy bandwidth, counting reads and writes, and the faster of a large product and a large convolution."""

    def best(run):
        return min(seconds(run, 10 if ON_GPU else 1) for _ in range(6))

    source = torch.ones(2**30 if ON_GPU else 2**28, dtype=torch.uint8, device=DEVICE)
    target, size = torch.empty_like(source), 8192 if ON_GPU else 1024
    matrix = torch.randn(size, size, dtype=DTYPE, device=DEVICE)
    images = torch.randn(size // 256, 64, 64, 128, dtype=DTYPE, device=DEVICE).permute(0, 3, 1, 2)
    filters = torch.randn(128, 3, 3, 128, dtype=DTYPE, device=DEVICE).permute(0, 3, 1, 2)
    product = 2 * size**3 / best(lambda: matrix @ matrix)
    convolution = 2 * 9 * 128 * images.numel() / best(lambda: F.conv2d(images, filters, padding=1))
    return {
        "gb_per_s": 2 * len(source) / best(lambda: target.copy_(source)) / 1e9,
        "tflop_per_s": max(product, convolution) / 1e12,
    }


def _cpu_name():
    brand, vectors = get_cpu_info()["brand_raw"], torch.backends.cpu.get_cpu_capability()
    return f"{brand}, {vectors}, {torch.get_num_threads()} threads"


@cache
def describe():
    name = torch.cuda.get_device_name() if ON_GPU else _cpu_name()
    versions = {"gaitkernels": gaitkernels.__version__, "python": platform.python_version(), "torch": torch.__version__}
    if ON_GPU:
        versions |= {"cuda": torch.version.cuda, "cudnn": torch.backends.cudnn.version()}
        versions |= {"triton": import_module("triton").__version__} if HAS_TRITON else {}
        is_tuned = machine_obstacle(DEVICE) is None and tuning.settings(hardware.describe(DEVICE)).launches
        name += ", tuned" if is_tuned else ", not tuned"
    return {"hardware": name, "dtype": str(DTYPE).removeprefix("torch."), "versions": versions}
