"""Draws a file of results as an .svg beside it. It needs matplotlib.

The file comes from the profiler, `models.py`, `finetune_peer.py` or `ladder.py`. The
first also gets a table, and the last its lines for the book and the roofline.
"""

import argparse
import json
from pathlib import Path
from typing import Any

from matplotlib import pyplot, ticker
from results import Row, by_chapter, compared_rows, conditions, printed_microseconds

SIDES = {
    "Kerf": "tab:blue",
    "Kerf with Jit": "tab:cyan",
    "torch.compile": "0.45",
    "reduce-overhead": "0.25",
}
RUNGS = {
    "naive, by hand": "naive",
    "coalescing, by hand": "coalesced",
    "threadblock, by hand": "shared memory",
    "thread, by hand": "thread tiles",
    "warp, by hand": "warp tiles",
    "vectors, by hand": "vector loads",
    "pipeline, by hand": "two stages",
    "pipeline, Kerf": "Kerf's SIMT loop",
    "tensor-cores, by hand": "mma.sync",
    "tensor-cores, Kerf": "Kerf's tensor-op loop",
    "hopper, by hand": "wgmma",
    "persistent, persistent blocks": "persistent blocks",
    "persistent, stores by TMA": "stores by TMA",
    "persistent, clusters": "clusters",
    "persistent, Kerf": "Kerf's Hopper loop",
}
# NVIDIA's figures for the H100 SXM, in TFLOP/s and TB/s.
PEAKS = {"f32": 67, "bf16 on tensor cores": 989}
BANDWIDTH = 3.35


def draw(rows: list[Row], title: str, path: Path) -> None:
    suites = list(dict.fromkeys(row.suite for row in rows))
    _, axes = pyplot.subplots(figsize=(8, 3.2), layout="constrained")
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
    xlabel = "Kerf's speed over cuBLAS's; one dot for each shape"
    save(axes, path, title=title, xlabel=xlabel)


def draw_models(results: dict[str, Any], path: Path) -> None:
    models: dict[str, dict[str, dict[str, float]]] = results["models"]
    timed = [side for side in SIDES if any(own.get(side) for own in models.values())]
    peer = "Eager" if "Eager" in next(iter(models.values())) else "Stock Burn"
    height = 0.84 / len(timed)
    size = (8, 1 + 0.14 * max(len(timed), 1.6) * len(models))
    _, axes = pyplot.subplots(figsize=size, layout="constrained")
    for place, side in enumerate(timed):
        shift = height * (place - (len(timed) - 1) / 2)
        ratios = [
            (row + shift, sides[peer]["ms"] / sides[side]["ms"])
            for row, sides in enumerate(models.values())
            if sides.get(side) and sides[peer]
        ]
        bars = axes.barh(*zip(*ratios), height=height, color=SIDES[side], label=side)
        axes.bar_label(bars, fmt="{:.2f}", padding=3, fontsize=8)
    axes.axvline(1, color="0.4", linewidth=1, zorder=0)
    axes.set_yticks(range(len(models)), list(models))
    axes.set_ylim(len(models) - 0.5, -0.5)
    if peer == "Stock Burn":
        axes.set_xscale("log")
        axes.set_xlim(0.8, 2 * axes.get_xlim()[1])
        axes.xaxis.set_major_formatter("{x:g}")
    else:
        axes.margins(x=0.1)
        axes.legend(loc="upper right", frameon=False)
    title = f"A whole step in {conditions(results)} on an {results['card']}"
    name = {"Eager": "eager PyTorch", "Stock Burn": "stock Burn"}[peer]
    save(axes, path, title=title, xlabel=f"speed, as a multiple of {name}'s")


