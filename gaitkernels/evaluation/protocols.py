"""Which conditions form the gallery and which the probes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gaitkernels.data.splits import CASIA_B_CONDITIONS, OU_MVLP_CONDITIONS
from gaitkernels.data.walk import Label
from gaitkernels.support.names import distinct, nearest


@dataclass(frozen=True)
class Protocol:
    """The gallery's conditions, and those of each named set of probes."""

    gallery: Sequence[str]
    probes: Mapping[str, Sequence[str]]


CASIA_B = Protocol(
    ["nm-01", "nm-02", "nm-03", "nm-04"],
    {"NM": ["nm-05", "nm-06"], "BG": ["bg-01", "bg-02"], "CL": ["cl-01", "cl-02"]},
)
OU_MVLP = Protocol(["01"], {"NM": ["00"]})


def choose_protocol(
    walks: Sequence[Label], gallery: Sequence[str] | None = None, probes: Mapping[str, Sequence[str]] | None = None
) -> Protocol:
    """The given conditions, with the others on the side that was not given.

    With neither: the published protocol if the conditions are CASIA-B's or OU-MVLP's, and else the first half of the
    conditions as the gallery.
    """
    conditions = distinct(walk.condition for walk in walks)
    if conditions == [""]:
        raise ValueError("Rank-1 needs two walks of a subject, in folders such as alice/1/ and alice/2/; each has one.")
    if not gallery and not probes:
        for known, protocol in ((CASIA_B_CONDITIONS, CASIA_B), (OU_MVLP_CONDITIONS, OU_MVLP)):
            present = {name: own for name, own in protocol.probes.items() if set(own) & set(conditions)}
            if set(conditions) <= known and present and set(protocol.gallery) & set(conditions):
                return Protocol(protocol.gallery, present)
        gallery = conditions[: len(conditions) // 2]

    for name, own in (probes or {}).items():
        if not own:
            raise ValueError(f"The set of probes {name!r} has no condition.")
    probed = [condition for own in (probes or {}).values() for condition in own]
    for condition in [*(gallery or []), *probed]:
        if condition not in conditions:
            raise ValueError(f"No test walk has the condition {condition!r}. {nearest(condition, conditions)}")
    if both := distinct(set(gallery or []) & set(probed)):
        raise ValueError(f"The condition {both[0]!r} is in both gallery and probes, so walks would find themselves.")
    others = [condition for condition in conditions if condition not in [*(gallery or []), *probed]]
    if not (gallery or probes) or not (gallery or others) or not (probes or others):
        raise ValueError(f"The gallery and the probes each need a condition of their own; the data has {conditions}.")
    return Protocol(gallery or others, probes or {"Probes": others})
