"""The harness. A benchmark calls `measure` once, for one implementation of one case."""

import json
import math
from functools import cache
from pathlib import Path

import pytest
import torch
from torch._inductor import config as inductor_config

from benchmarks import machine, report
from gaitkernels.atomic import replacing

ROWS = pytest.StashKey[list]()
SECONDS_PER_CASE, SECONDS_PER_ROUND = (0.1, 0.005) if machine.ON_GPU else (0.5, 0.01)


def pytest_addoption(parser):
    parser.addoption("--silhouettes", metavar="DIR", help="use real frames instead of synthetic walkers")
    parser.addoption("--results", default=".benchmarks/results.json", metavar="FILE", help="where to save the results")
    parser.addoption("--extended", action="store_true", help="also run the slower benchmarks")


def pytest_configure(config):
    config.addinivalue_line("markers", "extended: runs only with --extended")
    config.stash[ROWS] = []


def pytest_collection_modifyitems(config, items):
    ours = [item for item in items if "measure" in item.fixturenames or item.get_closest_marker("extended")]
    for item in ours:
        item.add_marker(pytest.mark.benchmark(timer=machine.clock))
    if not config.getoption("--extended", False):
        slow = [item for item in ours if item.get_closest_marker("extended")]
        config.hook.pytest_deselected(items=slow)
        items[:] = [item for item in items if item not in slow]


@pytest.fixture(autouse=True)
def _best_pytorch(request):
    """An untimed run, with `--benchmark-disable`, only fills the compilers' caches. No tuning outlives it."""
    torch.manual_seed(0)
    torch.compiler.reset()
    torch.cuda.empty_cache()
    torch.backends.cudnn.benchmark = not request.config.getoption("--benchmark-disable")
    with inductor_config.patch(autotune_local_cache=False):
        yield


@pytest.fixture(scope="session")
def clips(request):
    """`clips(count, frames)` gives uint8 `[count, frames, 64, 44]` on the device."""
    from gaitkernels.data import sample_clips, synthetic

    folder = request.config.getoption("--silhouettes")

    @cache
    def load(count, frames):
        return torch.from_numpy(sample_clips(folder, count, frames) if folder else synthetic.clips(count, frames))

    return lambda count, frames: load(count, frames).to(machine.DEVICE)


def save(config):
    data = "real silhouettes" if config.getoption("--silhouettes") else "synthetic walkers"
    results = {**machine.describe(), "data": data, "ceilings": machine.ceilings(), "rows": config.stash[ROWS]}
    with replacing(Path(config.getoption("--results"))) as path:
        path.write_text(json.dumps(results, indent=1) + "\n")
    return results


@pytest.fixture
def record(request):
    """Add a row to the results. "ours" is compared with the faster of the implementations in `report.PEERS`.

    `flops` counts the direct convolution's, and `traffic` the bytes that no implementation can avoid moving.
    """

    def add_row(case, implementation, seconds, *, peak=None, flops=None, traffic=None, live=None):
        request.config.stash[ROWS].append(
            {
                "case": case,
                "implementation": implementation,
                "ms": seconds * 1e3,
                "peak_mib": peak and peak / 2**20,
                "tflop_per_s": flops and flops / seconds / 1e12,
                "gb_per_s": traffic and traffic / seconds / 1e9,
                "live": live,
            }
        )
        save(request.config)  # so that a run which is cut off keeps what it has

    return add_row


@pytest.fixture
def measure(benchmark, record):
    """Time `run`, and record it."""

    def time_and_record(case, implementation, run, **details):
        try:
            run()
        except torch.OutOfMemoryError:
            if implementation == "ours":
                raise
            pytest.skip(f"{implementation} does not fit in this GPU's memory")
        if benchmark.disabled:
            return
        peak = machine.peak_bytes(run)
        estimate = machine.seconds(run)
        iterations = math.ceil(SECONDS_PER_ROUND / estimate)
        rounds = max(3 if estimate > 1 else 5, round(SECONDS_PER_CASE / (estimate * iterations)))
        benchmark.group = case
        benchmark.pedantic(run, rounds=rounds, iterations=iterations)
        record(case, implementation, benchmark.stats.stats.median, peak=peak, **details)

    return time_and_record


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_terminal_summary(terminalreporter, config):
    yield
    if config.stash[ROWS]:
        terminalreporter.section("speed-up over the fastest PyTorch")
        terminalreporter.write_line(f"{report.table(save(config))}\n\nSaved to {config.getoption('--results')}")
