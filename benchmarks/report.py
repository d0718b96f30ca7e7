"""Put saved results into the docs: `python -m benchmarks.report RESULTS.json ...`."""

import argparse
import json
import re
from pathlib import Path
from statistics import median

PEERS = ("eager", "compiled")
# Cases whose names begin with these are left out of the chart, and the untuned ones are only summed up in the docs.
SMALL, START_UP, UNTUNED = "Small ", "Start-up: ", "Untuned: "
DOCS = Path(__file__).parent.parent / "docs"


def by_case(results):
    cases = {}
    for row in results["rows"]:
        cases.setdefault(row["case"], {})[row["implementation"]] = row
    return {case: rows for case, rows in cases.items() if "ours" in rows}


def fastest_peer(rows):
    return min((rows[name] for name in PEERS if name in rows), key=lambda row: row["ms"], default=None)


def speed_up(rows):
    peer = fastest_peer(rows)
    return peer and peer["ms"] / rows["ours"]["ms"]


def is_behind(rows):
    """By more than 10% and more than 0.1 ms."""
    return rows["ours"]["ms"] > max(1.1 * rows["eager"]["ms"], rows["eager"]["ms"] + 0.1)


def _number(value):
    return "" if value is None else f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def _rate(row, ceilings):
    for key, unit in (("tflop_per_s", "TFLOP/s"), ("gb_per_s", "GB/s")):
        if row[key]:
            return f"{_number(row[key])} {unit} ({row[key] / ceilings[key]:.0%})"
    return ""


def _cells(case, rows, ceilings):
    ours, peer = rows["ours"], fastest_peer(rows)
    others = ", ".join(f"{name} {_number(row['ms'])}" for name, row in rows.items() if name not in ("ours", *PEERS))
    return [
        case + ("" if ours["live"] is None else f", {ours['live']:.0%} live"),
        *(_number(rows[name]["ms"]) if name in rows else "" for name in ("ours", *PEERS)),
        others,
        f"{speed_up(rows):.2f}x" if peer else "",
        " / ".join(f"{row['peak_mib']:.0f}" for row in (ours, peer) if row and row["peak_mib"] is not None),
        _rate(ours, ceilings),
    ]


def table(results):
    """Of the untuned cases, only those that are behind eager get a row."""
    ceilings, cases = results["ceilings"], by_case(results)
    untuned = {case: rows for case, rows in cases.items() if case.startswith(UNTUNED) and "eager" in rows}
    header = ["Case", "Ours, ms", "Eager", "Compiled", "Other", "Speed-up", "MiB, ours / peer", "Rate (of ceiling)"]
    body = [_cells(case, rows, ceilings) for case, rows in cases.items() if case not in untuned or is_behind(rows)]
    widths = [max(map(len, column)) for column in zip(header, *body)]
    lines = [header, ["-" * width for width in widths], *body]
    versions = ", ".join(f"{name} {version}" for name, version in results["versions"].items())
    text = (
        f"{results['hardware']}; {results['dtype']}; {results['data']}; {versions}.\n"
        f"Ceilings: {_number(ceilings['tflop_per_s'])} TFLOP/s, {_number(ceilings['gb_per_s'])} GB/s.\n\n"
    ) + "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
    if untuned:
        text += (
            f"\n\nOver {len(untuned)} untuned cases the median speed-up is "
            f"{median(map(speed_up, untuned.values())):.2f}x. "
            f"More than 10% and 0.1 ms behind eager: {sum(map(is_behind, untuned.values()))}."
        )
    return text


def chart(results, path):
    from matplotlib.figure import Figure

    speed_ups = {
        case.replace(", forward + backward", "") + ("" if "compiled" in rows else " *"): speed_up(rows)
        for case, rows in by_case(results).items()
        if speed_up(rows) and not case.startswith((SMALL, START_UP, UNTUNED)) and not case.endswith("forward")
    }
    figure = Figure(figsize=(9.5, 1.1 + 0.24 * len(speed_ups)), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(list(speed_ups), list(speed_ups.values()), color="#2b6cb0"), fmt="%.1fx", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.margins(x=0.08, y=0.01)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(f"Speed-up over the faster of eager and compiled PyTorch ({results['hardware']})")
    axes.set_xlabel("Layers are timed forward and backward. * against eager only", loc="right")
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+", help="parts of one run, on one machine")
    parts = [json.loads(path.read_text()) for path in parser.parse_args().results]
    results = parts[0] | {"rows": [row for part in parts for row in part["rows"]]}
    kind, page = "gpu" if "cuda" in results["versions"] else "cpu", DOCS / "benchmarks.md"
    marked = f"<!-- {kind} results -->\n{table(results)}\n<!-- end -->"
    page.write_text(re.sub(f"(?s)<!-- {kind} results -->.*?<!-- end -->", lambda _: marked, page.read_text()))
    (DOCS / f"results-{kind}.json").write_text(json.dumps(results).replace('{"case"', '\n{"case"') + "\n")
    if kind == "gpu" or not (DOCS / "results-gpu.json").exists():
        chart(results, DOCS / "speed-up.png")


if __name__ == "__main__":
    main()
