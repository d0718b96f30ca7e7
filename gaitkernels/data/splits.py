"""Which subjects, or for Gait-ViT which walks, are for training and which for testing."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from gaitkernels.data.dropped import Dropped
from gaitkernels.data.walk import Label
from gaitkernels.support.names import distinct, nearest

Labelled = TypeVar("Labelled", bound=Label)

CASIA_B_CONDITIONS = {
    f"{kind}-{take:02}" for kind, takes in (("nm", 6), ("bg", 2), ("cl", 2)) for take in range(1, takes + 1)
}
OU_MVLP_CONDITIONS = {"00", "01"}
DEFAULT_TRAINING_SHARE = 0.6  # as in CASIA-B's large-sample setting
HELD_OUT_SHARE = 0.2  # half for validation, half for testing


@dataclass(frozen=True)
class Split:
    train: list[str]
    test: list[str]


_CASIA_B = [f"{number:03}" for number in range(1, 125)]
_OU_MVLP = [f"{number:05}" for number in range(1, 10308)]
PUBLISHED = {
    "casia-b-lt": Split(_CASIA_B[:74], _CASIA_B[74:]),
    "casia-b-mt": Split(_CASIA_B[:62], _CASIA_B[62:]),
    "casia-b-st": Split(_CASIA_B[:24], _CASIA_B[24:]),
    "ou-mvlp": Split(_OU_MVLP[:-1:2], _OU_MVLP[1::2] + _OU_MVLP[-1:]),
}


def recognise(walks: Sequence[Label]) -> str | None:
    """Whether the labels are those of "casia-b", of "ou-mvlp" or of neither."""
    subjects, conditions = {walk.subject for walk in walks}, {walk.condition for walk in walks}
    if conditions <= CASIA_B_CONDITIONS and subjects <= set(_CASIA_B):
        return "casia-b"
    if conditions <= OU_MVLP_CONDITIONS and subjects <= set(_OU_MVLP):
        return "ou-mvlp"
    return None


def read_split(path: Path) -> Split:
    """An OpenGait split file."""
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(
            f"The split {path} is not JSON, which allows no comments or trailing commas: {error}"
        ) from None
    sets = []
    for key in ("TRAIN_SET", "TEST_SET"):
        if not isinstance(content, dict) or key not in content:
            raise ValueError(f"The split {path} must be a JSON object with the lists TRAIN_SET and TEST_SET.")
        if not isinstance(content[key], list) or not all(isinstance(name, str) for name in content[key]):
            raise ValueError(f'{key} in {path} must be a list of folder names in quotes, such as ["001", "002"].')
        sets.append(distinct(name.strip() for name in content[key]))
    if both := distinct(set(sets[0]) & set(sets[1])):
        raise ValueError(f"The split {path} has {len(both)} subjects in both sets, such as {both[0]!r}.")
    return Split(*sets)


def choose_split(split: str | Path, walks: Sequence[Label]) -> Split:
    """`split` is a published split's name, a JSON file, a count of training subjects, "all" or "auto"."""
    name, subjects = str(split), distinct(walk.subject for walk in walks)
    if name == "auto":
        published = {"casia-b": "casia-b-lt", "ou-mvlp": "ou-mvlp"}.get(recognise(walks) or "")
        name = published or str(round(DEFAULT_TRAINING_SHARE * len(subjects)))
    if name in PUBLISHED:
        return PUBLISHED[name]
    if name == "all":
        return Split(subjects, [])
    if name.isdecimal():
        if int(name) > len(subjects):
            raise ValueError(f"The split asks for {name} training subjects, and the data has {len(subjects)}.")
        return Split(subjects[: int(name)], subjects[int(name) :])
    if not Path(name).is_file():
        hint = nearest(name, [*PUBLISHED, "all"])
        raise ValueError(f"The split {name!r} is no file, number of training subjects or known name. {hint}")
    return read_split(Path(name))


def walks_of(subjects: Sequence[str], walks: Sequence[Labelled], role: str, dropped: Dropped) -> list[Labelled]:
    """The walks of `subjects`, who are a split's subjects for `role`. Those with none are noted in `dropped`."""
    if not subjects:
        raise ValueError(f"The split has no subject for {role}.")
    wanted = set(subjects)
    chosen = [walk for walk in walks if walk.subject in wanted]
    if not chosen:
        hint = nearest(subjects[0], distinct(walk.subject for walk in walks))
        raise ValueError(f"None of the split's subjects for {role} is in the data, such as {subjects[0]!r}. {hint}")
    for subject in distinct(wanted - {walk.subject for walk in chosen}):
        dropped.add(f"subject for {role} who is in the split but not in the data", subject)
    return chosen


def split_walks(walks: Sequence[Labelled], seed: int) -> tuple[list[Labelled], list[Labelled], list[Labelled]]:
    """Training, validation and test walks, 80/10/10, spread evenly over subjects. Every subject is in training.

    Whole walks are split, since cycles of one walk on both sides would inflate the accuracy.
    """
    rng = np.random.default_rng(seed)
    by_subject = defaultdict(list)
    for index in rng.permutation(len(walks)):
        by_subject[walks[index].subject].append(index)
    # Ordering by the share of a subject's walks already taken makes subjects take turns.
    turns = sorted(
        ((taken + rng.random()) / len(own), index) for own in by_subject.values() for taken, index in enumerate(own[1:])
    )
    held_out = [index for _, index in turns[: max(round(HELD_OUT_SHARE * len(walks)), 2)]]
    if len(held_out) < 2:
        raise ValueError("Gait-ViT needs subjects with several walks, to keep some for validation and testing.")
    half = len(held_out) // 2
    parts = set(range(len(walks))) - set(held_out), held_out[:half], held_out[half:]
    train, validation, test = ([walks[index] for index in sorted(part)] for part in parts)
    return train, validation, test
