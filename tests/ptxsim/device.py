"""Makes gaitkernels treat the CPU as the simulated card."""

from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

import torch

from gaitkernels.ops import dispatch, hardware, launcher
from tests.ptxsim.cards import CARDS
from tests.ptxsim.hook import Observer, simulate


@contextmanager
def simulated_card(
    architecture: int, *observers: Observer, multiprocessors: int | None = None
) -> Iterator[list[Observer]]:
    """Inside this, `backend("triton")` runs on CPU tensors, with that card's launch settings and with TF32."""
    limits = CARDS[architecture]
    card = hardware.Hardware("Simulator", architecture, multiprocessors or limits.multiprocessors, limits.shared_limit)
    with (
        simulate(architecture, *observers) as watching,
        mock.patch.object(dispatch, "machine_obstacle", lambda device: None),
        mock.patch.object(hardware, "describe", lambda device: card),
        mock.patch.object(
            hardware, "uses_tf32", lambda x: x.dtype == torch.float32 and torch.backends.cudnn.allow_tf32
        ),
        mock.patch.object(launcher, "may_skip_checks", lambda x: True),
        mock.patch.object(launcher, "_compiled", {}),
    ):
        yield watching
