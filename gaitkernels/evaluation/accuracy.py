"""From a checkpoint and a data set to its accuracy, on data that it was not trained on."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gaitkernels import GaitViT
from gaitkernels.data import Walk, open_dataset
from gaitkernels.data.dropped import Dropped
from gaitkernels.data.splits import PUBLISHED, Split, choose_split, walks_of
from gaitkernels.evaluation.closed_set import ClosedSet, closed_set
from gaitkernels.evaluation.cross_view import Rank1, rank1
from gaitkernels.evaluation.embeddings import Embeddings
from gaitkernels.evaluation.protocols import choose_protocol
from gaitkernels.evaluation.recognizer import Recognizer
from gaitkernels.support.names import distinct


def evaluate(
    checkpoint: str | Path,
    data: str | Path,
    *,
    split: str | Path | None = None,
    gallery: Sequence[str] | None = None,
    probes: Mapping[str, Sequence[str]] | None = None,
    include_trained: bool = False,
    device: str = "auto",
    precision: str = "auto",
) -> Rank1 | ClosedSet:
    """GaitFM's rank-1 tables by view, or Gait-ViT's closed-set accuracy on its test walks.

    Args:
        split: Whose walks to test, as for `train`. By default, the subjects that the model's training left out.
        gallery: The gallery's conditions. By default, the published protocol's, or the first half.
        probes: The conditions of each named set of probes.
        include_trained: Also test subjects with the names of training subjects, who may be other people.
    """
    recognizer, dropped = Recognizer.open(checkpoint, device, precision), Dropped()
    walks = open_dataset(data, size=recognizer.height, dropped=dropped)
    if isinstance(recognizer.model, GaitViT):
        if split or gallery or probes or include_trained:
            raise ValueError(
                "Gait-ViT is tested on the walks that training set aside; it takes no split, gallery or probes."
            )
        return closed_set(recognizer, _test_walks(recognizer, walks), dropped)

    trained = _training_split(recognizer.extras, recognizer.model.config.classes)
    walks = walks_of(_test_subjects(trained, walks, split, include_trained), walks, "testing", dropped)
    protocol = choose_protocol(walks, gallery, probes)
    used = set(protocol.gallery).union(*protocol.probes.values())
    embeddings = Embeddings.compute(recognizer, [walk for walk in walks if walk.condition in used], dropped)
    return replace(rank1(embeddings, protocol, device=device), dropped=dropped)


def _test_walks(recognizer: Recognizer, walks: list[Walk]) -> list[Walk]:
    if "test_walks" not in recognizer.extras:
        raise ValueError("This Gait-ViT checkpoint is not from `gaitkernels train`, so its test walks are unknown.")
    names = set(recognizer.extras["test_walks"])
    chosen = [walk for walk in walks if walk.name in names]
    if not chosen:
        raise ValueError(f"The data has none of the walks that training set aside, such as {min(names)!r}.")
    return chosen


def _training_split(extras: Mapping[str, list[str]], classes: int) -> Split | None:
    if "train_subjects" in extras:
        return Split(extras["train_subjects"], extras["test_subjects"])
    # The authors' files name no subjects, but each published split has its own number of classes.
    return next((split for split in PUBLISHED.values() if len(split.train) == classes), None)


def _test_subjects(
    trained: Split | None, walks: list[Walk], split: str | Path | None, include_trained: bool
) -> list[str]:
    present = {walk.subject for walk in walks}
    seen = present.intersection(trained.train) if trained and not include_trained else set()
    if split is not None:
        subjects = distinct(present) if split == "all" else choose_split(split, walks).test
    elif include_trained:
        subjects = distinct(present)
    elif trained is None:
        raise ValueError(
            "The checkpoint does not say whom it was trained on. Give --split, or --split all to test everyone."
        )
    else:
        subjects = distinct(present.intersection(trained.test) or present - seen or present)
    if leaked := distinct(seen.intersection(subjects)):
        raise ValueError(
            f"The model was trained on {len(leaked)} of the test subjects, such as {leaked[0]!r}, which would inflate "
            "its accuracy. If these are other people with the same names, give --include-trained."
        )
    return subjects
