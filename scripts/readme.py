"""Writes the README's figures from the files in `book/src/reference/results`."""

import csv
import json
import re
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any, NamedTuple

from results import compared_rows, conditions

ROOT = Path(__file__).resolve().parent.parent
README = ROOT / "README.md"
RESULTS = ROOT / "book/src/reference/results"


def saved(name: str) -> Any:
    return json.loads((RESULTS / f"{name}.json").read_text(encoding="utf-8"))


def listed(ratios: list[float]) -> str:
    return ", ".join(f"{ratio:.2f}" for ratio in ratios)


def model_of(card: str) -> str:
    return card.removeprefix("NVIDIA ").split()[0]


def chart_text() -> str:
    """What the chart of whole models shows, for a reader who cannot see it."""
    results = saved("models")
    ratios = ", ".join(
        f"{model.split(':')[0]} {sides['Eager']['ms'] / sides['Kerf']['ms']:.2f}"
        for model, sides in results["models"].items()
    )
    return (
        f"Kerf's speed over eager PyTorch's on an {model_of(results['card'])}: {ratios}"
    )


class Figure(NamedTuple):
    job: str
    peer: str
    card: str
    ratios: list[float]


def stock(name: str, runtime: str) -> Figure:
    results = saved(name)
    ratios = [
        sides["Stock Burn"]["ms"] / sides["Kerf"]["ms"]
        for sides in results["models"].values()
    ]
    dtype = conditions(results).split()[0]
    models = f"[{len(ratios)} whole models](book/src/reference/performance.md#against-stock-burn)"
    job = f"{models} in {dtype} on {runtime}: the worst and the median"
    return Figure(job, "stock Burn", results["card"], [min(ratios), median(ratios)])


def finetune() -> Figure:
    results = saved("finetune")
    kerf, peer = (results["curves"][side] for side in ("Kerf", "PyTorch"))
    losses = list(zip(kerf["losses"], peer["losses"]))
    gap = max(abs(own / theirs - 1) for own, theirs in losses)
    job = f"{len(losses)} steps of fine-tuning GPT-2, with the same loss to {gap:.1%}"
    ratio = peer["seconds"] / kerf["seconds"]
    return Figure(job, "eager PyTorch", results["card"], [ratio])


def matmuls(job: str, name: str, suite: str | None = None) -> Figure:
    """`job` may have a place for the number of shapes."""
    results = saved(name)
    ratios = [row.ratio for row in compared_rows(results) if suite in (None, row.suite)]
    mean = geometric_mean(ratios)
    return Figure(job.format(len(ratios)), "cuBLAS", results["card"], [mean])


def quantized() -> Figure:
    """The profiler's CSV names no card, so the file's name does."""
    [path] = RESULTS.glob("quantized-*.csv")
    lines = path.read_text(encoding="utf-8").splitlines()
    rows = [row for row in csv.DictReader(lines) if row["name"].startswith("1x")]
    job = f"one row times {' and '.join(row['weights'] for row in rows)} weights"
    card = path.stem.removeprefix("quantized-").upper()
    return Figure(job, "cuBLAS in bf16", card, [float(row["ratio"]) for row in rows])


def depthwise() -> Figure:
    results = saved("depthwise")
    means = [geometric_mean(each) for each in results["ratios"].values()]
    job = "depthwise convolutions: forward, and the two gradients"
    return Figure(job, "cuDNN", results["card"], means)


def speed_table() -> str:
    figures = [
        stock("stock-cuda", "CUDA"),
        stock("stock-vulkan", "Vulkan"),
        finetune(),
        matmuls("{} matmuls that nothing was fitted to", "unseen"),
        matmuls("{} matmuls with odd sizes, such as GPT-2's vocabulary", "bf16", "odd"),
        matmuls("f32 4096³ at f32 accuracy", "f32"),
        quantized(),
        depthwise(),
    ]
    lines = [
        "| Job | Peer | Card | Kerf's speed over the peer's |",
        "|---|---|---|--:|",
    ]
    for job, peer, card, ratios in figures:
        lines.append(f"| {job} | {peer} | {model_of(card)} | {listed(ratios)} |")
    return "\n".join(lines) + "\n"


def with_figures(readme: str) -> str:
    for pattern, figures in [
        (r"(?<=!\[)[^\]]*(?=\]\(\S*models\.svg\))", chart_text()),
        (r"\| Job \|.*\n(\|.*\n)+", speed_table()),
    ]:
        readme, places = re.subn(pattern, figures, readme)
        if places != 1:
            raise ValueError(f"the README has {places} places that match `{pattern}`")
    return readme


if __name__ == "__main__":
    text = with_figures(README.read_text(encoding="utf-8"))
    README.write_text(text, encoding="utf-8")
