"""Launch settings for FPSL's memory-bound kernels."""

from dataclasses import dataclass, replace
from functools import cache

import torch

from gaitkernels.ops.fpsl.shapes import Ending
from gaitkernels.ops.hardware import Hardware
from gaitkernels.ops.tensors import power_of_two
from gaitkernels.ops.tuning import Choice


@dataclass(frozen=True, eq=False)
class Block:
    """`rows` pixels by `columns` of the `channels`. The pixels follow one another, or form a patch `tall` rows high."""

    rows: int
    columns: int
    warps: int
    channels: int
    channels_last: bool
    tall: int = 1

    @property
    def wide(self) -> int:
        return self.rows // self.tall


def _one_warp(channels: int, values_per_thread: int) -> Block:
    """A single warp finds that its pixels are background without a barrier."""
    columns = min(power_of_two(channels), 128, 32 * values_per_thread)
    return Block(32 * values_per_thread // columns, columns, 1, channels, True)


@cache
def frames_block(card: Hardware, channels: int, channels_last: bool, values_per_thread: int = 4) -> Block:
    columns = min(power_of_two(channels), 128)
    if card.is_interpreter:
        return Block(min(2**17 // columns, 1024), columns, 4, channels, channels_last)
    if channels_last:
        return _one_warp(channels, values_per_thread)
    # Planes and frames have different inner axes, so both sides of the block must fill memory sectors.
    return Block(min(1024 // min(columns, 32), 128), min(columns, 32), 4, channels, False)


def _upright(block: Block) -> Block:
    """A walker is upright, so a tall patch straddles the outline less often. Each row still fills a cache line."""
    return replace(block, tall=max(min(block.rows, block.rows * block.columns // 64), 1))


@cache
def finish_blocks(
    card: Hardware, end: Ending, channels: int, channels_last: bool, dtype: torch.dtype, backward: bool
) -> Choice[Block]:
    loads = end.source.planes * end.slabs_per_step * end.pool**2
    if card.is_interpreter:
        block = frames_block(card, channels, channels_last)
        blocks = [replace(block, columns=max(block.columns, 16)) if end.stem else block]
    elif end.stem:
        columns = min(max(power_of_two(channels), 16), 32)
        blocks = [Block(16, columns, columns // 16, channels, True, tall=4)]
    elif channels_last:
        # The more loads a thread has in flight at once, the narrower each must be, to stay within registers.
        most_wide = 7 if card.architecture >= 100 else 21
        widths = (16 // dtype.itemsize, 4) if loads <= most_wide else (4, 2) if loads <= 28 else (2,)
        blocks = [_upright(_one_warp(channels, values)) for values in widths]
    else:
        blocks = [frames_block(card, channels, False)]
    target = "maximum" if end.collapse else f"F{end.target.tile}" if end.target else "frames"
    key = (
        f"{'backward' if backward else 'forward'} pass, {channels} of {end.height} x {end.width}, "
        f"{'stem' if end.stem else f'F{end.source.tile}'} to {target}, window {end.window} x {end.pool} x {end.pool}, "
        + str(dtype).removeprefix("torch.")
    )
    return Choice(key, blocks)
