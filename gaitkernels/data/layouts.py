"""Finding the walks in a tree of images or pickles, and labelling them from their paths."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from gaitkernels.data.dropped import Dropped
from gaitkernels.data.images import ImageWalk, is_frame
from gaitkernels.data.pickles import PickledWalk
from gaitkernels.data.walk import Walk, is_clutter
from gaitkernels.support.names import natural_key, nearest

_SUBJECT, _CONDITION, _VIEW = (f"(?P<{part}>[^/]+)" for part in ("subject", "condition", "view"))

# How the path of a walk's folder ends. A data set's own names give it away at any depth.
_DATA_SETS = {
    "casia-b": rf"{_SUBJECT}/(?P<condition>(nm|bg|cl)-\d\d)/(?P<view>\d\d\d)",
    "casia-a": rf"{_SUBJECT}/(?P<view>00|45|90)_(?P<condition>\d)",
    "ou-mvlp": rf"Silhouette_(?P<view>\d+)-(?P<condition>\d+)/{_SUBJECT}",
}
_BY_DEPTH = {
    "subject": _SUBJECT,
    "subject/condition": f"{_SUBJECT}/{_CONDITION}",
    "subject/condition/view": f"{_SUBJECT}/{_CONDITION}/{_VIEW}",
}
LAYOUTS = {name: re.compile(f"/{end}$") for name, end in (_DATA_SETS | _BY_DEPTH).items()}
_ANGLES = {f"{angle:03}" for step in (5, 18) for angle in range(0, 360, step)}
_NOT_FRAMES = {
    "folder of archives (unpack them first)": {".zip", ".tar", ".gz", ".tgz", ".7z", ".rar"},
    "folder of videos (segment them into silhouette images first)": {".avi", ".mp4", ".mov", ".mkv"},
}

EXAMPLES = """\
The layouts understood are:
  casia-b                 001/nm-01/090/*.png
  casia-a                 fyc/00_1/*.png
  ou-mvlp                 Silhouette_090-00/00001/*.png
  subject/condition/view  00001/00/090/*.png, or OpenGait's 00001/00/090/090.pkl
  subject/condition       00001/seq00/*.png (OU-ISIR treadmill)
  subject                 alice/*.png"""


def _sources(root: Path, dropped: Dropped) -> Iterator[tuple[str, str | None]]:
    """Each folder that holds a walk, with the name of its pickle if it is not images."""

    def unreadable(error: OSError) -> None:
        dropped.add("unreadable folder", error.filename)

    for folder, children, files in os.walk(root, onerror=unreadable, followlinks=True):
        children[:] = sorted((c for c in children if not is_clutter(c)), key=natural_key)
        pickles = [name for name in files if name.lower().endswith(".pkl") and not is_clutter(name)]
        if os.path.islink(folder) and Path(folder).parent.resolve().is_relative_to(Path(folder).resolve()):
            children.clear()
            dropped.add("link to a folder above it", folder)
        elif any(map(is_frame, files)):
            yield folder, None
        elif len(pickles) == 1:
            yield folder, pickles[0]
        elif pickles:
            dropped.add("folder with several .pkl files", folder)
        elif not children:
            dropped.add(_why_no_frames(files), folder)


def _why_no_frames(files: list[str]) -> str:
    suffixes = {Path(name).suffix.lower() for name in files}
    return next((reason for reason, own in _NOT_FRAMES.items() if suffixes & own), "folder with no frames")


def _depth(folder: str) -> int:
    return folder.count(os.sep)


def _match(layout: str, folder: str) -> re.Match[str] | None:
    return LAYOUTS[layout].search(folder.replace(os.sep, "/"))


def _detect(root: Path, folders: list[str], depth: int) -> str:
    for layout in _DATA_SETS:
        if 2 * sum(bool(_match(layout, folder)) for folder in folders) > len(folders):
            return layout
    folders = [folder for folder in folders if _depth(folder) == depth]
    below_root = depth - _depth(str(root))
    if below_root >= 3 and all(os.path.basename(folder) in _ANGLES for folder in folders):
        return "subject/condition/view"
    # Folders that hold every walk only wrap the data, unless that would leave no subject.
    levels = max(depth - _depth(os.path.commonpath(folders)), min(below_root, 2), 1)
    return list(_BY_DEPTH)[min(levels, 3) - 1]


def find_walks(root: Path, dropped: Dropped, size: int, layout: str | None = None) -> tuple[list[Walk], str]:
    """The walks under `root` and their layout's name. No frame is read yet."""
    if layout is not None and layout not in LAYOUTS:
        raise ValueError(f"There is no layout {layout!r}. {nearest(layout, LAYOUTS)}")
    if root.is_file():
        raise NotADirectoryError(f"{root} is a file; give a folder of walks, or of one walk's frames.")
    if not root.is_dir():
        raise FileNotFoundError(f"There is no folder {root}.")
    root = Path(os.path.abspath(root))
    sources = dict(_sources(root, dropped))
    walks: dict[str, Walk] = {}
    if sources:
        depth = Counter(map(_depth, sources)).most_common(1)[0][0]
        layout = layout or _detect(root, list(sources), depth)
        for folder, pickle_name in sources.items():
            match = _match(layout, folder)
            if match is None or (layout in _BY_DEPTH and _depth(folder) != depth):
                dropped.add(f"folder that does not fit the layout {layout}", folder)
                continue
            found = match.groupdict()
            label = found["subject"], found.get("condition", ""), found.get("view", "")
            walk = (
                ImageWalk(*label, folder, size)
                if pickle_name is None
                else PickledWalk(*label, os.path.join(folder, pickle_name))
            )
            if (first := walks.setdefault(walk.name, walk)) is not walk:
                raise ValueError(
                    f"In the layout {layout}, {first.path} and {walk.path} are both the walk "
                    f"{walk.name}. Give a folder that holds only one of them."
                )
    if not walks or layout is None:
        raise ValueError(dropped.after(f"Found no walks under {root}.") + f"\n{EXAMPLES}")
    return [walks[name] for name in sorted(walks, key=natural_key)], layout
