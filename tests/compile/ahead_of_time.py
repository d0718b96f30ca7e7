"""Compile, without a GPU, every kernel that the operators launch, for one card. Prints a JSON line for each.

    python -m tests.compile.ahead_of_time 90 [workload ...]

The operators run on CPU tensors under a stand-in driver, with each launch turned into a compilation.
"""

import json
import re
import subprocess
import sys
import tempfile

import torch
import triton
from triton.backends.compiler import GPUTarget

import gaitkernels
from gaitkernels.ops import dispatch, hardware
from gaitkernels.ops.fpsl import launch
from tests.compile.workloads import WORKLOADS


class Driver:
    def __init__(self, architecture):
        self.target = GPUTarget("cuda", architecture, 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return self.target


def describe(compiled, arguments):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(compiled.asm["cubin"])
        cubin.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name], text=True)
    ptx = compiled.asm["ptx"]
    return {
        "kernel": compiled.name,
        "constants": " ".join(repr(value) for value in arguments if hasattr(value, "_bundle")),
        "shared": compiled.metadata.shared,
        "registers": int(re.search(r"REG:(\d+)", usage)[1]),
        "spilled": int(re.search(r"STACK:(\d+)", usage)[1]),
        "tensor_cores": next((name for name in ("wgmma", "mma.sync", "tcgen05") if name in ptx), None),
        "wide_async_copies": bool(re.search(r"cp\.async\.cg.*0x10", ptx)),
        "hash": compiled.hash,
    }


def main(architecture, names):
    triton.runtime.driver.set_active(Driver(architecture))
    hardware.describe = lambda device: hardware.Hardware(hardware.family(divmod(architecture, 10)), 100)
    dispatch.gpu_obstacle = lambda device: None
    launch.uses_tf32 = lambda x: x.dtype == torch.float32 and torch.backends.cudnn.allow_tf32
    run, seen = triton.JITFunction.run, set()

    def compile_only(kernel, *args, grid, warmup, **options):
        compiled = run(kernel, *args, grid=grid, warmup=True, **options)
        if (workload, compiled.hash) not in seen:
            seen.add((workload, compiled.hash))
            print(json.dumps({"workload": workload, **describe(compiled, [*args, *options.values()])}), flush=True)

    triton.JITFunction.run = compile_only
    with gaitkernels.backend("triton"):
        for workload in names or WORKLOADS:
            WORKLOADS[workload]()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
