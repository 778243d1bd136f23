"""Times Kerf's convolutions beside cuDNN's, and prints a Markdown table.

The peer is PyTorch in bf16, with channels last and cuDNN's benchmark mode. Other
arguments go to `kerf-profiler convolution`. A ratio above 1 means that Kerf is faster.
"""

import json
import statistics
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

import torch
from profiler_options import parser_with_profiler, printed_rows
from pytorch_jobs import Step
from torch import Tensor

# As in `kerf-profiler convolution`.
LAUNCHES, ROUNDS, PAUSE = 20, 5, 0.008


def microseconds_in_graph(job: Step) -> float:
    job()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(LAUNCHES):
            job()
    times: list[float] = []
    for _ in range(ROUNDS):
        time.sleep(PAUSE)
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        graph.replay()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1e3 / LAUNCHES)
    return statistics.median(times)


def channels_last(shape: list[int]) -> Tensor:
    stored = [shape[0], *shape[2:], shape[1]]
    return torch.randn(stored, dtype=torch.bfloat16, device="cuda").movedim(-1, 1)


def peer_time(row: dict[str, str]) -> float:
    batch, inputs, outputs, groups = (
        int(row[name]) for name in ("batch", "inputs", "outputs", "groups")
    )
    size, kernel, stride, padding, dilation = (
        [int(number) for number in row[name].split("x")]
        for name in ("size", "kernel", "stride", "padding", "dilation")
    )
    image = channels_last([batch, inputs, *size])
    weight = channels_last([outputs, inputs // groups, *kernel])
    layer = (image, weight, None, stride, padding, dilation, False, [0] * len(size))
    job = partial(torch.ops.aten.convolution, *layer, groups)
    if row["direction"] != "forward":
        wanted = [
            row["direction"] == f"{name}-gradient" for name in ("input", "weight")
        ]
        gradient = torch.randn_like(job())
        backward = torch.ops.aten.convolution_backward
        job = partial(backward, gradient, *layer, groups, [*wanted, False])
    return microseconds_in_graph(job)


def main() -> None:
    parser = parser_with_profiler(__doc__)
    parser.add_argument("--json", type=Path, help="also save the ratios here")
    options, others = parser.parse_known_args()
    command = [options.profiler, "convolution", *others]
    rows = printed_rows(command)
    torch.backends.cudnn.benchmark = True

    print(
        "| Inputs | Outputs | Size | Kernel | Stride | Direction | us | Plan | Ratio |"
    )
    print("|--:|--:|---|---|---|---|--:|---|--:|")
    names = ["inputs", "outputs", "size", "kernel", "stride", "direction", "us", "plan"]
    ratios: dict[str, list[float]] = defaultdict(list)
    for row in rows:
        ratio = peer_time(row) / float(row["us"])
        ratios[row["direction"]].append(ratio)
        print(
            f"| {' | '.join(row[name] for name in names)} | {ratio:.2f} |", flush=True
        )
    for direction, each in ratios.items():
        mean = statistics.geometric_mean(each)
        print(f"| geometric mean | | | | | {direction} | | | {mean:.2f} |")
    if options.json:
        results = {"card": torch.cuda.get_device_name(), "ratios": ratios}
        options.json.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
