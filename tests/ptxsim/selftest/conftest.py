import pytest
import torch

from tests.ptxsim import simulate


@pytest.fixture(params=[86, 90], ids=lambda architecture: f"sm_{architecture}")
def launches(request):
    """Simulates each architecture, and lists the launches."""
    torch.manual_seed(0)
    seen = []
    with simulate(request.param, seen.append):
        yield seen
