"""Launches as Markdown tables."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

from tests.ptxsim.counters import SECTOR_BYTES, Launch


def _both(counts: Counter[str], name: str) -> int:
    return counts[f"load {name}"] + counts[f"store {name}"]


def _used(counts: Counter[str], way: str) -> str:
    fetched = SECTOR_BYTES * counts[f"{way} sectors"]
    return f"{counts[f'{way} bytes'] / fetched:.0%}" if fetched else ""


_COLUMNS: dict[str, Callable[[Counter[str]], str]] = {
    "Instructions, M": lambda counts: f"{counts['instructions'] / 1e6:.2f}",
    "GFLOP": lambda counts: f"{counts['flops'] / 1e9:.2f}",
    "L2 MB": lambda counts: f"{_both(counts, 'L2 bytes') / 1e6:.1f}",
    "DRAM MB": lambda counts: f"{_both(counts, 'DRAM bytes') / 1e6:.1f}",
    "Loaded sectors used": lambda counts: _used(counts, "load"),
    "Stored sectors used": lambda counts: _used(counts, "store"),
    "Wavefronts, M": lambda counts: f"{counts['wavefronts'] / 1e6:.2f}",
    "Conflicts, M": lambda counts: f"{counts['conflicts'] / 1e6:.2f}",
    "Barriers, M": lambda counts: f"{counts['barrier'] / 1e6:.2f}",
}


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows))


def sums_table(parts: Mapping[str, Counter[str]]) -> str:
    """The main counters of named sums, and of them all. Each also counts its `launches`."""
    names, sums = list(_COLUMNS)[:4], {**parts, "All": sum(parts.values(), Counter[str]())}
    rows = ([part, each["launches"], *(_COLUMNS[name](each) for name in names)] for part, each in sums.items())
    return _table(["", "Launches", *names], rows)


def launch_table(launches: Sequence[Launch]) -> str:
    """A row for each launch, and one for their sum."""
    rows, total = [], Counter[str]()
    for number, launch in enumerate(launches):
        counts, resources = launch.counters() + Counter(sass=launch.sass().total()), launch.resources()
        total += counts
        registers = f"{resources.registers}" + f" + {resources.spilled} B" * (resources.spilled > 0)
        rows.append(
            [
                *(
                    number,
                    launch.compiled.name,
                    counts["programs"],
                    counts["idle programs"],
                    f"{counts['sass'] / 1e6:.2f}",
                ),
                *(column(counts) for column in _COLUMNS.values()),
                *(registers, f"{resources.shared / 1024:.0f}", resources.warps_per_multiprocessor),
            ]
        )
    sums = ["", "all", total["programs"], total["idle programs"], f"{total['sass'] / 1e6:.2f}"]
    sums += [column(total) for column in _COLUMNS.values()]
    header = ["", "Kernel", "Programs", "Idle", "SASS, M", *_COLUMNS, "Registers", "Shared KiB", "Warps per SM"]
    return _table(header, [*rows, [*sums, "", "", ""]])


def source_table(launch: Launch, count: int = 15) -> str:
    """The source lines that execute the most instructions."""
    lines = sorted(launch.by_source().items(), key=lambda item: -item[1]["instructions"])[:count]
    return _table(
        ["Line", *_COLUMNS], ([line, *(column(each) for column in _COLUMNS.values())] for line, each in lines)
    )
