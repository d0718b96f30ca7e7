"""Runs the PTX of compiled Triton kernels on the CPU. See README.md."""

from tests.ptxsim.counters import Launch
from tests.ptxsim.errors import Fault, Unsupported
from tests.ptxsim.hook import simulate

__all__ = ["Fault", "Launch", "Unsupported", "simulate"]
