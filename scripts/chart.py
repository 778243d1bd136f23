"""Draws a file of results as an .svg beside it. The profiler's also gets a table."""

import argparse
import json
import math
from pathlib import Path
from typing import Any

from matplotlib import pyplot, ticker
from results import Row, compared_rows


def draw(rows: list[Row], title: str, path: Path) -> None:
    suites = list(dict.fromkeys(row.suite for row in rows))
    figure, axes = pyplot.subplots(figsize=(8, 3.2), layout="constrained")
    axes.axvline(1, color="0.4", linewidth=1)
    heights = [suites.index(row.suite) for row in rows]
    axes.scatter([row.ratio for row in rows], heights, alpha=0.6)
    axes.set_xscale("log")
    axes.set_xticks([0.8, 1, 1.25, 1.5, 2, 3, 4, 6])
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.xaxis.set_minor_locator(ticker.NullLocator())
    axes.set_yticks(range(len(suites)), suites)
    axes.invert_yaxis()
    axes.grid(alpha=0.2)
    axes.set(title=title, xlabel="Kerf's speed over cuBLAS's; one dot for each shape")
    figure.savefig(path, metadata={"Date": None})


def draw_bars(results: dict[str, Any], path: Path) -> None:
    figure, axes = pyplot.subplots(figsize=(8, 1.9), layout="constrained")
    times: dict[str, float] = results["microseconds"]
    speeds = [2e-6 * math.prod(results["shape"]) / time for time in times.values()]
    colours = ["tab:blue" if "Kerf" in name else "0.7" for name in times]
    bars = axes.barh(list(times), speeds, color=colours)
    axes.bar_label(bars, fmt="{:.0f}", padding=3)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    shape = " x ".join(map(str, results["shape"]))
    title = f"{results['dtype']} matmul of {shape} on an {results['card']}"
    axes.set(title=title, xlabel="TFLOP/s")
    figure.savefig(path, metadata={"Date": None})


def tabulate(rows: list[Row]) -> str:
    lines = [
        "| Suite | Name | Batch x M x N x K | Kerf, us | cuBLAS, us | Ratio |",
        "|---|---|---|--:|--:|--:|",
    ]
    for row in rows:
        times = f"{row.kerf_us:.1f} | {row.cublas_us:.1f} | {row.ratio:.2f}"
        lines.append(f"| {row.suite} | {row.name} | {row.shape} | {times} |")
    return "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    path: Path = parser.parse_args().results
    results = json.loads(path.read_text(encoding="utf-8"))
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "kerf"})
    if "microseconds" in results:
        draw_bars(results, path.with_suffix(".svg"))
        return
    rows = compared_rows(results)
    draw(rows, f"{results['dtype']} on an {results['card']}", path.with_suffix(".svg"))
    path.with_suffix(".md").write_text(tabulate(rows), encoding="utf-8")


if __name__ == "__main__":
    main()
