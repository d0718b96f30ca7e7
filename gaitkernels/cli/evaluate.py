import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from gaitkernels.cli.arguments import add_data, add_model, add_overwrite, items
from gaitkernels.evaluation import evaluate
from gaitkernels.evaluation.closed_set import ClosedSet
from gaitkernels.evaluation.cross_view import Rank1
from gaitkernels.pictures import plot_heat_map
from gaitkernels.pictures.figures import check_picture
from gaitkernels.pictures.heat_map import MAX_VIEWS


def add_arguments(parser: ArgumentParser) -> None:
    add_model(parser)
    add_data(parser)
    parser.add_argument("--split", help="whose walks to test, as for train (default: those that training left out)")
    parser.add_argument(
        "--gallery", nargs="+", action="extend", default=[], metavar="CONDITION", help="such as nm-01,nm-02"
    )
    parser.add_argument(
        "--probe",
        nargs="+",
        action="append",
        default=[],
        metavar="[NAME=]CONDITION",
        help="such as BG=bg-01,bg-02; repeatable",
    )
    parser.add_argument(
        "--include-trained", action="store_true", help="also test subjects named like training subjects"
    )
    parser.add_argument("--heat-map", type=Path, metavar="PICTURE", help="draw GaitFM's rank-1, view by view")
    add_overwrite(parser)


def _probe_sets(options: list[list[str]]) -> dict[str, list[str]]:
    probes: dict[str, list[str]] = {}
    for words in options:
        for word in words if all("=" in word for word in words) else [",".join(words)]:
            name, _, conditions = word.rpartition("=")
            probes.setdefault(name or "Probes", []).extend(items([conditions]))
    return probes


def run(arguments: Namespace) -> Rank1 | ClosedSet:
    options = vars(arguments)
    heat_map, overwrite = options.pop("heat_map"), options.pop("overwrite")
    if heat_map:
        check_picture(heat_map, overwrite)
    result = evaluate(gallery=items(options.pop("gallery")), probes=_probe_sets(options.pop("probe")), **options)
    if heat_map and isinstance(result, Rank1) and len(result.views) <= MAX_VIEWS:
        plot_heat_map(result, heat_map, overwrite=overwrite)
    elif heat_map:  # not an error, which would lose the table
        print(f"No heat map was drawn: it needs GaitFM's rank-1 in at most {MAX_VIEWS} views.", file=sys.stderr)
    return result
