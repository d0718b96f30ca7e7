"""Fitting a GaitFM run to its GPU: how many clips its memory takes at a time, and its launch settings."""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from gaitkernels import GaitFM
from gaitkernels.distributed import process_count
from gaitkernels.ops import hardware, tuning
from gaitkernels.ops.report import path_of
from gaitkernels.ops.tensors import cdiv
from gaitkernels.support.devices import free_bytes
from gaitkernels.support.preflight import check_backbone, features_and_gradients
from gaitkernels.support.text import say
from gaitkernels.training.processes import from_first, rank
from gaitkernels.tuner import launches

# The rest is left to fragmentation.
USABLE_SHARE = 0.7
_PROBE_CLIPS = 2


def fit_to_device(
    model: GaitFM, clips: Tensor, dtype: torch.dtype, earlier: dict[str, Any], tune: bool
) -> dict[str, Any]:
    """`clips` is this process's share of a batch. Returns the choices, which keep `earlier` ones that still hold."""
    device, choices = model.norm.weight.device, dict[str, Any]()
    if device.type == "cuda" and model.chunk_size is None and len(clips) >= 2 * _PROBE_CLIPS:
        most = _clips_that_fit(model, clips, dtype)
        choices["chunk_size"] = size = choose_chunk_size(len(clips), most, earlier.get("chunk_size"))
        if size < len(clips):
            model.chunk_size = size
            say(f"The batch of {len(clips)} clips runs in chunks of {size}, to fit in the GPU's free memory.")
    if path_of("FPSL", device, dtype).uses_kernels:
        x = clips[: min(model.chunk_size or len(clips), launches.CLIPS), None].to(device) / 255
        choices["launch_settings"] = _settle_launches(model, x, dtype, earlier.get("launch_settings"), tune)
    check_backbone(model, list(clips[:2]), dtype, train=True)
    return choices


def choose_chunk_size(clips: int, most: int, earlier: int | None = None) -> int:
    """Halving gives few possible sizes, so a little more or less free memory leaves a run's rounding as it was."""
    size = min(earlier or clips, clips)
    while size > max(most, 1):
        size = cdiv(size, 2)
    return size


def _clips_that_fit(model: GaitFM, clips: Tensor, dtype: torch.dtype) -> int:
    """From the peaks of two small steps, since what a clip takes depends on the network, the dtype and the path."""
    device, config = model.norm.weight.device, model.config

    def peak(count: int) -> int:
        x = torch.ones(count, 1, max(clips.size(1), config.window), *clips.shape[2:], device=device)
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        features_and_gradients(model.backbone, x, dtype)
        return torch.cuda.max_memory_allocated(device) - before

    peak(1)  # libraries take their workspaces
    few, more = peak(_PROBE_CLIPS), peak(2 * _PROBE_CLIPS)
    each, batch = max(more - few, few // 2, _PROBE_CLIPS) // _PROBE_CLIPS, len(clips) * process_count()
    # Gradients, Adam's moments and autocast's copies; the logits and their gradients; the triplet loss's distances.
    weights = 4 * sum(weight.nbytes for weight in model.parameters())
    losses = batch * config.strips * (5 * 4 * config.classes + 10 * 8 * batch)
    return (int(USABLE_SHARE * free_bytes(device)) - weights - losses - (few - _PROBE_CLIPS * each)) // each


def _settle_launches(model: GaitFM, x: Tensor, dtype: torch.dtype, earlier: Any, tune: bool) -> dict[str, Any]:
    """Every process takes the first one's settings, and a resumed run its own, if they are for this kind of card."""
    card = hardware.describe(x.device)

    def adopt(record: Any, base: tuning.Settings) -> None:
        with suppress(ValueError):
            tuning.use(card, base | tuning.Settings.from_record(record, card))

    stored = tuning.settings(card)
    untuned = tuning.Settings(crossovers=stored.crossovers)
    adopt(earlier, stored if tune else untuned)
    if tune and rank() == 0 and (missing := launches.untuned(model.backbone, x, dtype)):
        say(f"Tuning {len(missing)} launches for this GPU, once, in about two minutes. --no-tune leaves this out.")
        found = launches.tune(model.backbone, x, dtype, missing)
        check_backbone(model, list(x[:2, 0].mul(255).round().byte().cpu()), dtype, train=True)
        say(launches.store(card, found.settings))
    adopt(from_first(tuning.settings(card).to_record(card)), untuned)
    return tuning.settings(card).to_record(card)
