"""Count the work of GaitFM's compiled kernels in a float16 training step, with no GPU: `python -m benchmarks.counts`.

These are counts from the simulator in `tests/ptxsim`, and not times.
"""

import argparse
from collections import Counter, defaultdict

import torch
import triton

from benchmarks.peers import losses
from gaitkernels import GaitFM, backend
from gaitkernels.data import sample_clips, synthetic
from tests.ptxsim.cards import CARDS
from tests.ptxsim.device import simulated_card
from tests.ptxsim.report import launch_table, source_table, sums_table

FULL_BATCH, FRAMES = 64, 30
PARTS = {
    "stem_reach": "First layer, forward",
    "convolve": "Convolutions and input gradients",
    "weight_grad": "Weight gradients",
    "finish": "Between layers, forward",
    "finish_backward": "Between layers, backward",
    "prepare": "Tables and weight transforms",
    "transform_weights_backward": "Tables and weight transforms",
    "wgem": "WGeM",
    "wgem_backward": "WGeM",
}


def part_of(launch):
    if "END" in launch.arguments and launch.arguments["END"].stem:
        return "First layer, backward" if launch.compiled.name == "finish_backward" else "First layer, forward"
    return PARTS[launch.compiled.name]


def record_step(architecture, clips, variant):
    """The launches and the loss. The card shrinks with the batch, so that work is shared out as for the full one."""
    torch.manual_seed(0)
    model, launches = GaitFM(variant), []
    multiprocessors = max(round(CARDS[architecture].multiprocessors * len(clips) / FULL_BATCH), 1)
    with simulated_card(architecture, launches.append, multiprocessors=multiprocessors), backend("triton"):
        with torch.autocast("cpu", torch.float16):
            outputs = model(clips)
        loss = losses(*outputs, torch.arange(len(clips)) // 2)
        (1024 * loss).backward()
    if not all(weight.grad.isfinite().all() for weight in model.parameters()):
        raise FloatingPointError("The step's gradients are not finite.")
    return launches, loss.item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", type=int, choices=list(CARDS), default=90)
    parser.add_argument("--variant", choices=["casia-b", "ou-mvlp"], default="casia-b")
    parser.add_argument("--clips", type=int, default=2, help=f"how many clips of {FRAMES} frames")
    parser.add_argument("--silhouettes", metavar="DIR", help="use real frames instead of synthetic walkers")
    parser.add_argument("--launches", action="store_true", help="also print a row for each launch")
    parser.add_argument("--lines", type=int, nargs="+", default=[], metavar="N", help="break launch N down by line")
    options = parser.parse_args()
    size = (options.clips, FRAMES)
    clips = sample_clips(options.silhouettes, *size) if options.silhouettes else synthetic.clips(*size)
    launches, loss = record_step(options.arch, torch.from_numpy(clips), options.variant)

    parts = defaultdict(Counter)
    for launch in launches:
        parts[part_of(launch)] += launch.counters() + Counter(launches=1)
    print(f"{options.clips} clips on sm_{options.arch} with Triton {triton.__version__}. The loss is {loss:.4f}.\n")
    print(sums_table(parts))
    if options.launches:
        print(f"\n{launch_table(launches)}")
    for number in options.lines:
        print(f"\nLaunch {number}, {launches[number].compiled.name}\n\n{source_table(launches[number])}")


if __name__ == "__main__":
    main()
