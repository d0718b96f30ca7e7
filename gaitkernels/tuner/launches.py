"""Finding the fastest right candidate for each launch of a network's step, on the tensors of that step."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from gaitkernels.ops import hardware, tuning
from gaitkernels.ops.hardware import Hardware
from gaitkernels.support.preflight import features_and_gradients
from gaitkernels.support.text import say
from gaitkernels.tuner import timing

# Enough to fill the largest card.
CLIPS = 32
SECONDS = 120
# A smaller gain is within the noise, and the default stays.
MIN_GAIN = 1.02
_COMPARED_AT_ONCE = 2**24


@dataclass(frozen=True)
class Trial:
    """One launch's candidates: the time of each that was right, and why the others were rejected."""

    chosen: str
    default: str
    ms: dict[str, float]
    rejected: dict[str, str]

    def __str__(self) -> str:
        times = f"{self.ms[self.chosen]:.3f} ms"
        if self.chosen != self.default and self.default in self.ms:
            times += f", from {self.ms[self.default]:.3f}"
        return "\n".join([times, *(f"    rejected {name}: {why}" for name, why in self.rejected.items())])


@dataclass(frozen=True)
class Trials:
    """`unreached` are the launches that the time ran out for."""

    trials: dict[str, Trial] = field(default_factory=dict)
    unreached: list[str] = field(default_factory=list)

    @property
    def settings(self) -> tuning.Settings:
        return tuning.Settings({key: trial.chosen for key, trial in self.trials.items()})


def choices(network: nn.Module, x: Tensor, dtype: torch.dtype) -> dict[str, tuning.Choice[Any]]:
    """The launches of a forward and backward pass that have more than one candidate."""
    seen: dict[str, tuning.Choice[Any]] = {}
    with tuning.observing(lambda choice, *_: seen.update({choice.key: choice})), torch.enable_grad():
        features_and_gradients(network, x, dtype)
    return {key: choice for key, choice in seen.items() if len(choice.candidates) > 1}


def untuned(network: nn.Module, x: Tensor, dtype: torch.dtype) -> list[str]:
    stored = tuning.settings(hardware.describe(x.device)).launches
    return [key for key, choice in choices(network, x, dtype).items() if stored.get(key) not in choice.candidates]


def tune(network: nn.Module, x: Tensor, dtype: torch.dtype, keys: Sequence[str], seconds: float = SECONDS) -> Trials:
    """Try the launches named by `keys` until the time is up. This process uses each result from then on."""
    card, found, deadline = hardware.describe(x.device), Trials(), time.monotonic() + seconds

    def observe(choice: tuning.Choice[Any], run: Callable[[Any], None], outputs: Sequence[Tensor | None]) -> None:
        if choice.key not in keys or choice.key in found.trials or choice.key in found.unreached:
            return
        if time.monotonic() > deadline:
            found.unreached.append(choice.key)
            # Named, so that a run which resumes with these settings does not tune half-way.
            chosen = tuning.settings(card).launches.get(choice.key, repr(choice.default))
        else:
            found.trials[choice.key] = trial = _try(choice, run, [each for each in outputs if each is not None])
            chosen = trial.chosen
            say(f"{len(found.trials):3} of {len(keys)}  {choice.key}: {trial}")
        tuning.use(card, tuning.settings(card) | tuning.Settings({choice.key: chosen}))

    with tuning.observing(observe), torch.enable_grad():
        features_and_gradients(network, x, dtype)
    return found


def store(card: Hardware, found: tuning.Settings) -> str:
    """Save, and say how that went."""
    try:
        return f"The settings are stored in {tuning.save(card, found)}."
    except OSError as error:
        return f"The settings could not be stored, so they last for this process only: {error}. Set GAITKERNELS_CACHE."


def _try(choice: tuning.Choice[Any], run: Callable[[Any], None], outputs: list[Tensor]) -> Trial:
    device = outputs[0].device
    runs = {name: partial(run, candidate) for name, candidate in choice.candidates.items()}
    rejected = _compile(runs, device)
    runs = {name: each for name, each in runs.items() if name not in rejected}
    if not runs:
        raise FloatingPointError(f"No launch setting runs for the {choice.key}: {next(iter(rejected.values()))}")

    def results(name: str) -> list[Tensor]:
        for output in outputs:
            output.zero_()  # the background is never written
        runs[name]()
        return outputs

    *others, plainest = runs
    expected = [output.clone() for output in results(plainest)]
    for name in others:
        if any(map(differs, results(name), expected)):
            rejected[name] = "its values are wrong"
    seconds = timing.race({name: each for name, each in runs.items() if name not in rejected}, device)
    default = repr(choice.default)
    chosen = min(seconds, key=lambda name: seconds[name] * (1 if name == default else MIN_GAIN))
    return Trial(chosen, default, {name: 1e3 * each for name, each in seconds.items()}, rejected)


def _compile(runs: dict[str, Any], device: torch.device) -> dict[str, str]:
    """Run each once, on a thread of its own since compiling is most of the time. Returns the failures."""

    def run_once(name: str) -> None:
        with torch.cuda.device(device if device.type == "cuda" else -1):
            runs[name]()

    timing.wait(device)
    with ThreadPoolExecutor(len(runs)) as pool:
        errors = {name: future.exception() for name, future in {n: pool.submit(run_once, n) for n in runs}.items()}
    timing.wait(device)
    return {name: f"{type(error).__name__}: {error}".strip()[-200:] for name, error in errors.items() if error}


def differs(got: Tensor, expected: Tensor) -> bool:
    """By more than another order of summing explains."""
    pairs = list(zip(got.flatten().split(_COMPARED_AT_ONCE), expected.flatten().split(_COMPARED_AT_ONCE)))
    if not got.is_floating_point():
        # A sign or a winner may flip within rounding.
        return sum((a != b).sum().item() for a, b in pairs) > got.numel() / 1000
    largest = torch.stack([torch.stack([(a.float() - b).abs().max(), b.float().abs().max()]) for a, b in pairs])
    error, size = (each.item() for each in largest.amax(0))
    return not error <= max(4 * torch.finfo(got.dtype).eps, 1e-3) * size
