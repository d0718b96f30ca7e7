"""A chain of convolutions with their pooling, run as one."""

from gaitkernels.ops.chain.links import Chain, Link
from gaitkernels.ops.chain.with_kernels import run_with_kernels
from gaitkernels.ops.chain.with_torch import run_with_torch

__all__ = ["Chain", "Link", "run_with_kernels", "run_with_torch"]
