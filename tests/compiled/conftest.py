"""Tests of the compiled kernels. They run on a GPU or in the simulator, which also checks each launch's resources."""

import pytest

PRODUCTS = ("convolve", "weight_grad")
# Shapes that no model of ours has may spill a little.
ODD_SHAPES_MAY_SPILL = 64


def is_serialised(launch):
    """Whether ptxas waits after every wgmma, where Triton asked for fewer waits."""
    asked, sass = launch.compiled.asm["ptx"], launch.sass()
    products, waits = (
        sum(n for name, n in sass.items() if name.startswith(each)) for each in ("HGMMA", "WARPGROUP.DEP")
    )
    return 0 < products <= waits and asked.count("wgmma.mma_async") > asked.count("wgmma.wait_group")


@pytest.fixture(autouse=True)
def launches(observers, request):
    """The simulated launches so far. Afterwards, each must have fitted its card well."""
    seen = []
    observers.append(seen.append)
    yield seen
    is_odd = request.node.get_closest_marker("odd_shapes")
    for launch in {launch.compiled.hash: launch for launch in seen if launch.tallies["executed"].any()}.values():
        resources, what = launch.resources(), f"{launch.compiled.name} with {launch.arguments}"
        assert resources.spilled <= (ODD_SHAPES_MAY_SPILL if is_odd else 0), what
        if launch.compiled.name in PRODUCTS and not is_odd:
            assert resources.warps_per_multiprocessor >= 8, what
            assert not is_serialised(launch), what
