"""Reads the JSON of the profiler, of `models.py` and of `ladder.py`."""

import re
from itertools import pairwise
from typing import Any, NamedTuple


class Row(NamedTuple):
    suite: str
    name: str
    shape: str
    kerf_us: float
    cublas_us: float

    @property
    def ratio(self) -> float:
        return self.cublas_us / self.kerf_us


def compared_rows(results: dict[str, Any]) -> list[Row]:
    """The rows that have a time for cuBLAS."""
    return [
        Row(
            row["suite"],
            row["name"],
            "x".join(str(row[axis]) for axis in ("batch", "m", "n", "k")),
            row["kerf_us"],
            row["cublas_us"],
        )
        for row in results["rows"]
        if row["cublas_us"] is not None
    ]


def conditions(results: dict[str, Any]) -> str:
    """The type of some whole models, and their runtime unless that is CUDA."""
    options = dict(pairwise(results["options"]))
    policy = f"f32 under {results['f32']}" if "f32" in results else None
    dtype: str = policy or options.get("--dtype", "bf16")
    return f"{dtype} through wgpu" if options.get("--device") == "wgpu" else dtype


def printed_microseconds(ladder: dict[str, Any], experiment: str) -> tuple[float, str]:
    """The time and the type in the tutorial's line for `experiment`."""
    for line in ladder["printed"]:
        if found := re.match(rf"{experiment}: .*, ([\d.]+) us for .* in (\w+)$", line):
            return float(found[1]), found[2]
    raise ValueError(f"the tutorial printed no time for `{experiment}`")


def by_chapter(ladder: dict[str, Any]) -> str:
    """The tutorial's lines, with an mdBook anchor around each chapter's."""
    chapters = {"unfused": ladder["unfused"]}
    for line in ladder["printed"]:
        chapters.setdefault(line.split(",")[0], []).append(line)
    return "".join(
        "\n".join([f"ANCHOR: {name}", *lines, f"ANCHOR_END: {name}\n"])
        for name, lines in chapters.items()
    )
