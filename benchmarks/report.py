"""Turn saved results into the docs' table and chart: `python -m benchmarks.report RESULTS.json`."""

import argparse
import json
import re
from pathlib import Path

PEERS = ("eager", "compiled")
DOCS = Path(__file__).parent.parent / "docs"


def by_case(results):
    cases = {}
    for row in results["rows"]:
        cases.setdefault(row["case"], {})[row["implementation"]] = row
    return {case: rows for case, rows in cases.items() if "ours" in rows}


def fastest_peer(rows):
    return min((rows[name] for name in PEERS if name in rows), key=lambda row: row["ms"], default=None)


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
        f"{peer['ms'] / ours['ms']:.2f}x" if peer else "",
        " / ".join(f"{row['peak_mib']:.0f}" for row in (ours, peer) if row and row["peak_mib"] is not None),
        _rate(ours, ceilings),
    ]


def table(results):
    ceilings = results["ceilings"]
    header = ["Case", "Ours, ms", "Eager", "Compiled", "Other", "Speed-up", "MiB, ours / peer", "Rate (of ceiling)"]
    body = [_cells(case, rows, ceilings) for case, rows in by_case(results).items()]
    widths = [max(map(len, column)) for column in zip(header, *body)]
    lines = [header, ["-" * width for width in widths], *body]
    versions = ", ".join(f"{name} {version}" for name, version in results["versions"].items())
    caption = (
        f"{results['hardware']}; {results['dtype']}; {results['data']}; {versions}.\n"
        f"Ceilings: {_number(ceilings['tflop_per_s'])} TFLOP/s, {_number(ceilings['gb_per_s'])} GB/s.\n\n"
    )
    return caption + "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def chart(results, path):
    from matplotlib.figure import Figure

    speed_ups = {
        case + ("" if "compiled" in rows else " *"): peer["ms"] / rows["ours"]["ms"]
        for case, rows in by_case(results).items()
        if (peer := fastest_peer(rows)) and not case.startswith("Small")
    }
    figure = Figure(figsize=(9.5, 1.1 + 0.24 * len(speed_ups)), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(list(speed_ups), list(speed_ups.values()), color="#2b6cb0"), fmt="%.1fx", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.margins(x=0.08, y=0.01)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(f"Speed-up over the faster of eager and compiled PyTorch ({results['hardware']})")
    axes.set_xlabel("* against eager only", loc="right")
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    results = json.loads(parser.parse_args().results.read_text())
    page = DOCS / "benchmarks.md"
    marked = f"<!-- results -->\n{table(results)}\n<!-- end of results -->"
    page.write_text(re.sub(r"(?s)<!-- results -->.*<!-- end of results -->", lambda _: marked, page.read_text()))
    chart(results, DOCS / "speed-up.png")


if __name__ == "__main__":
    main()
