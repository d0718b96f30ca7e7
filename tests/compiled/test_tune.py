"""`tune` from end to end, on a network that is small enough for the simulator."""

import json

import torch

from gaitkernels import FPSL, Stack
from gaitkernels.ops import hardware, tuning
from gaitkernels.tuner import crossovers, timing, tune
from tests.accuracy import assert_close, results, sparse_features


def test_tuning_stores_settings_that_later_calls_take(kernels, launches, monkeypatch, capsys):
    # The plainest is made to win, so that no default stays.
    monkeypatch.setattr(timing, "race", lambda runs, device: {name: 1 / (1 + i) for i, name in enumerate(runs)})
    monkeypatch.setattr(crossovers, "measure", lambda device, dtype: {"lma_values": 7.0})
    network, x = Stack(FPSL(1, 32, 0), FPSL(32, 32, 0)).to(kernels), sparse_features(1, 1, 6, 16, 11).to(kernels)

    def step():
        with torch.autocast(kernels.type, torch.float16):
            return results(network, x, grad=torch.ones(1, 32, 6, 16, 11), input_grad=False)

    before = step()
    tuned = tune(network, x, precision="float16")
    trials = tuned.launches.trials
    assert {key.partition(",")[0] for key in trials} >= {"convolution", "input gradient", "weight gradient"}
    assert all(not trial.rejected and trial.chosen != trial.default for trial in trials.values())
    assert f"{len(trials)} of {len(trials)}" in capsys.readouterr().err
    stored = json.loads(tuning.cache_file(hardware.describe(kernels)).read_text())
    assert (stored["launches"], stored["crossovers"]) == (tuned.launches.settings.launches, {"lma_values": 7.0})

    after = step()
    tuning._in_use.clear()
    launches.clear()
    assert all(map(torch.equal, step(), after))
    assert all(launch.arguments["TILE"].run == 1 for launch in launches if "TILE" in launch.arguments)
    assert_close(after, before, 1e-2)
