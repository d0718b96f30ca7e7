"""Prepared data: one file of uint8 frames and a JSON index (docs/formats.md)."""

import json
import math
import mmap
import os
import re
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gaitkernels.atomic import flush_to_disk, replacing
from gaitkernels.data.dropped import Dropped
from gaitkernels.data.frames import Frames
from gaitkernels.data.walk import Label, Walk, is_clutter
from gaitkernels.support.files import check_writable, sole_writer

FORMAT, VERSION = "gaitkernels-walks", 1
INDEX = "walks.json"
_FRAME_FILE = re.compile(r"walks-[0-9a-f]{32}\.u8")


@dataclass(frozen=True, slots=True)
class StoredWalk(Walk):
    """A run of frames in a prepared folder's frame file."""

    offset: int
    shape: tuple[int, int, int]

    def read(self, dropped: Dropped) -> Frames:
        # One mapping per walk: pages leave the process with the array, whatever the file's size.
        lead = self.offset % mmap.ALLOCATIONGRANULARITY
        with open(self.path, "rb", buffering=0) as file:
            pages = mmap.mmap(
                file.fileno(),
                lead + math.prod(self.shape),
                offset=self.offset - lead,
                access=mmap.ACCESS_COPY,
            )
        return np.frombuffer(pages, np.uint8, offset=lead).reshape(self.shape)


def is_store(folder: Path) -> bool:
    return (folder / INDEX).is_file()


def read_store(folder: Path) -> list[StoredWalk]:
    try:
        index = json.loads((folder / INDEX).read_bytes())
        if (index["format"], index["version"]) != (FORMAT, VERSION):
            raise ValueError(
                f"it is {index['format']} version {index['version']}, and this release reads {FORMAT} version {VERSION}"
            )
        path = os.path.abspath(folder / Path(index["frames"]).name)
        walks = []
        offset = 0
        for subject, condition, view, length in index["walks"]:
            shape = length, index["height"], index["width"]
            if not (type(subject) is type(condition) is type(view) is str and type(length) is int and length > 0):
                raise ValueError(f"{[subject, condition, view, length]} is not three names and a number of frames")
            walks.append(StoredWalk(subject, condition, view, path, offset, shape))
            offset += math.prod(shape)
        if not offset:
            raise ValueError("it has no frames")
        if os.path.getsize(path) != offset:
            raise ValueError(f"{path} has {os.path.getsize(path):,} bytes, not {offset:,}")
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"Cannot read the prepared data in {folder}: {error}") from error
    return walks


def check_destination(folder: Path, overwrite: bool) -> None:
    """Refuse a folder where writing could lose something."""
    check_writable(folder)
    if is_store(folder):
        if not overwrite:
            raise FileExistsError(f"{folder} already holds prepared data; --overwrite replaces it.")
    elif folder.exists() and not all(_FRAME_FILE.fullmatch(name) or is_clutter(name) for name in os.listdir(folder)):
        raise FileExistsError(f"{folder} holds other files; give a new or empty folder.")


def write_store(folder: Path, walks: Iterable[tuple[Label, Frames]], *, overwrite: bool = False) -> None:
    """Stream `walks` to disk. Until the index is renamed at the end, older data stays valid."""
    check_destination(folder, overwrite)
    frame_file = folder / f"walks-{uuid.uuid4().hex}.u8"
    with sole_writer(folder):
        try:
            index = {"format": FORMAT, "version": VERSION, "frames": frame_file.name} | _write_frames(frame_file, walks)
        except BaseException:
            frame_file.unlink(missing_ok=True)
            raise
        with replacing(folder / INDEX) as partial:
            partial.write_text(json.dumps(index))
        for stale in folder.iterdir():
            if _FRAME_FILE.fullmatch(stale.name) and stale != frame_file:
                stale.unlink()


def _write_frames(path: Path, walks: Iterable[tuple[Label, Frames]]) -> dict[str, Any]:
    rows = []
    shape: tuple[int, ...] = ()
    with path.open("wb") as file:
        for label, frames in walks:
            shape = shape or frames.shape[1:]
            if frames.shape[1:] != shape:
                raise ValueError(f"{label.name} has frames of {frames.shape[1:]}, earlier walks of {shape}.")
            file.write(np.ascontiguousarray(frames).data)
            rows.append((label.subject, label.condition, label.view, len(frames)))
    flush_to_disk(path)
    return {"height": shape[0], "width": shape[1], "walks": rows}
