"""Launch settings that differ by card: the candidates for a launch, and which of them `gaitkernels tune` found best.

Nothing is timed here. A card with no stored settings takes each launch's first candidate.
"""

import json
import math
import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import torch
from torch import Tensor

from gaitkernels.atomic import replacing
from gaitkernels.ops import hardware
from gaitkernels.ops.hardware import Hardware

FORMAT_VERSION = 1
SHIPPED = Path(__file__).with_name("tuned")
# The sizes from which the kernels beat PyTorch's, until they are measured.
CROSSOVERS = {
    # FPSL's launches cost the host as long as cuDNN takes for this much work. Each further strip counts as some.
    "fpsl_flops": 1e11,
    "fpsl_flops_per_strip": 2e10,
    # Below this, PyTorch's kernel is done before a Triton launch has left the host.
    "lma_values": 2.0**22,
}

T = TypeVar("T")


class Choice(Generic[T]):
    """The settings that one launch may take, by name. The first is the default, and the last the plainest."""

    def __init__(self, key: str, candidates: Iterable[T]) -> None:
        self.key, self.candidates = key, {repr(candidate): candidate for candidate in candidates}
        self.default = next(iter(self.candidates.values()))


@dataclass(frozen=True)
class Settings:
    """One card's results: the name of a candidate for each `Choice.key`, and the crossovers that were measured."""

    launches: dict[str, str] = field(default_factory=dict)
    crossovers: dict[str, float] = field(default_factory=dict)

    def __or__(self, newer: Self) -> "Settings":
        return Settings(self.launches | newer.launches, self.crossovers | newer.crossovers)

    def to_record(self, card: Hardware) -> dict[str, Any]:
        return {"version": FORMAT_VERSION, "card": _identity(card), **asdict(self)}

    @classmethod
    def from_record(cls, record: Any, card: Hardware) -> Self:
        """Raises a ValueError unless `record` is whole, and from the same card and Triton."""
        match record:
            case {"version": version} if version != FORMAT_VERSION:
                raise ValueError(f"it has format version {version}, and this release reads {FORMAT_VERSION}")
            case {"card": other} if other != _identity(card):
                raise ValueError(f"it is for {other}")
            case {"version": _, "card": _, "launches": dict(launches), "crossovers": dict(crossovers)} if all(
                isinstance(name, str) for name in launches.values()
            ) and all(type(size) in (int, float) and 0 <= size < math.inf for size in crossovers.values()):
                return cls(launches, crossovers)
        raise ValueError("it does not hold launch settings")


Observer = Callable[[Choice[Any], Callable[[Any], None], Sequence[Tensor | None]], None]
_in_use: dict[Hardware, Settings] = {}
_observer: Observer | None = None


def _identity(card: Hardware) -> str:
    import triton

    return f"{card.name}, sm_{card.architecture}, Triton {triton.__version__}"


def cache_file(card: Hardware) -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = os.environ.get("GAITKERNELS_CACHE") or Path(caches, "gaitkernels")
    return Path(folder, re.sub(r"[^\w.]+", "-", _identity(card)).lower() + ".json")


def _read(path: Path, card: Hardware) -> Settings:
    try:
        return Settings.from_record(json.loads(path.read_bytes()), card)
    except (FileNotFoundError, NotADirectoryError):
        return Settings()
    except (OSError, ValueError, RecursionError) as error:
        warnings.warn(f"{path} is ignored, which costs only speed ({error}). Run `gaitkernels tune`.", stacklevel=1)
        return Settings()


def settings(card: Hardware) -> Settings:
    """Those that ship with the package, overridden by the user's own. They are read once."""
    if card not in _in_use:
        own = cache_file(card)
        _in_use[card] = _read(SHIPPED / own.name, card) | _read(own, card)
    return _in_use[card]


def use(card: Hardware, chosen: Settings) -> None:
    """For the rest of this process."""
    _in_use[card] = chosen


def save(card: Hardware, found: Settings) -> Path:
    """Add to the user's cache, which may hold other models' results."""
    path = cache_file(card)
    with warnings.catch_warnings(action="ignore"):
        record = (_read(path, card) | found).to_record(card)
    with replacing(path) as partial:
        partial.write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8")
    return path


def crossover(device: torch.device, name: str) -> float:
    # They are measured in eager mode, and a traced graph could not read the file.
    if torch.compiler.is_compiling():
        return CROSSOVERS[name]
    return settings(hardware.describe(device)).crossovers.get(name, CROSSOVERS[name])


def run_best(card: Hardware, choice: Choice[T], run: Callable[[T], None], *outputs: Tensor | None) -> None:
    """Call `run`, which fills `outputs`, with the card's setting. A name that is no candidate gets the default."""
    if _observer is not None:
        _observer(choice, run, outputs)
    run(choice.candidates.get(settings(card).launches.get(choice.key, ""), choice.default))


@contextmanager
def observing(observer: Observer) -> Iterator[None]:
    """Show `observer` each launch before it is made, on any thread, while its inputs exist."""
    global _observer
    previous, _observer = _observer, observer
    try:
        yield
    finally:
        _observer = previous
