"""Tuning the kernels for the card at hand. `ops/tuning.py` holds the results."""

import copy
import time
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from gaitkernels import GaitFM, backend
from gaitkernels.data import sample_clips, synthetic
from gaitkernels.ops import dispatch, hardware, tuning
from gaitkernels.reference.variants import VARIANTS
from gaitkernels.support.devices import announce, choose_device, choose_dtype, unused_gpu
from gaitkernels.support.files import model_file
from gaitkernels.support.names import nearest
from gaitkernels.support.preflight import check_backbone
from gaitkernels.support.text import say
from gaitkernels.tuner import crossovers, launches

FRAMES = 30


@dataclass(frozen=True)
class Tuned:
    """Every candidate's time, the sizes from which the kernels beat PyTorch, and where that was stored."""

    launches: launches.Trials
    crossovers: dict[str, float]
    seconds: float
    storage: str

    def __str__(self) -> str:
        trials = list(self.launches.trials.values())
        before = sum(trial.ms.get(trial.default, trial.ms[trial.chosen]) for trial in trials)
        lines = [
            f"Tuned {len(trials)} launches in {self.seconds:.0f} s, and rejected "
            f"{sum(len(trial.rejected) for trial in trials)} candidates. Together they take "
            f"{sum(trial.ms[trial.chosen] for trial in trials):.2f} ms, against {before:.2f} ms by default."
        ]
        if self.launches.unreached:
            lines.append(f"The time ran out for {len(self.launches.unreached)} more. Run it again to go on with those.")
        return "\n".join([*lines, self.storage])


def tune(
    model: str | Path | nn.Module = "casia-b",
    example: Tensor | None = None,
    *,
    silhouettes: str | Path | None = None,
    device: str = "auto",
    precision: str = "auto",
    seconds: float = launches.SECONDS,
) -> Tuned:
    """Time the launch settings of a model's layers on a GPU, and store the fastest for every later call.

    Args:
        model: "casia-b", "ou-mvlp", a GaitFM or its checkpoint; or any module that maps `example` to one tensor.
        example: An input of the usual size, for a module that is not a GaitFM. Both must be on the GPU.
        silhouettes: A data set to take a GaitFM's clips from, in place of synthetic walkers.
        seconds: No further launch is tried after this long. Those with no stored setting are then tried next time.
    """
    started, place = time.monotonic(), choose_device(device) if example is None else example.device
    dtype = choose_dtype(precision, place)
    if obstacle := _obstacle(place):
        raise ValueError(f"There is nothing to tune: {obstacle}.")
    with backend("triton"), torch.random.fork_rng(devices=[place] if place.type == "cuda" else []):
        announce(place, dtype, "FPSL", automatic=False)
        if example is None:
            model = _open(model).to(place)
            clips = _clips(model, silhouettes)
            network, example = model.backbone, clips[:, None].to(place) / 255
        elif isinstance(model, nn.Module):
            network, clips = model, None
        else:
            raise ValueError(f"With an example, model must be a module, got {model!r}.")
        say("Compiling the kernels, which takes about a minute the first time.")
        keys = launches.untuned(network, example, dtype) or list(launches.choices(network, example, dtype))
        found = launches.tune(network, example, dtype, keys, seconds)
        if clips is not None and isinstance(model, GaitFM):
            check_backbone(model, list(clips[:2]), dtype, train=True)
        card, sizes = hardware.describe(place), crossovers.measure(place, dtype)
    tuning.use(card, tuning.settings(card) | tuning.Settings(crossovers=sizes))
    storage = launches.store(card, tuning.Settings(found.settings.launches, sizes))
    return Tuned(found, sizes, time.monotonic() - started, storage)


def _obstacle(device: torch.device) -> str | None:
    if not hardware.describe(device).is_interpreter:
        return dispatch.machine_obstacle(device)
    unused = unused_gpu()
    return unused.reason if unused else "only a GPU has launch settings"


def _open(model: str | Path | nn.Module) -> GaitFM:
    if isinstance(model, GaitFM):
        return copy.deepcopy(model)
    if isinstance(model, nn.Module):
        raise ValueError(f"A {type(model).__name__} needs an example of its input.")
    if model in VARIANTS:
        return GaitFM(str(model))
    if not Path(model).exists():
        raise ValueError(f"The model {str(model)!r} is no checkpoint or known name. {nearest(str(model), VARIANTS)}")
    return GaitFM.from_checkpoint(model_file(model))


def _clips(model: GaitFM, silhouettes: str | Path | None) -> Tensor:
    if silhouettes is None:
        return torch.from_numpy(synthetic.clips(launches.CLIPS, FRAMES, height=model.config.height))
    clips = sample_clips(silhouettes, launches.CLIPS, FRAMES)
    if clips.shape[2] != model.config.height:
        raise ValueError(f"{silhouettes} is {clips.shape[2]} pixels high, and the model takes {model.config.height}.")
    return torch.from_numpy(clips)