def draw_curves(results: dict[str, Any], path: Path) -> None:
    _, (losses, gaps) = pyplot.subplots(
        2, figsize=(8, 4.8), sharex=True, height_ratios=[2, 1], layout="constrained"
    )
    curves = {side: results["curves"][side]["losses"] for side in ("PyTorch", "Kerf")}
    steps = range(1, len(curves["Kerf"]) + 1)
    losses.plot(steps, curves["PyTorch"], color="0.7", linewidth=3, label="PyTorch")
    losses.plot(steps, curves["Kerf"], color="tab:blue", linewidth=1, label="Kerf")
    losses.legend(frameon=False)
    losses.spines[["top", "right"]].set_visible(False)
    losses.set(title=f"Fine-tuning GPT-2 on an {results['card']}", ylabel="loss")
    gaps.axhspan(-1, 1, color="0.93")
    gaps.plot(steps, [100 * (own / peer - 1) for peer, own in zip(*curves.values())])
    save(gaps, path, xlabel="step", ylabel="difference, %")


def draw_ladder(ladder: dict[str, Any], path: Path) -> None:
    _, axes = pyplot.subplots(figsize=(8, 5.4), layout="constrained")
    operations = 2e-6 * ladder["size"] ** 3
    for experiment, name in RUNGS.items():
        time, dtype = printed_microseconds(ladder, experiment)
        share = 100 * ladder["cublas_us"][dtype] / time
        colour = "tab:blue" if "Kerf" in name else {"f32": "0.7", "bf16": "0.45"}[dtype]
        bar = axes.barh(f"{name} ({dtype})", share, color=colour)
        axes.bar_label(bar, [f"{share:.0f}%, {operations / time:.3g}"], padding=3)
    axes.invert_yaxis()
    f32, bf16 = (operations / ladder["cublas_us"][own] for own in ("f32", "bf16"))
    xlabel = (
        f"% of cuBLAS, and TFLOP/s. cuBLAS has {f32:.3g} in f32 and {bf16:.3g} in bf16"
    )
    title = f"{' x '.join([str(ladder['size'])] * 3)} on an {ladder['card']}"
    save(axes, path, title=title, xlabel=xlabel, xlim=(0, 118))


def draw_roofline(ladder: dict[str, Any], path: Path) -> None:
    _, axes = pyplot.subplots(figsize=(8, 3.6), layout="constrained")
    for name, peak in PEAKS.items():
        ridge = peak / BANDWIDTH
        axes.loglog([0.1, ridge, 4000], [0.1 * BANDWIDTH, peak, peak], color="0.3")
        axes.text(4000, 1.3 * peak, f"{name}: {peak} TFLOP/s", ha="right")
    axes.text(0.11, 12, f"device memory:\n{BANDWIDTH} TB/s")
    size = ladder["size"]
    for name, intensity, peak in [
        ("no reuse", 0.25, 67),
        ("one row, bf16", 1, 989),
        (f"{size}³, f32", size / 6, 67),
        (f"{size}³, bf16", size / 3, 989),
    ]:
        place = (intensity, min(peak, intensity * BANDWIDTH))
        axes.plot(*place, "o", color="tab:blue")
        axes.annotate(name, place, (4, -14), textcoords="offset points")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")
    labels = {"xlabel": "FLOP for each byte moved", "ylabel": "TFLOP/s at most"}
    save(axes, path, title="The roofline of an H100", ylim=(0.2, 2500), **labels)


def save(axes: Any, path: Path, **settings: Any) -> None:
    axes.set(**settings)
    axes.spines[["top", "right"]].set_visible(False)
    axes.figure.savefig(path, metadata={"Date": None})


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
    chart = path.with_suffix(".svg")
    if "models" in results:
        draw_models(results, chart)
    elif "curves" in results:
        draw_curves(results, chart)
    elif "printed" in results:
        draw_ladder(results, chart)
        draw_roofline(results, chart.with_stem("roofline"))
        path.with_suffix(".txt").write_text(by_chapter(results), encoding="utf-8")
    else:
        rows = compared_rows(results)
        draw(rows, f"{results['dtype']} on an {results['card']}", chart)
        path.with_suffix(".md").write_text(tabulate(rows), encoding="utf-8")


if __name__ == "__main__":
    main()
